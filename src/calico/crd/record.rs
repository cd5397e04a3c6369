//! One of the charm's records, which is a ConfigMap. So it needs no CRD, and outlives Calico's.

use serde_json::{Value, json};

use super::{Contents, fields};
use crate::datastore::RECORDS;

const PREFIX: &str = "calico-charm.";
const DATA: &str = "record";
/// Holds the folder of the record's key, or `cluster` for none.
pub const FOLDER_LABEL: &str = "calico.charm/record";
/// A number that orders the records of a folder as their keys do. Selectors compare only numbers.
pub const ORDER_LABEL: &str = "calico.charm/order";

/// No key of ours has a dot.
pub fn name(path: &str) -> String {
    format!("{PREFIX}{}", path.replace('/', "."))
}

pub fn folder(path: &str) -> &str {
    path.split_once('/').map_or("cluster", |(folder, _)| folder)
}

/// For a key that ends in a number, such as a unit's. As text, 10 comes after 1 and before 2.
pub fn order(path: &str) -> Option<String> {
    let number = path.rsplit('/').next()?;
    let is_number = number.parse::<u32>().is_ok();
    is_number.then(|| format!("{number:0<10}{:02}", number.len()))
}

pub fn read(object: &Value) -> Option<(String, String)> {
    let path = object["metadata"]["name"].as_str()?.strip_prefix(PREFIX)?;
    let value = object["data"][DATA].as_str().unwrap_or_default();
    Some((format!("{RECORDS}{}", path.replace('.', "/")), value.into()))
}

pub(super) fn contents(path: &str, value: &[u8]) -> Contents {
    let mut labels = fields(json!({FOLDER_LABEL: folder(path)}));
    labels.extend(order(path).map(|order| (ORDER_LABEL.into(), order.into())));
    let body = json!({DATA: String::from_utf8_lossy(value)});
    Contents {
        labels,
        body,
        ..Contents::default()
    }
}
