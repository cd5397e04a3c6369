//! Peers by selector, filters and communities. What BIRD makes of them is a conformance test.

use calico_charm::juju::State::{Active, Blocked};
use serde_json::{Value, json};

use crate::model::effect::Effect;
use crate::operator::{UNITS, deployed, deployed_on_kubernetes, fresh};
use crate::plan::assert_foretold;

fn filtered(rules: &str) -> Value {
    json!({
        "bgp-filters": format!("{{rack: {rules}}}"),
        "global-bgp-peers": "[{address: 10.0.0.1, as-number: 65000, filters: rack}]",
    })
}

#[test]
fn a_peer_with_a_selector_follows_the_nodes_labels() {
    let model = deployed();
    model.label_node(1, json!({"rack": "a"}));
    let peers = json!({"global-bgp-peers": "
- {address: 10.0.0.1, port: 1179, as-number: 65001, node-selector: rack == 'a', keep-original-next-hop: yes}
- {address: 10.0.0.2, as-number: 65002, node-selector: rack == 'b'}"});
    assert_foretold(&model, peers.clone());
    model.configure_bgp(peers);
    model.assert_status(0, Active, &["no unit matches rack == 'b'"]);
    assert_eq!(
        json!(model.specs("BGPPeer")),
        json!({"calico-1-10.0.0.1-1179-65001": {
            "node": "node-1", "peerIP": "10.0.0.1:1179", "asNumber": 65001, "keepOriginalNextHop": true,
        }})
    );
    model.configure(json!({"node-to-node-mesh": false}));
    model.assert_all(Blocked, &["without the mesh calico/0"]);
    model.configure(json!({"node-to-node-mesh": true}));

    model.label_node(1, json!({"rack": "b"}));
    model.idle(1);
    assert_eq!(
        UNITS.map(|unit| model.peers_of(unit)),
        [vec![], vec!["10.0.0.2"], vec![]]
    );
    model.assert_settled();
}

#[test]
fn a_filter_is_there_before_any_peer_names_it_and_until_the_last_has_ceased_to() {
    // The leader's hook comes last.
    let model = fresh(3, 2, &UNITS);
    model.settle();
    let places = |writes: Vec<Effect>, kind: &str| {
        let is_about = |effect: &Effect| matches!(effect, Effect::EtcdPut(key) | Effect::EtcdDelete(key) if key.contains(kind));
        Vec::from_iter((0..writes.len()).filter(|place| is_about(&writes[*place])))
    };
    let writes = model.writes_of(|| model.configure_bgp(filtered("{import: {action: reject}}")));
    assert!(places(writes.clone(), "bgpfilters")[0] < places(writes, "bgppeers")[0]);
    assert_eq!(
        model.spec("BGPPeer", "calico-0-10.0.0.1-65000")["filters"],
        json!(["calico-rack"])
    );
    model.assert_settled();

    model.calicoctl(
        "BGPFilter",
        "calico-by-hand",
        json!({"importV4": [{"action": "Reject"}]}),
    );
    model.edit().juju.elect(0);
    let plain = json!({"bgp-filters": "", "global-bgp-peers": crate::bgp::ROUTER});
    let writes = model.writes_of(|| model.configure_bgp(plain));
    assert!(places(writes.clone(), "bgpfilters")[0] > places(writes, "bgppeers")[2]);
    assert_eq!(model.names("BGPFilter"), ["calico-by-hand"]);
}

#[test]
fn filters_and_communities_are_written_as_calico_has_them_on_either_datastore() {
    let mut options = filtered(
        "{export: [{action: reject, cidr: 10.60.0.0/16, max-length: 26}, {action: reject, source: remote-peers}],
          import: [{action: accept, cidr: '::/0', match: equal}]}",
    );
    options["bgp-communities"] = json!("{192.168.0.0/16: [no-export, 4200000000:1:2]}");
    assert_foretold(&deployed(), options.clone());
    for model in [deployed(), deployed_on_kubernetes()] {
        model.configure_bgp(options.clone());
        model.assert_settled();
        let learnt = |all| json!({"action": "Reject", "cidr": all, "matchOperator": "In", "source": "RemotePeers"});
        let by_length = json!({"action": "Reject", "cidr": "10.60.0.0/16", "matchOperator": "In", "prefixLength": {"max": 26}});
        let filter = json!({
            "exportV4": [by_length, learnt("0.0.0.0/0")],
            "exportV6": [learnt("::/0")],
            "importV6": [{"action": "Accept", "cidr": "::/0", "matchOperator": "Equal"}],
        });
        assert_eq!(model.spec("BGPFilter", "calico-rack"), filter);
        assert_eq!(
            model.spec("BGPConfiguration", "default")["prefixAdvertisements"],
            json!([{"cidr": "192.168.0.0/16", "communities": ["4200000000:1:2", "65535:65281"]}])
        );
    }
}

#[test]
fn with_the_mesh_off_a_filter_must_let_the_pods_routes_out_and_a_way_to_them_in() {
    let start = deployed();
    start.configure(json!({"global-bgp-peers": crate::bgp::ROUTER, "node-to-node-mesh": false}));
    for (rules, is_refused) in [
        ("{export: {action: reject, cidr: 192.168.0.0/16}}", true),
        ("{import: {action: reject}}", true),
        (
            "{export: {action: reject, cidr: 192.168.0.0/24, match: not-in}}",
            true,
        ),
        ("{export: {action: reject, cidr: 192.168.128.0/17}}", true),
        (
            "{export: {action: reject, cidr: 192.168.7.64/26, match: equal}}",
            true,
        ),
        ("{export: {action: reject, cidr: 192.168.7.64/28}}", false),
        (
            "{import: [{action: accept, cidr: 192.168.0.0/24}, {action: reject}]}",
            true,
        ),
        (
            "{import: {action: reject, cidr: 0.0.0.0/0, match: not-equal}}",
            false,
        ),
        ("{export: {action: reject, source: remote-peers}}", false),
    ] {
        let model = start.fork();
        assert_eq!(
            model
                .writes_of(|| model.configure(filtered(rules)))
                .is_empty(),
            is_refused,
            "{rules}"
        );
        match is_refused {
            true => model.assert_all(Blocked, &["bgp-filters: with the mesh off"]),
            false => model.assert_active(),
        }
    }
}

#[test]
fn with_the_mesh_off_a_reflector_must_be_able_to_pass_the_pods_routes_on() {
    let model = deployed();
    model.configure_bgp(json!({
        "route-reflector-cluster-ids": "{1: 224.0.0.1}",
        "global-bgp-peers": "[{address: 10.0.0.11, as-number: 64512}]",
        "node-to-node-mesh": false,
    }));
    for rules in [
        "{import: [{action: accept, cidr: 0.0.0.0/0, match: equal}, {action: reject}]}",
        "{export: {action: reject, source: remote-peers}}",
    ] {
        let mut options = filtered(rules);
        options["global-bgp-peers"] =
            json!("[{address: 10.0.0.11, as-number: 64512, filters: rack}]");
        model.assert_options_refused(options, &["bgp-filters: with the mesh off"]);
    }
    let tagged = |community| json!({"bgp-communities": format!("{{192.168.0.0/16: {community}}}")});
    model.assert_options_refused(tagged("no-advertise"), &["bgp-communities", "no reflector"]);
    model.configure(tagged("no-export"));
    model.assert_active();
}

#[test]
fn an_export_rule_that_accepts_the_hosts_routes_is_a_warning() {
    let model = deployed();
    model.configure_bgp(filtered(
        "{export: [{action: reject, cidr: 10.60.0.0/16}, {action: accept}]}",
    ));
    model.assert_all(Active, &["bgp-filters: rack exports the host's own routes"]);
    model.configure_bgp(filtered("{export: [{action: accept, cidr: 192.168.0.0/17}, {action: accept, source: remote-peers}]}"));
    assert_eq!(model.status(0).message, "Ready");
}

#[test]
fn a_filter_whose_name_is_taken_is_refused() {
    let model = deployed();
    model.calicoctl(
        "BGPFilter",
        "calico-rack",
        json!({"importV4": [{"action": "Reject"}]}),
    );
    model.assert_options_refused(
        filtered("{import: {action: reject}}"),
        &["bgp-filters", "calico-rack"],
    );
}

#[test]
fn with_the_mesh_off_a_node_that_loses_its_label_keeps_its_last_peer() {
    let model = deployed();
    for unit in UNITS {
        model.label_node(unit, json!({"rack": "a"}));
    }
    let peers = "[{address: 10.0.0.1, as-number: 65000, node-selector: rack == 'a'},
                  {address: 10.0.0.2, as-number: 65000, node-selector: rack == 'b'}]";
    model.configure(json!({"global-bgp-peers": peers, "node-to-node-mesh": false}));
    model.label_node(2, json!({"rack": null}));
    model.idle(2);
    model.configure(json!({"refresh-batch-size": 2}));
    assert_eq!(model.peers_of(2), ["10.0.0.1"]);
    model.assert_status(2, Active, &["no BGP peer selects this node", "keeps"]);
    model.assert_active();
    model.assert_settled();
    model.assert_options_refused(
        json!({"global-bgp-peers": ""}),
        &["without the mesh calico/0"],
    );

    model.label_node(2, json!({"rack": "b"}));
    model.idle(2);
    assert_eq!(model.peers_of(2), ["10.0.0.2"]);
    assert_eq!(model.status(2).message, "Ready");
}

#[test]
fn entries_for_one_router_that_select_the_same_node_must_agree() {
    let model = deployed();
    let both = |second: u32| {
        json!({"global-bgp-peers": format!("
- {{address: 10.0.0.1, as-number: 65001, node-selector: has(a)}}
- {{address: 10.0.0.1, as-number: {second}, node-selector: has(b)}}")})
    };
    model.label_node(1, json!({"a": "1", "b": "1"}));
    let words = ["two entries for 10.0.0.1", "node-1"];
    model.assert_options_refused(both(65002), &words);
    model.configure_bgp(both(65001));
    model.assert_active();

    model.label_node(1, json!({"b": null}));
    model.configure_bgp(both(65002));
    model.label_node(1, json!({"b": "1"}));
    model.idle(2);
    model.assert_status(0, Active, &words);
}

#[test]
fn a_rule_is_checked_against_the_release_that_runs() {
    let model = fresh(3, 0, &UNITS);
    model.configure(json!({"release": "v3.27.4"}));
    let options = filtered("{export: {action: reject, cidr: 10.0.0.0/8, min-length: 24}}");
    assert_eq!(model.writes_of(|| model.configure(options)), []);
    model.assert_all(
        Blocked,
        &["bgp-filters", "by prefix length needs Calico v3.29.0"],
    );
}

#[test]
fn the_action_lists_the_sessions_that_are_down_first() {
    let model = deployed();
    model
        .edit()
        .silent_routers
        .insert("10.0.0.1".parse().unwrap());
    model.configure(json!({"global-bgp-peers": crate::bgp::ROUTER}));
    let result = model.action(1, "bgp-sessions", json!({}));
    assert_eq!(result.lines("result"), ["2 of 3 established"]);
    let first = result.lines("sessions")[0];
    assert!(
        first.starts_with("10.0.0.1 ") && first.ends_with("Connection refused"),
        "{first}"
    );
    for (peer, words) in [
        ("10.0.0.9", "no session with 10.0.0.9"),
        ("router", "Invalid peer"),
    ] {
        let failure = model
            .action(1, "bgp-sessions", json!({"peer": peer}))
            .failure;
        assert!(failure.unwrap().contains(words));
    }
    model.edit().machine(1).agent_crashes = true;
    assert!(
        model
            .action(1, "bgp-sessions", json!({}))
            .failure
            .unwrap()
            .contains("BIRD does not run")
    );
}
