//! Where etcd is: from the environment, or from an API configuration file.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::process::{read, var};

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    pub datastore_type: String,
    pub etcd_endpoints: String,
    pub etcd_key_file: String,
    pub etcd_cert_file: String,
    #[serde(rename = "etcdCACertFile")]
    pub etcd_ca_cert_file: String,
}

/// One generation of the configuration file.
pub struct Format {
    api_version: &'static str,
    kind: &'static str,
    datastore_types: &'static [&'static str],
    env_prefix: &'static str,
}

pub const V3: Format = Format {
    api_version: "projectcalico.org/v3",
    kind: "CalicoAPIConfig",
    datastore_types: &["etcdv3", "kubernetes"],
    env_prefix: "",
};

pub const V1: Format = Format {
    api_version: "v1",
    kind: "calicoApiConfig",
    datastore_types: &["etcdv2"],
    env_prefix: "APIV1_",
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct File {
    api_version: String,
    kind: String,
    #[serde(rename = "metadata")]
    _metadata: serde::de::IgnoredAny,
    spec: Config,
}

impl Format {
    /// Reads the file that was named, else the default file if it exists, else the environment.
    pub fn load(&self, named: Option<&str>, default: &str) -> Result<Config> {
        let path = named.unwrap_or(default);
        if path == default && !Path::new(path).exists() {
            return self.environment();
        }
        let text = read(path).with_context(|| format!("Error reading config file: {path}"))?;
        self.parse(&text)
            .with_context(|| format!("syntax error in {path}"))
    }

    pub fn environment(&self) -> Result<Config> {
        let get = |name| var(&format!("{}{name}", self.env_prefix));
        self.check(Config {
            datastore_type: get("DATASTORE_TYPE"),
            etcd_endpoints: get("ETCD_ENDPOINTS"),
            etcd_key_file: get("ETCD_KEY_FILE"),
            etcd_cert_file: get("ETCD_CERT_FILE"),
            etcd_ca_cert_file: get("ETCD_CA_CERT_FILE"),
        })
    }

    fn parse(&self, text: &str) -> Result<Config> {
        let file: File = serde_yaml::from_str(text)?;
        ensure!(
            file.api_version == self.api_version,
            "invalid config file: unknown APIVersion '{}'",
            file.api_version
        );
        ensure!(
            file.kind == self.kind,
            "invalid config file: expected kind '{}', got '{}'",
            self.kind,
            file.kind
        );
        self.check(file.spec)
    }

    fn check(&self, config: Config) -> Result<Config> {
        let (wanted, found) = (self.datastore_types, &config.datastore_type);
        ensure!(
            found.is_empty() || wanted.contains(&found.as_str()),
            "expecting datastore to be '{}', got '{found}'",
            wanted[0]
        );
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "apiVersion: projectcalico.org/v3\nkind: CalicoAPIConfig\nmetadata:\nspec:
  datastoreType: etcdv3\n  etcdCACertFile: /ca\n";

    #[test]
    fn a_file_is_read_only_as_its_own_generation() {
        assert_eq!(V3.parse(FILE).unwrap().etcd_ca_cert_file, "/ca");
        assert!(V1.parse(FILE).is_err());
        assert!(V3.parse(&FILE.replace("etcdv3", "etcdv2")).is_err());
    }

    #[test]
    fn an_unknown_field_is_refused() {
        assert!(V3.parse(&FILE.replace("CACert", "Authority")).is_err());
    }
}
