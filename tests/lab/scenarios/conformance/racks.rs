//! Two racks, each with a real BIRD as its router, which learns just what the options say.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use serde_json::Value;
use xtask::lab::{APPLICATION, Config, Lab, MachineSpec};

use super::{calicoctl, deployed_for_real};
use crate::support::manual::Block;
use crate::support::workloads::PodHistory;
use crate::support::{CONTROL_PLANE, WORKER, configure, juju, steps, traffic};

const PAGE: &str = "docs/bgp.md";
/// The manual's routers, and the lab's.
const ROUTER_A: (&str, &str) = ("10.0.1.1", "10.99.1.1");
const ROUTER_B: (&str, &str) = ("10.0.2.1", "10.99.2.1");
const SERVICES: &str = "192.0.2.0/24";
const NO_EXPORT: &str = "(65535,65281)";

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn routers_learn_the_routes_and_communities_of_the_options() -> Result<()> {
    let config = Config {
        machines: vec![
            MachineSpec::control_plane().on_subnet(1),
            MachineSpec::worker().on_subnet(2),
        ],
        ..Config::default()
    };
    let lab = &deployed_for_real(config, &[("vxlan", "Always")])?;
    start_router(lab, "a", ROUTER_A.1, 179, 64601)?;
    start_router(lab, "b", ROUTER_B.1, 1179, 64602)?;
    traffic::start_pods(lab)?;
    juju::attach_calicoctl(lab)?;
    let pods = PodHistory::read(lab)?;
    steps!(
        lab,
        [
            each_node_peers_with_its_racks_router,
            a_filter_lets_out_only_the_pods_routes_and_in_only_the_default,
            calicoctl_takes_it_all_back,
            with_export_off_only_the_services_are_learned,
        ]
    );
    assert_eq!(PodHistory::read(lab)?, pods);
    traffic::wait_until_open(lab, true)
}

/// It would take a session from either node, and offers a default route and one more.
fn start_router(lab: &Lab, name: &str, address: &str, port: u16, number: u32) -> Result<()> {
    let mut config = format!(
        "router id {address}; listen bgp address {address} port {port}; protocol device {{}}
         protocol static {{ route 0.0.0.0/0 blackhole; route 203.0.113.0/24 blackhole; }}\n"
    );
    for (index, machine) in lab.machines().enumerate() {
        config += &format!(
            "protocol bgp node{index} {{ local {address} as {number}; neighbor {} as 64512; multihop; passive;
             import all; export where source = RTS_STATIC; }}\n",
            machine.address()
        );
    }
    lab.start_bird(name, &config)
}

/// A route as its prefix, its next hop and its communities.
type Route = [String; 3];

fn routes(lab: &Lab, router: &str, machine: usize) -> Result<BTreeSet<Route>> {
    let mut all: Vec<Route> = Vec::new();
    for line in lab
        .ask_bird(router, &format!("show route all protocol node{machine}"))?
        .lines()
    {
        match (line.split_once(' ').unwrap_or_default(), all.last_mut()) {
            (("\tBGP.next_hop:", hop), Some(route)) => route[1] = hop.into(),
            (("\tBGP.community:", communities), Some(route)) => route[2] = communities.into(),
            ((prefix, _), _) if prefix.parse::<IpNet>().is_ok() => {
                all.push([prefix, "", ""].map(String::from))
            }
            _ => {}
        }
    }
    Ok(all.into_iter().collect())
}

fn wait_for_routes(lab: &Lab, router: &str, machine: usize, expected: &[Route]) -> Result<()> {
    lab.wait_until(
        &format!("router {router} has {expected:?} from machine {machine}"),
        || {
            let found = routes(lab, router, machine)?;
            ensure!(
                found == expected.iter().cloned().collect(),
                "it has {found:?}"
            );
            Ok(true)
        },
    )
}

/// The address block of the machine's pod.
fn block(lab: &Lab, machine: usize) -> Result<String> {
    let address = lab
        .pod([traffic::CLIENT, traffic::SERVER][machine])
        .wait_for_address()?;
    Ok(IpNet::new(address, 26)?.trunc().to_string())
}

fn route(lab: &Lab, prefix: &str, via: usize, communities: &str) -> Route {
    [
        prefix.into(),
        lab.machine(via).address().to_string(),
        communities.into(),
    ]
}

fn each_node_peers_with_its_racks_router(lab: &Lab) -> Result<()> {
    for (machine, label) in lab.machines().zip(["rack=a", "rack=b"]) {
        lab.kubernetes()
            .kubectl(&["label", "node", machine.node_name(), label])?;
    }
    Block(PAGE, "Racks by label").run_replacing(lab, &[ROUTER_A, ROUTER_B])?;
    let blocks = [block(lab, CONTROL_PLANE)?, block(lab, WORKER)?];
    let by_own_node = blocks
        .each_ref()
        .map(|block| route(lab, block, CONTROL_PLANE, ""));
    wait_for_routes(lab, "a", CONTROL_PLANE, &by_own_node)?;
    let by_their_nodes =
        [CONTROL_PLANE, WORKER].map(|machine| route(lab, &blocks[machine], machine, ""));
    wait_for_routes(lab, "b", WORKER, &by_their_nodes)?;
    wait_for_routes(lab, "a", WORKER, &[])?;
    wait_for_routes(lab, "b", CONTROL_PLANE, &[])?;

    configure(lab, &[("bgp-service-external-ips", SERVICES)])?;
    let with_services = [&by_own_node[..], &[route(lab, SERVICES, CONTROL_PLANE, "")]].concat();
    wait_for_routes(lab, "a", CONTROL_PLANE, &with_services)?;
    wait_for_session(lab, "0.0.0.0/0\n203.0.113.0/24", 3)
}

fn a_filter_lets_out_only_the_pods_routes_and_in_only_the_default(lab: &Lab) -> Result<()> {
    Block(PAGE, "Filters and communities").run_replacing(lab, &[ROUTER_A])?;
    let (blocks, communities) = (
        [block(lab, CONTROL_PLANE)?, block(lab, WORKER)?],
        format!("(64512,100) {NO_EXPORT}"),
    );
    for machine in [CONTROL_PLANE, WORKER] {
        // The mesh sends the communities too, so a node passes on no other node's block.
        wait_for_routes(
            lab,
            "a",
            machine,
            &[route(lab, &blocks[machine], machine, &communities)],
        )?;
    }
    wait_for_routes(lab, "b", WORKER, &[])?;
    wait_for_session(lab, "0.0.0.0/0", 1)
}

/// Until `bgp-sessions` on the first machine says this of its router.
fn wait_for_session(lab: &Lab, received: &str, advertised: usize) -> Result<()> {
    let examples = [ROUTER_A, ("calico/0", &lab.unit(CONTROL_PLANE)?)];
    lab.wait_until("the action shows the session", || {
        let printed = Block(PAGE, "See the sessions").run_replacing(lab, &examples)?;
        let told: Value = serde_yaml::from_str(&printed)?;
        let line = told["sessions"].as_str().context("no sessions")?;
        let counts = format!(
            "{} prefixes received, {advertised} advertised",
            received.lines().count()
        );
        ensure!(
            line.contains("AS64601 peer: Established for")
                && line.contains(&counts)
                && told["received"] == received,
            "{printed}"
        );
        println!("{printed}");
        Ok(true)
    })
}

fn calicoctl_takes_it_all_back(lab: &Lab) -> Result<()> {
    let filters = lab.machine(0).exec(
        "calicoctl get bgpfilter -o yaml | tee /root/filters; calicoctl apply -f /root/filters",
    )?;
    assert!(filters.contains("matchOperator: NotIn"), "{filters}");
    calicoctl::round_trip(lab).map(drop)
}

fn with_export_off_only_the_services_are_learned(lab: &Lab) -> Result<()> {
    let peers = format!("[{{address: {}, as-number: 64601}}]", ROUTER_A.1);
    lab.juju().reset_config(APPLICATION, &["bgp-communities"])?;
    configure(
        lab,
        &[("global-bgp-peers", &peers), ("disable-bgp-export", "true")],
    )?;
    wait_for_routes(lab, "a", WORKER, &[route(lab, SERVICES, WORKER, "")])
}
