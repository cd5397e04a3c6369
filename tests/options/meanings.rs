//! Each case in `cases.yaml` gets its verdict, and the resources that it means.

use calico_charm::calico::Resource;
use calico_charm::calico::field::Field;
use calico_charm::charm::options::Config;
use calico_charm::config::Problem;
use serde_json::Value;

use crate::cases::{self, Advertised, Case, Meaning, Node, Peer, Pool, Verdict};
use crate::render;

fn cases_with(verdict: Verdict) -> Vec<Case> {
    let mut cases = cases::all();
    cases.retain(|case| case.verdict == verdict && !case.needs_datastore);
    assert!(!cases.is_empty());
    cases
}

#[test]
fn accepted_options_mean_what_was_meant() {
    for case in cases_with(Verdict::Accept) {
        assert_eq!(applied(&case), [], "{}", case.id);
    }
}

#[test]
fn doubtful_options_are_applied_with_a_warning() {
    for case in cases_with(Verdict::Warn) {
        let warnings = applied(&case);
        assert_eq!(warnings.len(), 1, "{}: {warnings:?}", case.id);
        assert_message(&case, &warnings[0]);
    }
}

#[test]
fn wrong_options_are_refused_with_the_fix() {
    for case in cases_with(Verdict::Reject) {
        assert_message(
            &case,
            &crate::parse_values(&case.options).expect_err(&case.id),
        );
    }
}

#[test]
fn the_parser_passes_on_what_only_the_datastore_can_decide() {
    let mut cases = cases::all();
    cases.retain(|case| case.needs_datastore);
    assert!(!cases.is_empty());
    for case in cases {
        assert!(crate::parse_values(&case.options).is_ok(), "{}", case.id);
    }
}

fn assert_message(case: &Case, problem: &Problem) {
    let message = case.message.as_ref().unwrap();
    assert_eq!(problem.option, message.option, "{}", case.id);
    for part in &message.says {
        assert!(problem.text.contains(part), "{}: {problem}", case.id);
    }
}

/// Checks the meaning, and returns the warnings.
fn applied(case: &Case) -> Vec<Problem> {
    let parsed = crate::parse_values(&case.options).expect(&case.id);
    let meaning = case.meaning.as_ref().unwrap();
    render::everything(&parsed.config);
    assert_network(&case.id, &parsed.config, meaning);
    assert_bgp(&case.id, &parsed.config, meaning);
    parsed.warnings
}

fn assert_network(id: &str, config: &Config, meaning: &Meaning) {
    let pool = |resource: &Resource| Pool {
        cidr: resource.get(Field::new("cidr")).unwrap(),
        ipip: resource.get(Field::new("ipipMode")).unwrap(),
        vxlan: resource.get(Field::new("vxlanMode")).unwrap(),
        nat_outgoing: resource.get(Field::new("natOutgoing")).unwrap_or_default(),
    };
    assert_eq!(
        Vec::from_iter(render::pools(config).iter().map(pool)),
        meaning.pools,
        "{id}"
    );
    assert_eq!(config.network.pod_mtu, meaning.pod_mtu, "{id}");
    assert_eq!(
        config.agent.ignore_loose_rpf, meaning.ignore_loose_rpf,
        "{id}"
    );
    assert_eq!(
        config.images.release.map(String::from),
        meaning.release,
        "{id}"
    );
    let overrides_checksum =
        render::felix(config).has(Field::<String>::new("featureDetectOverride"));
    assert_eq!(
        overrides_checksum, !meaning.leave_checksum_offload_alone,
        "{id}"
    );

    let sent = config.network.cluster_cidr();
    let ipv6_first = sent.split(',').next().unwrap().contains(':');
    assert_eq!(ipv6_first, meaning.preferred_family == Some(6), "{id}");
}

fn assert_bgp(id: &str, config: &Config, meaning: &Meaning) {
    let global = render::bgp(config);
    assert_eq!(
        global.get(Field::new("asNumber")),
        Some(meaning.global_asn),
        "{id}"
    );
    assert_eq!(
        global.get(Field::new("nodeToNodeMeshEnabled")),
        Some(meaning.mesh),
        "{id}"
    );

    let ranges = |field| {
        let entries: Vec<Value> = global.get(Field::new(field)).unwrap_or_default();
        let cidr = |entry: &Value| entry["cidr"].as_str().unwrap().parse().unwrap();
        entries.iter().map(cidr).collect()
    };
    let advertised = Advertised {
        cluster: ranges("serviceClusterIPs"),
        external: ranges("serviceExternalIPs"),
        loadbalancer: ranges("serviceLoadBalancerIPs"),
    };
    assert_eq!(advertised, meaning.advertise, "{id}");

    for expected in &meaning.nodes {
        let (node, peers) = render::unit(config, expected.unit, expected.address);
        let peer = |resource: &Resource| Peer {
            address: resource.get(Field::new("peerIP")).unwrap(),
            asn: resource.get(Field::new("asNumber")).unwrap(),
        };
        let found = Node {
            asn: node
                .get(Field::new("bgp.asNumber"))
                .unwrap_or(meaning.global_asn),
            peers: peers.iter().map(peer).collect(),
            reflector_id: node.get(Field::new("bgp.routeReflectorClusterID")),
            ..*expected
        };
        assert_eq!(&found, expected, "{id}");
    }
}
