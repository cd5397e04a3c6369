//! Canal's checks for Nagios.
//!
//! NRPE runs them as a user who may not read etcd's key. So a timer of root's asks etcd, and the
//! check passes its answer on for as long as that is fresh. Neither needs Juju.

use std::path::{Path, PathBuf};

use serde_json::{Map, json};

use crate::calico::{GLOBAL, Readiness, Resource, ResourceKind};
use crate::datastore::Entry;

pub const CHECKS_DIR: &str = "/etc/nagios/nrpe.d";
pub const EXPORT_DIR: &str = "/var/lib/nagios/export";
pub const PLUGIN: &str = "/usr/local/lib/nagios/plugins/check_canal";
pub const PLUGIN_SCRIPT: &str = include_str!("check_canal.sh");

pub const ANSWER: &str = "/run/calico-datastore-check";

const HOST_NOTE: &str = "# Exported for ";

/// The first two have the names and descriptions under which Nagios has their history.
pub const CHECKS: [Check; 3] = [
    Check::of_service("flannel"),
    Check::of_service("calico-node"),
    Check {
        name: "calico-datastore",
        description: "datastore check",
        arguments: ["answer", ANSWER],
    },
];

pub struct Check {
    name: &'static str,
    description: &'static str,
    arguments: [&'static str; 2],
}

/// What Nagios calls this machine and this unit.
pub struct Names {
    pub host: String,
    pub unit: String,
    pub service_groups: String,
}

impl Check {
    const fn of_service(name: &'static str) -> Self {
        Self {
            name,
            description: "process check",
            arguments: ["service", name],
        }
    }

    pub fn command_file(&self) -> PathBuf {
        Path::new(CHECKS_DIR).join(format!("check_{}.cfg", self.name))
    }

    /// NRPE's command file. It notes the host's name, to find the export after that has changed.
    pub fn command(&self, names: &Names) -> String {
        let (name, arguments) = (self.name, self.arguments.join(" "));
        format!(
            "{HOST_NOTE}{}\ncommand[check_{name}]={PLUGIN} {arguments}\n",
            names.host
        )
    }

    pub fn export_file(&self, host: &str) -> PathBuf {
        Path::new(EXPORT_DIR).join(format!("service__{host}_check_{}.cfg", self.name))
    }

    pub fn export(&self, names: &Names) -> String {
        let (name, description) = (self.name, self.description);
        let (host, unit, service_groups) = (&names.host, &names.unit, &names.service_groups);
        format!(
            "define service {{\n    use active-service\n    host_name {host}\n    \
             service_description {host}[{name}] {description} {{{unit}}}\n    \
             check_command check_nrpe!check_{name}\n    servicegroups {service_groups}\n}}\n"
        )
    }
}

pub fn host_in(command: &str) -> Option<&str> {
    command
        .lines()
        .find_map(|line| line.strip_prefix(HOST_NOTE))
}

/// What the nrpe charm passes on to Nagios. JSON is YAML too.
pub fn monitors() -> String {
    let entry = |check: &Check| {
        let command = format!("check_{}", check.name);
        (check.name.to_owned(), json!({"command": command}))
    };
    let checks = Map::from_iter(CHECKS.iter().map(entry));
    json!({"monitors": {"remote": {"nrpe": checks}}}).to_string()
}

pub fn service_unit(program: &Path) -> String {
    format!(
        "[Unit]\nDescription=Ask etcd whether Calico's datastore is ready, for Nagios\n\n\
         [Service]\nType=oneshot\nExecStart={} check-datastore\n",
        program.display()
    )
}

pub const TIMER_UNIT: &str = "[Unit]\nDescription=Keep Nagios told of Calico's datastore\n\n\
     [Timer]\nOnActiveSec=1\nOnUnitInactiveSec=60\nAccuracySec=1\n\n\
     [Install]\nWantedBy=timers.target\n";

/// What the timer leaves at `ANSWER`. `read` gets a key from etcd.
pub fn datastore_answer(read: impl FnOnce(&str) -> Result<Option<Entry>, String>) -> String {
    let kind = ResourceKind::ClusterInformation;
    let information =
        read(&kind.key(GLOBAL)).map(|entry| Resource::new(kind, GLOBAL, entry.as_ref()));
    match information.as_ref().map(Readiness::of) {
        Ok(Readiness::Ready) => "OK: Calico's datastore is ready\n".into(),
        Ok(Readiness::Locked) => {
            "CRITICAL: Calico's datastore is locked, new pods get no network\n".into()
        }
        Ok(Readiness::Unset) => "CRITICAL: Calico's datastore is not initialised\n".into(),
        Err(cause) => format!("CRITICAL: cannot read Calico's datastore: {cause}\n"),
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn the_plugin_passes_on_only_a_fresh_answer() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("answer");
        let check = || {
            let run = duct::cmd!("sh", "-c", PLUGIN_SCRIPT, "check_canal", "answer", &path);
            let output = run.stdout_capture().unchecked().run().unwrap();
            (
                output.status.code().unwrap(),
                String::from_utf8(output.stdout).unwrap(),
            )
        };
        assert_eq!(check().0, 3);
        std::fs::write(&path, "CRITICAL: locked\n").unwrap();
        assert_eq!(check(), (2, "CRITICAL: locked\n".into()));
        std::fs::write(&path, "OK: ready\n").unwrap();
        assert_eq!(check(), (0, "OK: ready\n".into()));
        let long_ago = SystemTime::now() - Duration::from_secs(600);
        File::open(&path).unwrap().set_modified(long_ago).unwrap();
        assert_eq!(check().0, 3);
    }
}
