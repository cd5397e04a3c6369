//! Every secret that a lab has is looked for in a support bundle.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::Value;
use xtask::command::Run;
use xtask::lab::Lab;

use crate::support::manual::Block;
use crate::support::{WORKER, juju};

/// The kubeconfigs' tokens, those of the pods' accounts, and each key, parted by NULs.
const ON_A_MACHINE: &str = r"
    cat /root/.kube/config /etc/cni/net.d/calico-kubeconfig 2>/dev/null | grep -oP 'token\W+\K[\w.:-]{12,}' | tr '\n' '\0'
    for file in $(find /var/lib/kubelet/pods -type f -name token 2>/dev/null) \
        $(grep -rlI 'BEGIN.*PRIVATE KEY' /etc/cni /opt/calicoctl /root/cdk --exclude='*.json'); do
        cat $file; printf '\0'
    done";

fn base64(lab: &Lab, option: &str, text: &str) -> Result<String> {
    lab.machine(0)
        .command("base64")
        .arg(option)
        .feed(text.as_bytes())
}

fn secrets(lab: &Lab) -> Result<BTreeSet<String>> {
    let mut all = BTreeSet::new();
    for machine in lab.machines() {
        all.extend(
            machine
                .exec(ON_A_MACHINE)?
                .split_terminator('\0')
                .map(String::from),
        );
    }
    let objects = lab.kubernetes().get(&["secrets", "--all-namespaces"])?;
    for object in objects["items"].as_array().context("no list")? {
        for value in object["data"]
            .as_object()
            .into_iter()
            .flat_map(|data| data.values())
        {
            all.insert(base64(lab, "--decode", value.as_str().context("no text")?)?);
        }
    }
    for file in std::fs::read_dir(lab.path(""))? {
        let path = file?.path();
        if path.extension().is_some_and(|it| it == "key") {
            all.insert(std::fs::read_to_string(path)?);
        }
    }
    all.retain(|text| !text.contains("BEGIN CERTIFICATE"));
    Ok(all)
}

/// With the servers up and with both frozen, after a log has quoted every secret.
pub fn has_no_secret(lab: &Lab, in_juju: &[&str]) -> Result<()> {
    let mut secrets = secrets(lab)?;
    secrets.extend(in_juju.iter().map(ToString::to_string));
    let (mut log, mut sought) = (String::new(), BTreeSet::new());
    for secret in &secrets {
        let encoded = base64(lab, "--wrap=0", secret)?;
        log += &format!("quoting {secret} and {encoded}\n");
        // A key's last line can be a few characters.
        let lines = secret
            .lines()
            .filter(|line| !line.starts_with("-----") && line.len() >= 8);
        sought.extend(lines.map(String::from).chain([encoded]));
    }
    assert!(
        secrets.len() >= 6 + in_juju.len(),
        "only {} secrets",
        secrets.len()
    );
    println!("{} secrets, as {} texts", secrets.len(), sought.len());
    for machine in lab.machines() {
        machine.exec("mkdir -p /var/log/calico/cni")?;
        machine
            .command("tee")
            .args(["--append", "/var/log/calico/cni/cni.log"])
            .feed(log.as_bytes())?;
    }
    let search = |machine: usize, results: Value, parts: &[&str]| {
        let path = results["path"].as_str().context("no path")?;
        let text = lab
            .machine(machine)
            .exec(&format!("tar -tf {path}; tar -xOf {path}"))?;
        for part in [
            "quoting",
            "/diagnose.yaml",
            "/network/routes-ipv4.txt",
            "default via",
        ]
        .iter()
        .chain(parts)
        {
            assert!(
                text.contains(part),
                "no {part} in a bundle that lacks {}",
                results["missing"]
            );
        }
        assert_eq!(sought.iter().find(|secret| text.contains(*secret)), None);
        println!(
            "{} bytes, without: {}",
            results["bytes"], results["missing"]
        );
        anyhow::Ok(())
    };
    let of_worker = || {
        Ok::<Value, anyhow::Error>(
            juju::run(lab, &lab.unit(WORKER)?, "support-bundle", Value::Null)?.into(),
        )
    };

    let printed =
        Block("docs/support.md", "Make one").run_replacing(lab, &[("calico/0", &lab.unit(0)?)])?;
    search(
        0,
        serde_yaml::from_str(&printed)?,
        &["/calico/ippools.txt", "/kubernetes/events.yaml"],
    )?;
    search(
        WORKER,
        of_worker()?,
        &["/kubernetes/agent-pod.yaml", "/calico-node.0.log"],
    )?;

    lab.etcd().freeze()?;
    lab.kubernetes().freeze()?;
    let results = of_worker();
    lab.etcd().thaw()?;
    lab.kubernetes().thaw()?;
    search(WORKER, results?, &["calico/: ", "kubernetes/: "])
}
