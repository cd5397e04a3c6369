//! The same commands, from the same data, through Calico's tools and through their stand-ins.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use calico_standin::{Content, Programs};
use serde_json::Value;
use xtask::command::Run;
use xtask::components::Components;
use xtask::lab::{CALICO_RELEASE, Config, ETCD_APPLICATION, Lab};

use super::require;
use crate::earlier::{self, Generation, calico2};
use crate::support::{CONTROL_PLANE, WORKER};

const V2_READY: &str = "/calico/v1/Ready";

/// Each with whether Calico's own tool succeeds.
#[rustfmt::skip]
const COMMANDS: [(&str, bool); 13] = [
    ("calico-upgrade dry-run --output-dir /tmp/reports", true),
    ("calico-upgrade start --output-dir /tmp/reports </dev/null", false),
    ("calico-upgrade start --output-dir /tmp/reports --no-prompts", true),
    ("calico-upgrade start --output-dir /tmp/reports --no-prompts", false),
    ("calico-upgrade complete --no-prompts", true),
    ("calico-upgrade abort --no-prompts", true),
    ("calicoctl datastore migrate lock", false),
    ("calicoctl --allow-version-mismatch datastore migrate lock", true),
    ("calicoctl --allow-version-mismatch datastore migrate unlock", true),
    ("calicoctl --allow-version-mismatch get ippool 192-168-0-0-16", true),
    ("calicoctl --allow-version-mismatch delete ippool 192-168-0-0-16", true),
    ("calicoctl --allow-version-mismatch delete ippool 192-168-0-0-16", false),
    ("calicoctl --allow-version-mismatch delete ippool 192-168-0-0-16 --skip-not-exists", true),
];

/// `$etcd` holds the endpoints.
const ENVIRONMENT: &str = "
    for prefix in '' APIV1_; do
        export ${prefix}ETCD_ENDPOINTS=$etcd
        export ${prefix}ETCD_CA_CERT_FILE=/opt/calicoctl/etcd-ca
        export ${prefix}ETCD_CERT_FILE=/opt/calicoctl/etcd-cert
        export ${prefix}ETCD_KEY_FILE=/opt/calicoctl/etcd-key
    done";

/// Calico's keys with their values, and Calico 2's flag.
type Data = BTreeMap<String, Value>;

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn the_tools_and_their_stand_ins_leave_the_same_data() -> Result<()> {
    require(&["calicoctl", "calico-upgrade"])?;
    let lab = &Lab::start(Config::default())?;
    earlier::deploy(lab, Generation::Calico2, CONTROL_PLANE, &[])?;
    calico2::start_pod(lab, "bystander", WORKER)?;

    let programs = &Components::get()?.calico;
    let real = run_commands(lab, "/opt/real", programs)?;
    let played = run_commands(lab, "/opt/stand-in", &programs.stand_ins())?;
    let mut faults = Vec::new();
    for (((command, _), real), played) in COMMANDS.iter().zip(real).zip(played) {
        let only_played = played.keys().filter(|key| !real.contains_key(*key));
        for key in real.keys().chain(only_played) {
            let [real, played] = [&real, &played].map(|data| data.get(key).unwrap_or(&Value::Null));
            if real != played {
                faults.push(format!("after {command}: {key}\n  {real}\n  {played}"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

/// Starts from Calico 2's data alone, and returns what each command left.
fn run_commands(lab: &Lab, folder: &str, programs: &Programs) -> Result<Vec<Data>> {
    let machine = lab.machine(WORKER);
    let tools = programs.calico_resource(CALICO_RELEASE)?.into_iter();
    for tool in tools.chain(programs.upgrade_resource()?) {
        if let Content::File(bytes) = tool.content {
            machine.write_file(&format!("{folder}/{}", tool.path), bytes)?;
        }
    }
    machine.exec(&format!("chmod +x {folder}/*"))?;
    let mut etcdctl = lab.etcd().etcdctl()?;
    etcdctl.args(["del", "--prefix", "/calico/"]).read()?;

    let etcd = lab.etcd_connection_string(ETCD_APPLICATION)?;
    let run = |(command, succeeds): (&str, bool)| {
        let outcome = machine.exec(&format!("etcd={etcd}{ENVIRONMENT}\n{folder}/{command}"));
        if outcome.is_ok() != succeeds {
            bail!("{folder}/{command}: {outcome:?}");
        }
        data(lab)
    };
    COMMANDS.into_iter().map(run).collect()
}

fn data(lab: &Lab) -> Result<Data> {
    let flag = lab.etcd().v2(&["get", V2_READY])?;
    let mut data = Data::from([(V2_READY.into(), flag.into())]);
    for (key, text) in lab.etcd().list("/calico/")? {
        let mut value = serde_json::from_str(&text).unwrap_or(Value::String(text));
        // These differ from run to run, so only their presence is compared.
        for field in ["/metadata/uid", "/metadata/creationTimestamp"] {
            if let Some(field) = value.pointer_mut(field) {
                *field = field.is_string().into();
            }
        }
        data.insert(key, value);
    }
    Ok(data)
}
