//! All images come from a registry that wants a login and has its own CA, for a pod and for a service.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Context, Result};
use serde_json::Value;
use xtask::lab::{
    APPLICATION, BUSYBOX_IMAGE, CALICO_RELEASE, Config, ETCD_APPLICATION, Lab, MachineSpec,
    Registry, Workload,
};

use crate::support::juju::{self, LEADER};
use crate::support::manual::{Block, provide};
use crate::support::{CONTROL_PLANE, WORKER, agents, calico};
use crate::support_bundle;

const PAGE: &str = "docs/air-gaps.md";
const HOST: &str = "registry.example.com";
const NEXT: &str = "v3.30.7";
/// All that the lab has loaded, under every name, but for the pause image.
const DROP_IMAGES: &str = "export CONTAINERD_NAMESPACE=k8s.io
    pause=$(ctr images ls | awk '/busybox/ {print $3}')
    ctr images rm --sync $(ctr images ls | awk -v pause=$pause 'NR > 1 && $3 != pause {print $1}')";

/// The digest of each image, by its full name.
type Pushed = BTreeMap<String, String>;

#[test]
fn a_deployment_and_an_upgrade_use_only_the_images_that_were_listed() -> Result<()> {
    let lab = &Lab::start(Config {
        machines: vec![
            MachineSpec::control_plane().without_kubelet(),
            MachineSpec::worker(),
        ],
        ..Config::default()
    })?;
    for machine in lab.machines() {
        machine.exec(DROP_IMAGES)?;
    }
    let registry = &lab.start_registry(HOST)?;
    lab.deploy_without_etcd()?;
    fs::write(lab.path("password"), format!("{}\n", Registry::PASSWORD))?;
    provide(lab, "password.txt", &lab.path("password"))?;
    Block(PAGE, "A login").run(lab)?;
    lab.juju().settle()?;
    let listed = juju::run(lab, LEADER, "list-images", Value::Null)?;
    let mut pushed = push(lab, registry, &listed["images"])?;
    lab.relate_etcd(ETCD_APPLICATION)?;
    agents::wait_for(lab, CALICO_RELEASE)?;
    assert_all_images_are_among(lab, &pushed)?;

    let listed: Value =
        serde_yaml::from_str(&Block(PAGE, "Mirror the images").run_replacing(lab, &[])?)?;
    pushed.extend(push(lab, registry, &listed["images"])?);
    a_wrong_password_stops_no_agent(lab)?;
    agents::wait_for(lab, NEXT)?;
    assert_all_images_are_among(lab, &pushed)?;
    lab.start_pod("web", WORKER)?.wait_for_address()?;

    images_are_pinned(lab, &pushed)?;
    Block("docs/bgp.md", "Addresses for load balancers").run(lab)?;
    lab.wait_until("there is a pool for load balancers", || {
        Ok(calico::spec(lab, "IPPool", "lb")?["allowedUses"][0] == "LoadBalancer")
    })?;
    support_bundle::has_no_secret(lab, &[Registry::PASSWORD])?;
    juju::assert_no_hook_failed(lab);
    Ok(())
}

fn push(lab: &Lab, registry: &Registry<'_>, listed: &Value) -> Result<Pushed> {
    let push = |name: &str| {
        let (repository, release) = name.rsplit_once(':').context("no tag")?;
        let repository = repository
            .strip_prefix(&format!("{HOST}/"))
            .with_context(|| format!("{name} is elsewhere"))?;
        let mut images = lab.calico().images(release)?.into_iter();
        let image = images
            .find(|it| repository.ends_with(it.repository))
            .with_context(|| format!("what is {name}?"))?;
        Ok((name.to_owned(), registry.push(repository, release, &image)?))
    };
    listed
        .as_str()
        .context("no images")?
        .lines()
        .map(push)
        .collect()
}

fn assert_all_images_are_among(lab: &Lab, pushed: &Pushed) -> Result<()> {
    for machine in lab.machines() {
        let images = machine.exec("ctr images ls -q; ctr -n k8s.io images ls -q")?;
        let mut names =
            BTreeSet::from_iter(images.lines().filter(|name| !name.contains("sha256:")));
        names.remove(BUSYBOX_IMAGE);
        assert!(
            !names.is_empty() && names.iter().all(|name| pushed.contains_key(*name)),
            "{names:?}"
        );
    }
    Ok(())
}

/// Ends with the upgrade under way.
fn a_wrong_password_stops_no_agent(lab: &Lab) -> Result<()> {
    let before = agents::all(lab)?;
    let set = |password| {
        lab.juju().update_secret(
            "registry",
            &[("username", Registry::USER), ("password", password)],
        )
    };
    set("not-the-password")?;
    lab.juju().settle()?;
    lab.juju().set_config(APPLICATION, &[("release", NEXT)])?;
    lab.wait_until("the leader gives the registry's answer", || {
        let status = lab.juju().status(APPLICATION)?;
        Ok(status.state == Workload::Blocked && status.message.contains("401"))
    })?;
    assert_eq!(agents::all(lab)?, before);
    set(Registry::PASSWORD)
}

fn images_are_pinned(lab: &Lab, pushed: &Pushed) -> Result<()> {
    let before = agents::all(lab)?;
    let digest = |name| &pushed[&format!("{HOST}/cdk/calico/{name}:{NEXT}")];
    let examples = ["1", "2", "3"].map(|digit| format!("sha256:{}", digit.repeat(64)));
    let digests = ["node", "cni", "kube-controllers"].map(digest);
    let mut values = Vec::from_iter(
        examples
            .iter()
            .zip(digests)
            .map(|(example, digest)| (&**example, &**digest)),
    );
    values.push((CALICO_RELEASE, NEXT));
    Block(PAGE, "Pin by digest").run_replacing(lab, &values)?;
    lab.wait_until("both agents are replaced", || {
        Ok(agents::disturbed_since(lab, &before)?.len() == before.len())
    })?;
    agents::wait_for(lab, NEXT)?;

    let service = lab.machine(CONTROL_PLANE).exec("ctr containers ls")?;
    assert!(service.contains(digests[0]), "{service}");
    let pods = lab
        .kubernetes()
        .get(&["pods", "--namespace=kube-system"])?
        .to_string();
    assert!(
        digests
            .iter()
            .all(|digest| pods.contains(&format!("{NEXT}@{digest}"))),
        "{pods}"
    );
    Ok(())
}
