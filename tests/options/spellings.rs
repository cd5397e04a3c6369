//! Spellings that `respelling` does not generate, each beside the plain one.

use calico_charm::config;

use crate::{parse, values};

const PEER: &str = "[{address: 10.0.0.1, as-number: 65000}]";

#[test]
fn other_spellings_mean_the_same() {
    #[rustfmt::skip]
    let cases: &[(&str, &str, &[&str])] = &[
        ("cidr", "10.1.0.0/16", &[
            "10.1.0.0 / 16", "`10.1.0.0/16`", "１０．１．０．０／１６", "10.1.0.0/16 # pods", "10.1.0.0/16,10.1.0.0/16,",
            "\u{200e}10.1.0.0/16\u{2028}",
        ]),
        ("cidr", "fd00::/112", &["[fd00::]/112"]),
        ("global-bgp-peers", PEER, &[
            "{address: 10.0.0.1, as-number: 65000}",
            "address: 10.0.0.1, as-number: 65000",
            "[{address:10.0.0.1,as-number:65000}]",
            "{address: 10.0.0.1, as-number: 65000}, {address: 10.0.0.1/32, as–number: ASN65000}",
            r#""[{\"address\": \"10.0.0.1:179\", \"as-number\": 65000}]""#,
            "---\n# rack 1\n- address: ::ffff:10.0.0.1\n\tas-number: !!int 65000\n...",
            "```yaml\n-\taddress: 10.0.0.1\n\tas-number: 65000\n```",
        ]),
        ("global-bgp-peers", "[]", &["", "{}", "None", "null", "''", "# none yet"]),
        ("bgp-service-external-ips", "", &["[]", "{}", "none"]),
        ("bgp-service-external-ips", "10.9.0.1/32", &["10.9.0.1"]),
        ("unit-as-numbers", "{0: 1, 1: 2}", &["0: 1, 1: 2", "{0:1,1:2}", "{calico/0*: 1, 1: 2, '1': 2}"]),
        ("subnet-as-numbers", "{'fd00::/64': 1}", &["{fd00::/64:1}", "fd00::/64: 1"]),
        ("route-reflector-cluster-ids", "{0: 0.0.1.0}", &["{0: 256}"]),
        ("route-reflector-label", "rr=yes", &["rr: yes", "rr == 'yes'", r#"{"rr": "yes"}"#]),
        ("bgp-password-secret", "secret:cs9tq0nmp25c77uq0mbg", &["cs9tq0nmp25c77uq0mbg"]),
        ("image-registry", "r.example:5000/cdk", &["https://R.example:5000/cdk/"]),
        ("release", "", &["None"]),
        ("veth-mtu", "", &["0"]),
    ];
    for (name, plain, others) in cases {
        let expected = parse(&[(name, plain)]).unwrap().config;
        for other in *others {
            assert_eq!(
                parse(&[(name, other)]).expect(other).config,
                expected,
                "{other}"
            );
        }
    }
}

#[test]
fn an_image_keeps_its_tag_and_digest() {
    let image = format!(
        "r.example:5000/calico/node:v3.29.3-RC1@sha256:{}",
        "ab".repeat(32)
    );
    let config = parse(&[("calico-node-image", &image)]).unwrap().config;
    assert_eq!(config.images.node, Some(image));
}

#[test]
fn a_proposal_is_words_or_a_map() {
    let expected = parse(&[("vxlan", "Always"), ("global-bgp-peers", PEER)]).unwrap();
    for text in [
        format!("vxlan=Always global-bgp-peers='{PEER}'"),
        format!("'global_bgp_peers={PEER}'\nVXLAN=always"),
        format!("{{vxlan: Always, global-bgp-peers: {PEER}}}"),
        format!("vxlan: Always\nglobal-bgp-peers: '{PEER}'"),
    ] {
        let options = config::proposal(&text).unwrap();
        assert_eq!(
            crate::parse_values(&options).unwrap().config,
            expected.config,
            "{text}"
        );
    }
    assert_eq!(config::proposal(" "), Ok(values(&[])));
    assert!(
        config::proposal("ipip=Never ipip=Always")
            .unwrap_err()
            .contains("twice")
    );
}
