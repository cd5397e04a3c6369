//! Seventeen faults, under which the Python charm was falsely active or failed its hook.
//!
//! Each shows in the status with its cause, after `config-changed` and after `update-status`. Once it
//! is gone, the charm turns active with no hook fired for it.

use anyhow::Result;
use xtask::lab::{APPLICATION, Config, ETCD_APPLICATION, Lab, Workload};

use crate::support::{WORKER, calico, configure, converge, juju, steps};

const CIDR: &str = "192.168.0.0/16";

#[test]
fn bad_input_and_outages_are_named_and_pass_unaided() -> Result<()> {
    let lab = Lab::start(Config::default())?;
    steps!(
        &lab,
        [
            the_resource_is_empty_at_install,
            the_range_is_no_range,
            the_range_has_host_bits,
            both_tunnels_are_on,
            a_peer_has_no_as_number,
            the_list_of_peers_is_empty_text,
            a_unit_number_is_quoted,
            there_are_two_ipv4_ranges,
            the_datastore_is_locked,
            etcd_is_down,
            etcd_hangs,
            the_api_server_is_down,
            the_api_server_hangs,
            etcd_hangs_under_the_api_server_too,
            no_agent_is_ready,
            the_etcd_relation_is_removed,
            the_range_changes_under_a_pod,
        ]
    );
    Ok(())
}

/// Checks every unit and the application after each of the two hooks.
fn assert_shown(lab: &Lab, state: Workload, words: &[&str]) -> Result<()> {
    let units = lab.juju().units(APPLICATION);
    std::thread::scope(|scope| {
        let run = |unit| scope.spawn(move || lab.juju().exec(unit, "hooks/config-changed"));
        let runs = Vec::from_iter(units.iter().map(String::as_str).map(run));
        runs.into_iter()
            .try_for_each(|run| run.join().unwrap().map(drop))
    })?;
    juju::assert_all(lab, state, words)?;
    juju::update_status(lab)?;
    println!("       {}", juju::leader_message(lab)?);
    juju::assert_all(lab, state, words)
}

fn on_every_machine(lab: &Lab, script: &str) -> Result<()> {
    lab.machines()
        .try_for_each(|machine| machine.exec(script).map(drop))
}

/// Connections to the port fail at once.
fn cut(lab: &Lab, port: u16, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
    let rule = format!("ipproto 6 dport {port} unreachable");
    on_every_machine(lab, &format!("ip rule add {rule}"))?;
    meanwhile()?;
    on_every_machine(lab, &format!("ip rule delete {rule}"))?;
    converge(lab)
}

fn the_datastore_is_locked(lab: &Lab) -> Result<()> {
    lab.etcd().lock_datastore()?;
    assert_shown(lab, Workload::Blocked, &["datastore is locked"])?;
    calico::set_field(
        lab,
        "ClusterInformation",
        "default",
        "datastoreReady",
        true.into(),
    )?;
    converge(lab)
}

fn etcd_is_down(lab: &Lab) -> Result<()> {
    let words = ["Cannot reach etcd", "unreachable", "10.98.0.1"];
    cut(lab, 2379, || assert_shown(lab, Workload::Waiting, &words))
}

/// Packets for it go to a neighbour that does not exist, so the API server is not affected.
fn etcd_hangs(lab: &Lab) -> Result<()> {
    on_every_machine(
        lab,
        "ip neighbour add 10.99.0.250 lladdr 02:00:00:00:00:fa dev eth0
         ip route add 10.98.0.1 via 10.99.0.250",
    )?;
    assert_shown(lab, Workload::Waiting, &["Cannot reach etcd", "no answer"])?;
    on_every_machine(lab, "ip route delete 10.98.0.1")?;
    converge(lab)
}

fn etcd_hangs_under_the_api_server_too(lab: &Lab) -> Result<()> {
    lab.etcd().freeze()?;
    assert_shown(lab, Workload::Waiting, &["Cannot reach etcd", "no answer"])?;
    lab.etcd().thaw()?;
    converge(lab)
}

fn the_api_server_is_down(lab: &Lab) -> Result<()> {
    let words = ["Cannot reach the Kubernetes API", "unreachable"];
    cut(lab, 443, || assert_shown(lab, Workload::Waiting, &words))
}

fn the_api_server_hangs(lab: &Lab) -> Result<()> {
    lab.kubernetes().freeze()?;
    assert_shown(
        lab,
        Workload::Waiting,
        &["Cannot reach the Kubernetes API", "no answer"],
    )?;
    lab.kubernetes().thaw()?;
    converge(lab)
}

/// The agents' readiness probes fail, since none has a BGP session.
fn no_agent_is_ready(lab: &Lab) -> Result<()> {
    use crate::support::workloads::{self, AGENT};
    cut(lab, 179, || {
        lab.watch_for("no agent is ready", || {
            Ok((workloads::get(lab, AGENT)?["status"]["numberReady"] == 0).then_some(()))
        })?;
        assert_shown(lab, Workload::Waiting, &["BGP", "10.99.0.1"])
    })
}

fn the_etcd_relation_is_removed(lab: &Lab) -> Result<()> {
    let relation = lab.juju().relation_between(APPLICATION, ETCD_APPLICATION)?;
    lab.juju().remove_relation(relation)?;
    lab.juju().settle()?;
    assert_shown(lab, Workload::Blocked, &["Missing relation to etcd"])?;
    lab.relate_etcd(ETCD_APPLICATION)?;
    converge(lab)
}

fn the_resource_is_empty_at_install(lab: &Lab) -> Result<()> {
    let empty = lab.path("empty.tar.gz");
    std::fs::write(&empty, "")?;
    lab.deploy()?;
    for name in ["calico", "calico-arm64"] {
        lab.juju().attach_resource(APPLICATION, name, &empty)?;
    }
    converge(lab)?;
    assert_shown(lab, Workload::Active, &[])
}

/// The options change nothing in Calico or for the principal, and resetting them is the cure.
fn assert_refused(lab: &Lab, options: &[(&str, &str)], words: &[&str]) -> Result<()> {
    let in_force = || anyhow::Ok((calico::revisions(lab)?, juju::cni_data(lab, WORKER)?));
    lab.wait_for_node_labels()?;
    let before = in_force()?;
    lab.juju().set_config(APPLICATION, options)?;
    lab.juju().settle()?;
    assert_shown(lab, Workload::Blocked, words)?;
    assert_eq!(in_force()?, before);
    let names = Vec::from_iter(options.iter().map(|(name, _)| *name));
    lab.juju().reset_config(APPLICATION, &names)?;
    converge(lab)
}

fn assert_accepted(lab: &Lab, option: &str, value: &str) -> Result<()> {
    configure(lab, &[(option, value)])?;
    assert_shown(lab, Workload::Active, &[])
}

fn the_range_is_no_range(lab: &Lab) -> Result<()> {
    assert_refused(lab, &[("cidr", "banana")], &["cidr", "banana"])
}

fn the_range_has_host_bits(lab: &Lab) -> Result<()> {
    assert_refused(lab, &[("cidr", "192.168.0.1/16")], &["host bits", CIDR])
}

fn both_tunnels_are_on(lab: &Lab) -> Result<()> {
    let both = [("ipip", "Always"), ("vxlan", "Always")];
    assert_refused(lab, &both, &["ipip", "cannot be on with vxlan"])
}

fn a_peer_has_no_as_number(lab: &Lab) -> Result<()> {
    let peers = [("global-bgp-peers", "[{address: 10.99.0.1}]")];
    assert_refused(lab, &peers, &["global-bgp-peers", "as-number"])
}

fn the_list_of_peers_is_empty_text(lab: &Lab) -> Result<()> {
    assert_accepted(lab, "global-bgp-peers", "")?;
    assert!(calico::specs(lab, "BGPPeer")?.is_empty());
    Ok(())
}

fn a_unit_number_is_quoted(lab: &Lab) -> Result<()> {
    let number = lab.unit(WORKER)?.replace("calico/", "");
    assert_accepted(lab, "unit-as-numbers", &format!(r#"{{"{number}": 65000}}"#))?;
    let node = calico::spec(lab, "Node", lab.machine(WORKER).hostname())?;
    assert_eq!(node["bgp"]["asNumber"], 65000);
    Ok(())
}

fn there_are_two_ipv4_ranges(lab: &Lab) -> Result<()> {
    let both = format!("{CIDR},172.20.0.0/16");
    assert_refused(
        lab,
        &[("cidr", &both)],
        &["172.20.0.0/16 is a second IPv4 range"],
    )
}

fn the_range_changes_under_a_pod(lab: &Lab) -> Result<()> {
    let pod = lab.start_pod("web", WORKER)?;
    let address = pod.wait_for_address()?;
    assert!(address.to_string().starts_with("192.168."));
    assert_accepted(lab, "cidr", "172.21.0.0/16")?;
    let message = juju::leader_message(lab)?;
    assert!(
        message.contains("old pool") && message.contains(CIDR),
        "{message}"
    );
    assert!(calico::pool(lab, CIDR)?.is_some());
    assert_eq!(pod.address()?, Some(address));
    Ok(())
}
