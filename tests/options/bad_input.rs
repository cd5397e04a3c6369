//! Text that is wrong, huge, random or secret.

use std::time::{Duration, Instant};

use calico_charm::config;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::respelling::{options, typist};
use crate::{parse, render, seeded};

const LIMIT: usize = 512 << 10;

fn refusal(name: &str, text: &str) -> String {
    let problem = parse(&[(name, text)]).map(|_| ()).expect_err(text);
    assert_eq!(problem.option, name);
    problem.text
}

#[test]
fn a_refusal_says_where_and_what_to_do() {
    #[rustfmt::skip]
    let cases = [
        ("cidr", "", "it is empty", "such as 192.168.0.0/16"),
        ("cidr", "10.1.0.0/16, fd00::", "'fd00::'", "write one like"),
        ("cidr", "10.010.0.0/16", "could mean 10 or 8", "drop the leading zero"),
        ("cidr", "224.0.0.0/16", "multicast", "choose another"),
        ("cidr", "::ffff:10.0.0.0/8", "'::ffff:10.0.0.0/8'", "write one like"),
        ("vxlan", "-1", "'-1'", "Always, CrossSubnet or Never"),
        ("veth-mtu", "500", "'500'", "576 to 65535"),
        ("unit-as-numbers", "0: 1\n1: 65000.0", "line 2, column 4", "65000 or 4259840000"),
        ("unit-as-numbers", "{0: 1, '0': 2}", "column 8", "keep one"),
        ("unit-as-numbers", "0: 1, 1: x", "column 10", "use 1 to 4294967295"),
        ("unit-as-numbers", "{worker/0: 1}", "'worker/0'", "number of the calico unit"),
        ("global-bgp-peers", "- address: 10.0.0.1", "line 1, column 3", "no as-number; add one"),
        ("global-bgp-peers", "{address: 10.0.0.1/24, as-number: 1}", "column 11", "address alone"),
        ("global-bgp-peers", "[10.0.0.1]", "column 2", "address, as-number"),
        ("bgp-service-cluster-ips", "10.0.0.0 255.255.255.0", "255.255.255.0", "ADDRESS/LENGTH"),
        ("bgp-service-cluster-ips", "10.0.0.1/24", "10.0.0.1/24", "10.0.0.0/24 or 10.0.0.1/32"),
        ("extra-pools", "name: a\ncidr: 10.1.0.0/16\nnode-selector: !has(gpu)", "line 3", "in quotes"),
        ("extra-pools", "name: a\ncidr: 10.1.0.0/16\nnode-selector: ! has(gpu)", "line 3", "in quotes"),
        ("extra-pools", "{name: a, cidr: 192.168.1.0/24}", "overlaps 192.168.0.0/16", "choose another"),
        ("release", "v3.29", "'v3.29'", "its series ends at v3.29.7"),
    ];
    for (name, text, place, fix) in cases {
        let refusal = refusal(name, text);
        assert!(
            refusal.contains(place) && refusal.contains(fix),
            "{text}: {refusal}"
        );
    }
}

#[test]
fn what_may_be_a_password_is_not_repeated() {
    let peers = [
        "password: hunter2",
        "password:hunter2",
        "password=hunter2",
        "password-key: 'hunter2!'",
        "password-key: abc,hunter2",
        "password: *hunter2",
        "password: !hunter2!x y",
        "md5 hunter2",
    ];
    let peers = peers.map(|rest| format!("[{{address: 10.0.0.1, as-number: 1, {rest}}}]"));
    let others = [
        (
            "global-bgp-peers",
            "{address: 10.0.0.1 password hunter2, as-number: 1}",
        ),
        (
            "global-bgp-peers",
            "{address: 'hunter2:x@10.0.0.1', as-number: 1}",
        ),
        ("bgp-password-secret", "hunter2"),
        (
            "image-registry",
            "https://me:hunter2@shared.example:443/cdk",
        ),
        ("calico-node-image", "me:hunter2@shared.example:443/node:v1"),
    ];
    for (name, text) in peers
        .iter()
        .map(|text| ("global-bgp-peers", text.as_str()))
        .chain(others)
    {
        let refusal = refusal(name, text);
        assert!(!refusal.contains("hunter2"), "{text}: {refusal}");
    }
    assert!(
        !config::proposal("bgp-password-secret=my hunter2")
            .unwrap_err()
            .contains("hunter2")
    );
}

#[test]
fn text_beyond_a_limit_is_refused() {
    let huge = " ".repeat(LIMIT + 1);
    for name in crate::names() {
        assert!(refusal(&name, &huge).contains("keep it within 524288"));
    }
    assert!(config::proposal(&huge).is_err());

    let full = &huge[1..];
    assert!(parse(&[("ipip", full)]).is_ok());
    assert!(
        parse(&[("ipip", full), ("vxlan", full)])
            .unwrap_err()
            .text
            .contains("together")
    );

    let nested = "[".repeat(17) + &"]".repeat(17);
    assert!(refusal("extra-pools", &nested).contains("nested more than 16"));
    assert!(
        refusal("bgp-service-external-ips", &"10.0.0.1 ".repeat(1001)).contains("more than 1000")
    );
    let peer = "- {address: 10.0.0.1, as-number: 1}\n";
    assert!(refusal("global-bgp-peers", &peer.repeat(1001)).contains("more than 1000"));

    let aliases: String = (1..100).map(|unit| format!("{unit}: *a\n")).collect();
    let repeated = format!("0: &a\n{}{aliases}", peer.repeat(500));
    assert!(refusal("unit-bgp-peers", &repeated).contains("aliases repeat"));
}

/// Work that grew with the square of these texts would take minutes.
#[test]
fn the_longest_texts_are_read_in_time() {
    let filled = |item: &dyn Fn(usize) -> String| {
        let mut size = 0;
        let fits = |item: &String| {
            size += item.len();
            size < LIMIT - 20
        };
        (0..).map(item).take_while(fits).collect::<String>()
    };
    let router = "{address: 10.0.0.1, as-number: 65000}";
    let texts = [
        (
            "unit-bgp-peers",
            filled(&|n| format!("{n}: [{router}, {router}]\n")),
            true,
        ),
        (
            "subnet-as-numbers",
            filled(&|n| format!("10.{}.{}.1/24: 1\n", n / 256, n % 256)),
            true,
        ),
        (
            "unit-as-numbers",
            filled(&|n| format!("<<: {{{n}: 1}}\n")),
            true,
        ),
        (
            "unit-as-numbers",
            filled(&|n| format!("{n}: &a{n} 1\n")),
            false,
        ),
        (
            "felix-settings",
            filled(&|_| "mtuIfacePattern: a\n".into()),
            false,
        ),
        (
            "extra-pools",
            filled(&|n| format!("- {{name: p{n}, cidr: 10.{}.{}.0/24}}\n", n / 256, n % 256)),
            false,
        ),
        ("global-bgp-peers", filled(&|_| "[".into()), false),
        ("cidr", filled(&|_| "/ ".into()), false),
    ];
    for (name, text, is_valid) in texts {
        let start = Instant::now();
        let result = parse(&[(name, &text)]).map(|parsed| parsed.warnings.len());
        assert!(
            start.elapsed() < Duration::from_secs(20),
            "{name}: {:?}",
            start.elapsed()
        );
        assert_eq!(result.is_ok(), is_valid, "{name}: {result:?}");
        assert!(
            result.unwrap_or_default() <= 3,
            "{name} has too many warnings"
        );
    }
}

/// Whatever is accepted keeps to Calico's rules, and a refusal fits in a status.
fn survives(name: &str, text: &str) {
    let _ = config::proposal(text);
    match parse(&[
        ("bgp-password-secret", "cs9tq0nmp25c77uq0mbg"),
        (name, text),
    ]) {
        Ok(parsed) => drop(render::everything(&parsed.config)),
        Err(problem) => {
            assert_eq!(problem.option, name);
            let mut faults = problem.text.split(". Also ");
            assert!(faults.all(|fault| fault.chars().count() < 300), "{problem}");
            assert!(!problem.text.contains(char::is_control), "{problem:?}");
        }
    }
}

fn fragment() -> impl Strategy<Value = String> {
    #[rustfmt::skip]
    let syntax = vec![
        "", "[", "]", "{", "}", ",", ":", ": ", "- ", "? ", "\n", " ", "'", "\"", "\\", "#", "&a ", "*a", "<<: ",
        "!", "!!", "|", ">", "%", "---", "@", "/", ".", "::", "0", "-", "0x", "é", "\0", "99999999999999999999",
    ];
    prop_oneof![4 => select(syntax).prop_map(String::from), 1 => any::<char>().prop_map(String::from)]
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn no_bytes_panic_the_parser(bytes in vec(any::<u8>(), 0..64), syntax in vec(fragment(), 0..16)) {
        for name in crate::names() {
            survives(&name, &String::from_utf8_lossy(&bytes));
            survives(&name, &syntax.concat());
        }
    }

    #[test]
    fn no_slip_in_valid_text_panics_the_parser(
        options in options(),
        mut typist in typist(),
        slips in vec((any::<Index>(), 0..3_usize, fragment()), 1..4),
    ) {
        for (name, meant) in options {
            let mut text = Vec::from_iter(typist.option(&meant).chars());
            for (place, removed, inserted) in &slips {
                let start = place.index(text.len() + 1);
                text.splice(start..text.len().min(start + removed), inserted.chars());
            }
            survives(&name, &String::from_iter(text));
        }
    }
}
