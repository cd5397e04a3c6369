//! The reactive charm: the agent as a service, and the controllers applied with kubectl.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::lab::{Lab, Machine};

use super::objects::{self, CONTROLLERS};
use super::{Generation, Site, datastore, host};

pub const COMPLETION_NEEDED: &str = "calico-v3-completion-needed";
const OWN_KUBECONFIG: &str = "/opt/calicoctl/kubeconfig";

pub(super) fn install(site: &Site) -> Result<()> {
    let (lab, release) = (site.lab, site.release());
    let calico = lab.calico();
    lab.load_host_image(site.text("calico-node-image"), &calico.node_image(release)?)?;
    let controllers = calico.controllers_image(release)?;
    lab.load_image(site.text("calico-policy-image"), &controllers)?;

    datastore::configure(site)?;
    let programs = calico.calico_resource(release)?;
    for machine in lab.machines() {
        host::install_programs(machine, &programs)?;
        if !site.is_canal() {
            host::install_calicoctl_wrapper(site, machine)?;
        }
        set_up(site, machine)?;
    }
    objects::apply(lab, &[], &manifest(site))?;
    if !site.is_canal() || site.generation == Generation::Migrated {
        let settings = [("calico-v3-data-ready", "True")];
        lab.juju()
            .set_leader_settings(lab.application(), &settings)?;
    }
    let has_started = match site.is_canal() {
        true => "test -f /var/lib/calico/nodename",
        false => "test -S /var/run/calico/bird.ctl",
    };
    host::wait_for_agents(site, has_started)?;
    objects::wait_for(lab, &format!("deployment/{CONTROLLERS}"))
}

/// Leaves [`Generation::Migrated`] as a leader on a control plane did: every step of the migration
/// is done but the last, which waits for a flag that only workers set. All units stay active.
pub fn leave_migration_unfinished(lab: &Lab) -> Result<()> {
    let etcd = lab.etcd();
    let version = Generation::Calico2.release(lab.charm());
    etcd.v2(&["set", "/calico/v1/config/CalicoVersion", version])?;
    etcd.v2(&["set", "/calico/v1/Ready", "false"])?;
    etcd.lock_datastore()?;
    let settings = [(COMPLETION_NEEDED, "True")];
    lab.juju()
        .set_leader_settings(lab.application(), &settings)?;
    lab.juju().settle().map(drop)
}

/// Canal's half for Calico has not changed since.
fn is_as_in_2019(site: &Site) -> bool {
    site.generation == Generation::Migrated || site.is_canal()
}

fn set_up(site: &Site, machine: &Machine) -> Result<()> {
    if is_as_in_2019(site) {
        if machine.has_kubelet() {
            host::write_cni_file(site, machine, "/root/cdk/kubeconfig")?;
        }
        return host::start_agent(site, machine, &[]);
    }
    // The real one held a token for `system:calico-node`, which the lab's API server lacks.
    machine.exec(&format!("cp /root/.kube/config {OWN_KUBECONFIG}"))?;
    host::write_cni_file(site, machine, OWN_KUBECONFIG)?;
    let more = [
        ("CALICO_K8S_NODE_REF", machine.hostname().into()),
        ("KUBECONFIG", OWN_KUBECONFIG.into()),
        ("IP6", "none".into()),
    ];
    host::start_agent(site, machine, &more)
}

fn manifest(site: &Site) -> Vec<Value> {
    let mut manifest = objects::controllers_account();
    let mut pod = objects::pod_with_host_credentials(site, CONTROLLERS);
    let agent = if is_as_in_2019(site) {
        manifest.extend(objects::grant(
            "namespace-reader",
            "nodes-namespace-reader",
            ("Group", "system:nodes"),
            &[objects::rule("", "namespaces", "get")],
        ));
        ("ServiceAccount", "calico-node")
    } else {
        objects::modernize(&mut pod, &["master"]);
        manifest.push(objects::disruption_budget());
        ("User", "system:calico-node")
    };
    let rules = objects::agent_rules();
    manifest.extend(objects::grant("calico-node", "calico-node", agent, &rules));

    let mut deployment = objects::workload("Deployment", CONTROLLERS, CONTROLLERS, pod);
    deployment["metadata"]["labels"]["cdk-restart-on-ca-change"] = "true".into();
    deployment["spec"]["template"]["metadata"]["annotations"] =
        json!({"cdk-etcd-cert-last-modified": "1569931200.0"});
    manifest.push(deployment);
    manifest
}
