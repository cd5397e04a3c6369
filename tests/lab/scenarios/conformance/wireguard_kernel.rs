//! What is on the wire with WireGuard. It needs a host whose kernel has that and IP-in-IP loaded, and tcpdump.

use anyhow::{Result, ensure};
use serde_json::json;
use xtask::lab::{APPLICATION, Config, Lab, Workload};

use super::deploy_for_real;
use crate::day_two::DATAPLANE;
use crate::support::manual::Block;
use crate::support::traffic::{
    self, CLIENT, SERVER, a_network_policy_stops_all_but_those_it_names,
};
use crate::support::{WORKER, calico, configure, converge, steps};
use crate::uninstall::{self, Inventory};

const TEXT: &str = "for-the-other-pod-alone";

#[test]
#[ignore = "needs CALICO_BIN_DIR, and a kernel with WireGuard"]
fn no_plain_text_is_on_the_wire() -> Result<()> {
    let lab = &Lab::start(Config::default())?;
    ensure!(
        lab.machine(WORKER).has_file("/sys/module/wireguard")?,
        "run modprobe wireguard ipip"
    );
    let before = Inventory::take(lab)?;
    deploy_for_real(lab, &[])?;
    traffic::start_pods(lab)?;
    steps!(
        lab,
        [
            a_capture_has_the_text,
            turn_it_on,
            a_capture_has_only_wireguard,
            new_pods_leave_room_for_it,
            a_capture_has_only_wireguard,
            a_network_policy_stops_all_but_those_it_names,
            a_node_that_stops_encrypting_is_not_active,
            a_capture_has_only_wireguard,
            turn_it_off,
            a_capture_has_the_text,
            turn_it_on,
        ]
    );
    configure(lab, &[("ipip", "Always")])?;
    a_capture_has_only_wireguard(lab)?;
    uninstall::leaves_nothing(lab, &before)
}

/// All that the worker's link carries, as text, while the client sends the server a request.
fn capture(lab: &Lab) -> Result<String> {
    let (worker, server) = (lab.machine(WORKER), lab.pod(SERVER).wait_for_address()?);
    traffic::wait_until_open(lab, true)?;
    lab.pod(SERVER).exec(&format!("echo {TEXT} >/tmp/{TEXT}"))?;
    worker.exec("rm -f /tmp/wire; systemd-run --unit=capture tcpdump -Z root -i eth0 --immediate-mode -U -w /tmp/wire")?;
    lab.watch_for("the capture runs", || {
        Ok(worker.has_file("/tmp/wire")?.then_some(()))
    })?;
    assert_eq!(
        lab.pod(CLIENT)
            .exec(&format!("wget -qO- http://{server}/{TEXT}"))?
            .trim(),
        TEXT
    );
    worker.exec("sleep 1; systemctl stop capture; tcpdump -Z root -nA -r /tmp/wire")
}

fn a_capture_has_the_text(lab: &Lab) -> Result<()> {
    assert!(capture(lab)?.matches(TEXT).count() >= 2);
    Ok(())
}

fn a_capture_has_only_wireguard(lab: &Lab) -> Result<()> {
    let (wire, client) = (capture(lab)?, lab.pod(CLIENT).wait_for_address()?);
    let encrypted = wire.matches(".51820: UDP").count();
    println!("{encrypted} packets of WireGuard");
    assert!(
        encrypted >= 6 && !wire.contains(TEXT) && !wire.contains(&client.to_string()),
        "{wire}"
    );
    Ok(())
}

fn turn_it_on(lab: &Lab) -> Result<()> {
    Block(DATAPLANE, "WireGuard").run(lab)?;
    lab.juju().settle()?;
    converge(lab)
}

fn turn_it_off(lab: &Lab) -> Result<()> {
    configure(lab, &[("wireguard", "false")])
}

fn new_pods_leave_room_for_it(lab: &Lab) -> Result<()> {
    uninstall::pods_talk_again(lab)?;
    let (client, server) = (lab.pod(CLIENT), lab.pod(SERVER).wait_for_address()?);
    assert_eq!(client.exec("cat /sys/class/net/eth0/mtu")?.trim(), "1440");
    client
        .exec(&format!("ping -c 1 -W 2 -s 1412 {server}"))
        .map(drop)
}

fn a_node_that_stops_encrypting_is_not_active(lab: &Lab) -> Result<()> {
    let (name, unit) = (
        format!("node.{}", lab.machine(WORKER).hostname()),
        lab.unit(WORKER)?,
    );
    calico::create(
        lab,
        "FelixConfiguration",
        &name,
        json!({"wireguardEnabled": false}),
    )?;
    for target in [&*unit, APPLICATION] {
        lab.wait_until(&format!("{target} says so"), || {
            let status = lab.juju().status(target)?;
            ensure!(
                status.state != Workload::Active && status.message.contains("plain text"),
                "{status}"
            );
            println!("{target}: {status}");
            Ok(true)
        })?;
    }
    a_capture_has_the_text(lab)?;
    calico::set_field(
        lab,
        "FelixConfiguration",
        &name,
        "wireguardEnabled",
        json!(null),
    )?;
    converge(lab)
}
