//! Faults under which a new pod would get no network.

use std::net::IpAddr;

use anyhow::{Context, Result};
use xtask::lab::Lab;

use super::drill::{Fault, recovers};
use crate::support::{WORKER, calico, flannel, juju, workloads};

const KUBECONFIG: &str = "/etc/cni/net.d/calico-kubeconfig";

/// Succeeds if the API server takes the CNI plugin's token.
fn uses_token() -> String {
    format!("kubectl --kubeconfig={KUBECONFIG} auth can-i get pods")
}

pub fn an_empty_cni_file_is_written_again(lab: &Lab) -> Result<()> {
    let name = &juju::cni_data(lab, WORKER)?["cni-conf-file"];
    let file = format!("/etc/cni/net.d/{name}");
    Fault::on_worker(lab, &format!("cp {file} /root/as-it-was; : >{file}"))?
        .is_mended(&format!("cmp {file} /root/as-it-was"))
}

pub fn a_stopped_runtime_is_named(lab: &Lab) -> Result<()> {
    Fault::on_worker(lab, "systemctl stop containerd")?
        .is_named(&["container runtime", "containerd"])?;
    lab.machine(WORKER).exec("systemctl start containerd")?;
    recovers(lab)
}

pub fn a_spoiled_token_is_renewed(lab: &Lab) -> Result<()> {
    let spoil = format!(
        "sed -i 's/token: ey/token: xx/' {KUBECONFIG}; ! {}",
        uses_token()
    );
    Fault::on_worker(lab, &spoil)?.is_mended(&uses_token())
}

pub fn every_node_gets_a_token_of_the_new_account(lab: &Lab) -> Result<()> {
    let files = || Result::<Vec<_>>::from_iter(lab.machines().map(|it| it.read_file(KUBECONFIG)));
    let old = files()?;
    workloads::kubectl(lab, &["delete", "serviceaccount", "calico-cni-plugin"])?;
    Fault::now(lab).leads_to("each node has a new token that works", || {
        lab.machines()
            .try_for_each(|it| it.exec(&uses_token()).map(drop))?;
        let are_new = files()?.iter().zip(&old).all(|(new, old)| new != old);
        Ok(are_new.then_some(()))
    })?;
    recovers(lab)
}

pub fn a_removed_plugin_is_installed_again(lab: &Lab) -> Result<()> {
    Fault::on_worker(lab, "rm /opt/cni/bin/portmap")?.is_mended("test -x /opt/cni/bin/portmap")
}

pub fn a_plugin_is_made_executable_again(lab: &Lab) -> Result<()> {
    Fault::on_worker(lab, "chmod 644 /opt/cni/bin/calico")?.is_mended("test -x /opt/cni/bin/calico")
}

pub fn a_plugin_of_the_principals_is_named(lab: &Lab) -> Result<()> {
    Fault::on_worker(lab, "mv /opt/cni/bin/host-local /root/")?
        .is_named(&["/opt/cni/bin/host-local is missing"])?;
    lab.machine(WORKER)
        .exec("mv /root/host-local /opt/cni/bin/")?;
    recovers(lab)
}

pub fn a_disabled_pool_is_named(lab: &Lab) -> Result<()> {
    calico::set_field(lab, "IPPool", "ipv4", "disabled", true.into())?;
    Fault::now(lab).is_named(&["No pool", "disabled", "ipv4"])?;
    calico::set_field(lab, "IPPool", "ipv4", "disabled", false.into())?;
    recovers(lab)
}

pub fn a_full_etcd_is_named(lab: &Lab) -> Result<()> {
    lab.etcd().fill()?;
    Fault::now(lab).is_named(&["etcd", "NOSPACE"])?;
    lab.etcd().make_room()?;
    recovers(lab)
}

pub fn leaked_addresses_are_freed(lab: &Lab) -> Result<()> {
    const FOLDER: &str = "/var/lib/cni/networks/cdk-canal";
    let kept = lab.start_pod("kept", WORKER)?.wait_for_address()?;
    let subnet = flannel::subnet(lab.machine(WORKER))?;
    let all = Vec::from_iter(subnet.hosts().map(|it| IpAddr::from(it).to_string()));
    let fill = format!(
        "cd {FOLDER}; for address in {}; do test -e $address || printf 'gone\\r\\neth0' >$address; done",
        all.get(1..).context("an empty subnet")?.join(" ")
    );
    Fault::on_worker(lab, &fill)?.is_mended(&format!(
        "test -e {FOLDER}/{kept}; ! grep -rq gone {FOLDER}"
    ))
}
