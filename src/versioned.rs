//! The envelope of all that the charm stores: a JSON object with a `version`.
//!
//! New fields with defaults need no new version. A change of meaning does.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is in format {found}, and this charm reads format {known}")]
    Version { found: u32, known: u32 },
    #[error("it is damaged ({0})")]
    Damaged(#[from] serde_json::Error),
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8], known: u32) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Envelope {
        version: u32,
    }
    match serde_json::from_slice::<Envelope>(bytes)?.version {
        found if found == known => Ok(serde_json::from_slice(bytes)?),
        found => Err(Error::Version { found, known }),
    }
}

/// `contents` must be a struct.
pub fn encode(contents: &impl Serialize, version: u32) -> Vec<u8> {
    let mut object = json!(contents);
    object["version"] = version.into();
    object.to_string().into_bytes()
}
