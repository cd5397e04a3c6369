//! Changes on etcd's side of the relation reach every consumer. `outages` runs these steps in its lab.

use anyhow::Result;
use xtask::lab::{APPLICATION, Credentials, ETCD_APPLICATION, Lab};

use crate::support::silence::assert_silent;
use crate::support::workloads::{self, PodHistory};
use crate::support::{WORKER, converge, juju};

/// The etcd application that is related in the end.
pub const RESTORED: &str = "restored-etcd";

pub fn a_new_certificate_of_x509_version_1_restarts_each_consumer_once(lab: &Lab) -> Result<()> {
    let pods = PodHistory::read(lab)?;
    let credentials = lab.issue_x509_v1_certificate()?;
    lab.publish_etcd_credentials(ETCD_APPLICATION, &credentials)?;
    converge(lab)?;
    juju::update_status(lab)?;
    pods.assert_replaced_once(lab)?;
    assert_in_use(lab, ETCD_APPLICATION, &credentials)
}

pub fn a_second_relation_is_unused_until_the_first_is_removed(lab: &Lab) -> Result<()> {
    lab.add_etcd(RESTORED, 2)?;
    lab.relate_etcd(RESTORED)?;
    let credentials = lab.renew_etcd_certificate(RESTORED)?;
    assert_silent(lab, || {
        lab.juju().settle()?;
        lab.juju().set_leader(&lab.unit(WORKER)?)?;
        juju::repeat_hooks(lab)
    })?;

    let pods = PodHistory::read(lab)?;
    let first = lab.juju().relation_between(APPLICATION, ETCD_APPLICATION)?;
    lab.juju().remove_relation(first)?;
    converge(lab)?;
    pods.assert_replaced_once(lab)?;
    assert_in_use(lab, RESTORED, &credentials)?;
    lab.start_pod("web", WORKER)?.wait_for_address().map(drop)
}

fn assert_in_use(lab: &Lab, etcd: &str, credentials: &Credentials) -> Result<()> {
    let endpoints = lab.etcd_connection_string(etcd)?;
    let (certificate, key) = (credentials.certificate.trim(), credentials.key.trim());
    for machine in lab.machines() {
        for folder in ["/opt/calicoctl", "/etc/cni/net.d/calico-tls"] {
            let read = |name| machine.read_file(&format!("{folder}/{name}"));
            assert_eq!(read("etcd-cert")?.trim(), certificate, "in {folder}");
            assert_eq!(read("etcd-key")?.trim(), key, "in {folder}");
        }
        let cni = machine.read_file("/etc/cni/net.d/10-calico.conflist")?;
        assert!(cni.contains(&format!("\"{endpoints}\"")), "{cni}");
    }
    let show = r#"echo "$ETCD_ENDPOINTS"; cat "$ETCD_CERT_FILE""#;
    for pod in PodHistory::read(lab)?.present() {
        let seen = workloads::kubectl(lab, &["exec", pod, "--", "sh", "-c", show])?;
        assert_eq!(
            seen.trim(),
            format!("{endpoints}\n{certificate}"),
            "in {pod}"
        );
    }
    Ok(())
}
