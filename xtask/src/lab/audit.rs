//! The API server's audit log: who asked for what.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

/// Of the charm's throwaway pods. Every request about it is logged, whoever makes it.
pub const PROBE_NAMESPACE: &str = "calico-probe";

/// A place in the audit log.
pub struct AuditMark {
    log: PathBuf,
    offset: u64,
}

/// One answered request.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditEvent {
    pub verb: String,
    #[serde(rename = "stageTimestamp")]
    pub answered: Timestamp,
    #[serde(default)]
    pub user_agent: String,
    pub user: AuditUser,
    #[serde(default, rename = "sourceIPs")]
    pub sources: Vec<IpAddr>,
    #[serde(rename = "requestURI")]
    pub uri: String,
    #[serde(default, rename = "objectRef")]
    pub object: AuditObject,
    #[serde(default, rename = "responseStatus")]
    pub response: AuditResponse,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AuditUser {
    pub username: String,
}

/// What a request was about. Fields that don't apply are empty.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AuditObject {
    /// The plural, such as `daemonsets`.
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AuditResponse {
    pub code: u16,
}

impl AuditEvent {
    /// Whether it asked for a change, granted or not. A dry run asks for none.
    pub fn is_write(&self) -> bool {
        let writes = ["create", "update", "patch", "delete", "deletecollection"];
        writes.contains(&self.verb.as_str()) && !self.uri.contains("dryRun=All")
    }
}

impl AuditMark {
    pub(super) fn at_end_of(log: PathBuf) -> Result<Self> {
        let text = fs::read(&log).with_context(|| format!("cannot read {}", log.display()))?;
        let last_newline = text.iter().rposition(|&byte| byte == b'\n');
        let offset = last_newline.map_or(0, |index| index as u64 + 1);
        Ok(Self { log, offset })
    }

    /// The requests answered since the mark, but for those of Kubernetes' own components.
    pub fn events(&self) -> Result<Vec<AuditEvent>> {
        let mut log = File::open(&self.log)?;
        log.seek(SeekFrom::Start(self.offset))?;
        io::read_to_string(log)?
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| serde_json::from_str(line).with_context(|| format!("audit event {line}")))
            .collect()
    }

    /// The writes since the mark by clients whose user agent contains `agent`.
    pub fn writes_by(&self, agent: &str) -> Result<Vec<AuditEvent>> {
        let mut events = self.events()?;
        events.retain(|event| event.is_write() && event.user_agent.contains(agent));
        Ok(events)
    }
}

pub(super) fn policy(control_plane_user: &str) -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived", "ResponseStarted"],
        "rules": [
            {"level": "Metadata", "namespaces": [PROBE_NAMESPACE]},
            {"level": "None", "users": ["system:apiserver", control_plane_user]},
            {"level": "None", "userGroups": ["system:nodes"]},
            {"level": "Metadata"},
        ],
    })
}
