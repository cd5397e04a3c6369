//! The flag store.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Digest;
use crate::versioned;

pub use versioned::Error as StoreError;

const VERSION: u32 = 1;

/// The contents of the flag store: a cache, all of which can be worked out again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Store {
    pub flags: BTreeMap<String, Digest>,
    /// Answers that were costly to get.
    #[serde(default)]
    memos: BTreeMap<String, Value>,
}

impl Store {
    pub fn decode(bytes: &[u8]) -> Result<Self, StoreError> {
        versioned::decode(bytes, VERSION)
    }

    pub fn encode(&self) -> Vec<u8> {
        versioned::encode(self, VERSION)
    }

    pub fn memo<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        T::deserialize(self.memos.get(name)?).ok()
    }

    pub fn set_memo(&mut self, name: &str, value: &impl Serialize) {
        match serde_json::to_value(value) {
            Ok(value) => self.memos.insert(name.into(), value),
            Err(_) => self.memos.remove(name),
        };
    }

    pub fn forget(&mut self, name: &str) {
        self.memos.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str =
        r#"{"flags":{"calico.cni.configured":"00ff"},"memos":{"node":"w1"},"version":1}"#;

    #[test]
    fn version_1_opens_whole() {
        let store = Store::decode(VERSION_1.as_bytes()).unwrap();
        assert_eq!(store.flags["calico.cni.configured"].as_str(), "00ff");
        assert_eq!(store.memo::<String>("node").unwrap(), "w1");
        assert_eq!(store.encode(), VERSION_1.as_bytes());
    }

    #[test]
    fn no_truncation_is_taken_for_a_store() {
        for length in 0..VERSION_1.len() {
            assert!(
                Store::decode(&VERSION_1.as_bytes()[..length]).is_err(),
                "{length} bytes"
            );
        }
    }

    #[test]
    fn a_newer_store_is_refused_even_where_it_would_parse() {
        let newer = VERSION_1.replace(r#""version":1"#, r#""version":2"#);
        assert!(matches!(
            Store::decode(newer.as_bytes()),
            Err(StoreError::Version { found: 2, .. })
        ));
    }
}
