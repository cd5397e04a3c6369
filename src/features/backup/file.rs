//! A backup and its file: gzipped JSON with a `version`, the `backup` itself, and its `sha256`.

use std::collections::BTreeMap;
use std::io::{self, Read};

use flate2::Compression;
use flate2::read::{GzEncoder, MultiGzDecoder};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::calico::Release;
use crate::datastore::DatastoreType;
use crate::versioned;

const VERSION: u32 = 1;
/// Several times what the largest cluster that Kubernetes supports would write.
const MAX_UNPACKED: u64 = 1 << 30;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backup {
    pub taken: Timestamp,
    /// The uid of the namespace `kube-system`, which is as old as the cluster.
    pub cluster: String,
    pub datastore: DatastoreType,
    pub release: Option<Release>,
    /// Keys and values as etcd has them, whichever datastore they are from.
    pub entries: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct File {
    version: u32,
    sha256: String,
    backup: Box<RawValue>,
}

fn checksum(backup: &RawValue) -> String {
    hex::encode(Sha256::digest(backup.get()))
}

impl Backup {
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let backup = serde_json::value::to_raw_value(self)?;
        let json = serde_json::to_vec(&File {
            version: VERSION,
            sha256: checksum(&backup),
            backup,
        })?;
        let mut bytes = Vec::new();
        GzEncoder::new(&json[..], Compression::fast()).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn decode(bytes: impl Read) -> Result<Self, String> {
        let mut json = Vec::new();
        let unpacked = MultiGzDecoder::new(bytes)
            .take(MAX_UNPACKED)
            .read_to_end(&mut json);
        unpacked.map_err(|error| format!("it is damaged, or is no backup ({error})"))?;
        let file: File = versioned::decode(&json, VERSION).map_err(|error| error.to_string())?;
        if checksum(&file.backup) != file.sha256 {
            return Err("it is damaged (its checksum does not match)".into());
        }
        serde_json::from_str(file.backup.get()).map_err(|error| format!("it is damaged ({error})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = concat!(
        r#"{"version":1,"sha256":"407d51d29acd8682497f6f36da4ff269c0a4938948f5bd9aefbb97bb1a8ab835","backup":"#,
        r#"{"taken":"2027-01-15T08:00:00Z","cluster":"0c1d","datastore":"etcd","release":"v3.29.3","#,
        r#""entries":{"/calico/ipam/v2/config":"{}"}}}"#,
    );

    #[test]
    fn a_file_of_version_1_opens() {
        let file = GzEncoder::new(VERSION_1.as_bytes(), Compression::best());
        let expected = Backup {
            taken: "2027-01-15T08:00:00Z".parse().unwrap(),
            cluster: "0c1d".into(),
            datastore: DatastoreType::Etcd,
            release: Some(Release::v3(29, 3)),
            entries: [("/calico/ipam/v2/config".into(), "{}".into())].into(),
        };
        assert_eq!(Backup::decode(file), Ok(expected));
    }
}
