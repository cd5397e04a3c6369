//! etcd's v2 keys API, which holds Calico 2's data and an old Flannel's.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use http::header::CONTENT_TYPE;
use http::{Method, Request};
use http_body_util::BodyExt;
use serde_json::Value;
use tonic::body::Body;
use tower::ServiceExt;

use super::{Etcd, KeyValue, TIMEOUT};

const KEY_NOT_FOUND: u32 = 100;

/// Values by their whole keys.
pub type Tree = BTreeMap<String, String>;

impl Etcd {
    /// All that lies at or under a key.
    pub fn read_v2(&self, key: &str) -> Result<Tree> {
        let entries = self.list_v2(key)?.into_iter();
        let pairs = entries.map(|entry| (entry.key, String::from_utf8_lossy(&entry.value).into()));
        Ok(pairs.collect())
    }

    /// The same, with v2's indexes as revisions.
    pub fn list_v2(&self, key: &str) -> Result<Vec<KeyValue>> {
        let answer = self.ask_v2(Method::GET, &format!("{key}?recursive=true"), "")?;
        let mut entries = Vec::new();
        if answer["errorCode"] != KEY_NOT_FOUND {
            collect(node_of(&answer)?, &mut entries);
        }
        Ok(entries)
    }

    /// Zero for a key that does not expire.
    pub fn time_to_live_v2(&self, key: &str) -> Result<Duration> {
        let answer = self.ask_v2(Method::GET, key, "")?;
        let seconds = node_of(&answer)?["ttl"].as_u64();
        Ok(Duration::from_secs(seconds.unwrap_or(0)))
    }

    /// Sets a key that expires. With `is_new`, fails if it exists.
    pub fn set_v2_for(&self, key: &str, value: &str, time: Duration, is_new: bool) -> Result<()> {
        let condition = if is_new { "?prevExist=false" } else { "" };
        let escaped = Vec::from_iter(value.bytes().map(|byte| format!("%{byte:02X}"))).concat();
        let form = format!("value={escaped}&ttl={}", time.as_secs());
        node_of(&self.ask_v2(Method::PUT, &format!("{key}{condition}"), &form)?).map(drop)
    }

    pub fn delete_v2(&self, key: &str) -> Result<()> {
        node_of(&self.ask_v2(Method::DELETE, key, "")?).map(drop)
    }

    /// With `only_from`, fails unless the flag has that value.
    pub fn set_v2_flag(&self, key: &str, value: bool, only_from: Option<bool>) -> Result<()> {
        let condition = only_from.map_or(String::new(), |old| format!("?prevValue={old}"));
        let form = format!("value={value}");
        node_of(&self.ask_v2(Method::PUT, &format!("{key}{condition}"), &form)?).map(drop)
    }

    fn ask_v2(&self, method: Method, path: &str, form: &str) -> Result<Value> {
        let mut failure = anyhow!("no etcd endpoints specified");
        for member in &self.members {
            let request = Request::builder()
                .method(&method)
                .uri(format!("/v2/keys{path}"))
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                .body(Body::new(form.to_owned()))?;
            let exchange = async {
                let response = member.clone().oneshot(request).await?;
                anyhow::Ok(response.into_body().collect().await?.to_bytes())
            };
            let limited = async { tokio::time::timeout(TIMEOUT, exchange).await? };
            match self.runtime.block_on(limited) {
                Ok(body) => {
                    return serde_json::from_slice(&body)
                        .context("client: response is invalid json");
                }
                Err(error) => failure = anyhow!("etcd: {}", error.root_cause()),
            }
        }
        Err(failure)
    }
}

fn node_of(answer: &Value) -> Result<&Value> {
    match answer.get("node") {
        Some(node) => Ok(node),
        None => bail!("{}: {}", answer["errorCode"], answer["message"]),
    }
}

fn collect(node: &Value, entries: &mut Vec<KeyValue>) {
    if let (Some(key), Some(value)) = (node["key"].as_str(), node["value"].as_str()) {
        entries.push(KeyValue {
            key: key.into(),
            value: value.into(),
            create_revision: node["createdIndex"].as_i64().unwrap_or_default(),
            mod_revision: node["modifiedIndex"].as_i64().unwrap_or_default(),
            lease: 0,
        });
    }
    for child in node["nodes"].as_array().into_iter().flatten() {
        collect(child, entries);
    }
}
