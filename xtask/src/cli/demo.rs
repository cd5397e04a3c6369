//! The charm deployed, and then the upgrade that the earlier charms never finished.

use std::time::Instant;

use anyhow::Result;
use xtask::components::Components;
use xtask::lab::{APPLICATION, Config, Lab, Workload};

const CONTROL_PLANE: usize = 0;
const WORKERS: [usize; 2] = [1, 2];

pub fn run() -> Result<()> {
    let started = Instant::now();
    let step = |text: &str| println!("\n[{:>3} s] {text}", started.elapsed().as_secs());

    step("Getting the lab's components");
    println!("{}", Components::get()?);
    step("Packing the charm");
    println!("{}", xtask::Charm::Calico.archive()?.display());
    step("Starting etcd, Kubernetes, Juju, a control plane and two workers");
    let lab = Lab::start(Config::with_workers(WORKERS.len()))?;
    let juju = lab.juju();
    let show_status = || println!("\n{}", juju.status_table());

    step("Deploying the charm, with its leader on the control plane");
    lab.deploy()?;
    juju.set_leader(&lab.unit(CONTROL_PLANE)?)?;
    lab.wait_until_all(Workload::Active)?;
    show_status();

    step("Starting a pod");
    let address = lab.start_pod("before", WORKERS[0])?.wait_for_address()?;
    println!("Pod `before` has the address {address}");

    step("Leaving an upgrade as the earlier charms did: datastore locked, no policy controller");
    delete(&lab, &["deployment", "calico-kube-controllers"])?;
    // Or the leader would finish the upgrade before there is anything to see.
    let late = lab.machine(WORKERS[1]);
    late.stop_kubelet()?;
    let on_late_node = format!("--field-selector=spec.nodeName={}", late.node_name());
    delete(&lab, &["pod", "-lk8s-app=calico-node", &on_late_node])?;
    println!("The agent on {} is held back", late.node_name());
    lab.etcd().lock_datastore()?;
    juju.set_leader_settings(APPLICATION, &[("calico-v3-completion-needed", "True")])?;
    juju.update_status(APPLICATION)?;
    lab.wait_until_all(Workload::Blocked)?;
    show_status();

    step("Starting another pod");
    let pod = lab.start_pod("during", WORKERS[0])?;
    let reason = pod.wait_for_network_error()?;
    println!("Pod `during` gets no network: {reason}");

    step("Letting the last agent start. The charm does the rest by itself");
    late.restart_kubelet()?;
    lab.wait_until("the datastore is unlocked", || {
        Ok(lab.etcd().datastore_ready()? == Some(true))
    })?;
    println!("datastoreReady is true again");
    lab.wait_until_all(Workload::Active)?;
    show_status();

    step("Waiting for the kubelet to try the pod again");
    println!("Pod `during` has the address {}", pod.wait_for_address()?);

    step("Removing the lab");
    Ok(())
}

fn delete(lab: &Lab, what: &[&str]) -> Result<()> {
    let delete = ["delete", "--namespace=kube-system", "--wait=false"];
    lab.kubernetes().kubectl(&[&delete, what].concat())?;
    Ok(())
}
