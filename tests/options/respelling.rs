//! One meaning, written twice in ways that chance picks, gives the same resources.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRng;

use crate::declared::declared;
use crate::{parse, render, seeded};

/// What an option says, apart from how.
#[derive(Clone, Debug)]
pub enum Meant {
    Exactly(&'static str),
    /// Any of these.
    Either(&'static [&'static str]),
    /// In any case, and with any joiner for the hyphen.
    Word(&'static str),
    Number(u32),
    AsNumber(u32),
    Unit(u32),
    Address(IpAddr),
    Range(IpNet),
    /// A plain list, and whether its order matters.
    Ranges(Vec<IpNet>, bool),
    List(Vec<Meant>),
    Map(Vec<(Meant, Meant)>),
}

use Meant::*;

const ON: Meant = Either(&["true", "True", "YES", "on"]);
const OFF: Meant = Either(&["false", "FALSE", "no", "Off"]);

fn record(fields: impl IntoIterator<Item = (&'static str, Meant)>) -> Meant {
    Map(fields
        .into_iter()
        .map(|(key, value)| (Word(key), value))
        .collect())
}

fn range(text: String) -> IpNet {
    text.parse().unwrap()
}

fn as_number() -> impl Strategy<Value = Meant> {
    prop_oneof![1..=65535_u32, 1..=u32::MAX].prop_map(AsNumber)
}

fn peers() -> impl Strategy<Value = Meant> {
    let address = prop_oneof![
        any::<u8>().prop_map(|host| IpAddr::from([10, 0, 7, host])),
        any::<u16>().prop_map(|host| IpAddr::from([0xfd00, 0, 0, 0xa, 0, 0, 0, host])),
    ];
    let peer = |(address, (as_number, has_key)): (IpAddr, (Meant, bool))| {
        let key = has_key.then_some(("password-key", Either(&["rack-a", "Rack-A"])));
        record(
            [("address", Address(address)), ("as-number", as_number)]
                .into_iter()
                .chain(key),
        )
    };
    btree_map(address, (as_number(), any::<bool>()), 0..3)
        .prop_map(move |peers| List(peers.into_iter().map(peer).collect()))
}

fn keyed(
    key: fn(u32) -> Meant,
    value: impl Strategy<Value = Meant>,
) -> impl Strategy<Value = Meant> {
    btree_map(0..4_u32, value, 0..4)
        .prop_map(move |map| Map(map.into_iter().map(|(n, value)| (key(n), value)).collect()))
}

fn subnet(number: u32) -> Meant {
    Range(range(match number {
        3 => "fd00:3::/64".into(),
        _ => format!("10.0.{number}.0/24"),
    }))
}

fn extra_pools() -> impl Strategy<Value = Meant> {
    const SELECTOR: Meant = Either(&[
        "zone in {'a', 'b'} && !has(gpu)",
        r#"zone in{"b","a"}&&!has( gpu )"#,
        "(zone in {'a', 'b', 'a'}) && (! has(gpu))",
    ]);
    const NAMES: [Meant; 2] = [Either(&["edge", "Edge"]), Either(&["gpu-1", "GPU-1"])];
    let pool = |(index, (block_size, nat)): (usize, (u32, bool))| {
        record([
            ("name", NAMES[index].clone()),
            ("cidr", Range(range(format!("100.6{index}.0.0/16")))),
            ("block-size", Number(block_size)),
            ("node-selector", SELECTOR),
            ("nat-outgoing", if nat { ON } else { OFF }),
        ])
    };
    vec((20..=32_u32, any::<bool>()), 0..=2)
        .prop_map(move |pools| List(pools.into_iter().enumerate().map(pool).collect()))
}

fn felix_settings() -> impl Strategy<Value = Meant> {
    let settings = vec![
        (Word("log-severity-screen"), Word("warning")),
        (Either(&["wireguardEnabled", "FELIX_WIREGUARDENABLED"]), ON),
        (Word("iptables-mark-mask"), Number(0xffff_0000)),
        (
            Word("route-refresh-interval"),
            Either(&["90s", "1m30s", "1.5m", "90 seconds", "90000MS"]),
        ),
        (Word("nat-outgoing-address"), Address([10, 0, 0, 7].into())),
        (
            Word("external-nodes-list"),
            List(vec![subnet(1), subnet(2)]),
        ),
        (Word("mtu-iface-pattern"), Exactly("^(en[a-z]|eth).*")),
    ];
    proptest::sample::subsequence(settings, 0..=7).prop_map(Map)
}

/// Valid values for every option. Only one of type string needs a row here.
pub fn options() -> impl Strategy<Value = BTreeMap<String, Meant>> {
    let mode = || select(vec![Word("always"), Word("cross-subnet"), Word("never")]);
    let cidr = (16..32_u8, 0..3).prop_map(|(second, form)| {
        let (v4, v6) = (
            range(format!("172.{second}.0.0/16")),
            range("fd00:c00b::/112".into()),
        );
        Ranges(
            [vec![v4], vec![v4, v6], vec![v6, v4]][form as usize].clone(),
            true,
        )
    });
    let advertised = || {
        vec(
            any::<u8>().prop_map(|third| range(format!("10.152.{third}.0/24"))),
            0..4,
        )
        .prop_map(|ranges| Ranges(ranges, false))
    };
    let cluster_id = any::<[u8; 4]>().prop_map(|id| Address(id.into()));
    let either = |spellings| Just(Either(spellings)).boxed();
    let options = [
        ("cidr", cidr.boxed()),
        ("extra-pools", extra_pools().boxed()),
        ("ipip", mode().boxed()),
        ("vxlan", mode().boxed()),
        ("veth-mtu", (1400..9000_u32).prop_map(Number).boxed()),
        (
            "pause-after-unit-refresh",
            proptest::sample::select(&["none", "first", "all"][..])
                .prop_map(Word)
                .boxed(),
        ),
        (
            "refresh-batch-size",
            (1..=1000_u32).prop_map(Number).boxed(),
        ),
        (
            "datastore",
            select(vec![Word("etcd"), Word("kubernetes")]).boxed(),
        ),
        ("refresh-batch-percent", either(&["25%", "25 %", "25"])),
        (
            "refresh-first-nodes",
            either(&[
                "n-3 calico/1 k.io/a=B",
                "N-3, Calico/1*, k.io/a = B",
                "- n-3\n- calico/1\n- k.io/a=B",
            ]),
        ),
        (
            "pod-settings",
            either(&[
                "{calico-node: {resources: {limits: {memory: 1Gi}}, env: {A: '1'}}, calico-typha: {tolerations: [{key: a}]}}",
                "Calico_Node:\n  env: [{name: A, value: 1}]\n  resources: {Limits: {memory: 1024 MiB}}\ntypha:\n  tolerations: {key: a, operator: equal}",
            ]),
        ),
        (
            "image-registry-secret",
            either(&["secret:cs9tq0nmp25c77uq0mb0", "CS9TQ0NMP25C77UQ0MB0"]),
        ),
        (
            "image-digests",
            either(&[
                "calico/cni:v3.28.1@sha256:abababababababababababababababababababababababababababababababab",
                "quay.io/calico/cni:3.28.1: SHA256:ABABABABABABABABABABABABABABABABABABABABABABABABABABABABABABABAB",
            ]),
        ),
        (
            "bgp-filters",
            either(&[
                "{rack: {import: [{action: reject, cidr: 10.9.0.0/16, match: NotIn}]}}",
                "Rack:\n  import:\n    Match: not-in\n    action: REJECT\n    cidr: 10.9.0.0/255.255.0.0",
            ]),
        ),
        (
            "bgp-communities",
            either(&[
                "{10.9.0.0/16: [65000:1, no-export]}",
                "10.9.0.0/16: 65535:65281 65000:1",
            ]),
        ),
        ("disable-bgp-export", Just(OFF).boxed()),
        ("typha", either(&["on", "ON", "true", "yes"])),
        (
            "calico-typha-image",
            either(&["r.example/typha:v3", "R.example/typha:v3"]),
        ),
        ("grace-period", either(&["5m", "5 Min", "300s"])),
        ("global-as-number", as_number().boxed()),
        ("subnet-as-numbers", keyed(subnet, as_number()).boxed()),
        ("unit-as-numbers", keyed(Unit, as_number()).boxed()),
        ("global-bgp-peers", peers().boxed()),
        ("subnet-bgp-peers", keyed(subnet, peers()).boxed()),
        ("unit-bgp-peers", keyed(Unit, peers()).boxed()),
        (
            "bgp-password-secret",
            either(&["secret:cs9tq0nmp25c77uq0mbg", "CS9TQ0NMP25C77UQ0MBG"]),
        ),
        (
            "route-reflector-cluster-ids",
            keyed(Unit, cluster_id).boxed(),
        ),
        (
            "route-reflector-label",
            either(&["k8s.io/rr=a", "k8s.io/rr = a", "k8s.io/rr: a"]),
        ),
        ("bgp-service-cluster-ips", advertised().boxed()),
        ("bgp-service-external-ips", advertised().boxed()),
        ("bgp-service-loadbalancer-ips", advertised().boxed()),
        ("felix-settings", felix_settings().boxed()),
        ("release", either(&["v3.28.1", "3.28.1", "V3.28.1"])),
        (
            "image-registry",
            either(&["r.example/cdk", "https://R.Example/cdk/"]),
        ),
        (
            "calico-node-image",
            either(&["r.example/node:v3", "R.example/node:v3"]),
        ),
        (
            "calico-policy-image",
            either(&["r.example/kc:v3", "docker://r.example/kc:v3"]),
        ),
    ];
    let mut options = BTreeMap::from_iter(options.map(|(name, values)| (name.to_owned(), values)));
    for (name, declared) in declared() {
        let values = match (declared.r#type.as_str(), declared.default.as_u64()) {
            ("boolean", _) => select(vec![ON, OFF]).boxed(),
            ("int", Some(default)) => Just(Number(default.try_into().unwrap())).boxed(),
            _ => continue,
        };
        options.entry(name).or_insert(values);
    }
    let (names, strategies): (Vec<_>, Vec<_>) = options.into_iter().unzip();
    (strategies, select(vec!["ipip", "vxlan"])).prop_map(move |(values, tunnel_off)| {
        let mut options = BTreeMap::from_iter(names.iter().cloned().zip(values));
        options.insert(tunnel_off.into(), Word("never"));
        options
    })
}

/// Writes what is meant, choosing among its spellings at every turn.
#[derive(Debug)]
pub struct Typist(TestRng);

pub fn typist() -> impl Strategy<Value = Typist> {
    Just(()).prop_perturb(|(), rng| Typist(rng))
}

impl Typist {
    fn below(&mut self, limit: usize) -> usize {
        self.0.next_u32() as usize % limit
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    fn shuffled<T: Clone>(&mut self, items: &[T]) -> Vec<T> {
        let mut items = items.to_vec();
        items.sort_by_cached_key(|_| self.0.next_u32());
        items
    }

    fn any_case(&mut self, text: &str) -> String {
        text.chars()
            .map(|c| self.pick(&[c, c.to_ascii_uppercase()]))
            .collect()
    }

    fn address(&mut self, address: IpAddr) -> String {
        match address {
            IpAddr::V4(address) => {
                let padded =
                    |octet: u8| format!("{octet:0width$}", width = if octet < 10 { 3 } else { 0 });
                self.pick(&[address.to_string(), address.octets().map(padded).join(".")])
            }
            IpAddr::V6(address) => {
                let full = Ipv6Addr::segments(&address).map(|part| format!("{part:04x}"));
                let text = self.pick(&[address.to_string(), full.join(":")]);
                self.any_case(&text)
            }
        }
    }

    fn single(&mut self, meant: &Meant) -> String {
        match *meant {
            Exactly(text) => text.into(),
            Either(choices) => self.pick(choices).into(),
            Word(word) => self
                .any_case(word)
                .replace('-', self.pick(&["-", "_", "", "\u{2011}"])),
            Number(n) => self.pick(&[format!("{n}"), format!("+{n}"), format!("{n:#X}")]),
            AsNumber(n) if n & 0xffff != 0 && self.below(3) == 0 => {
                format!("{}.{}", n >> 16, n & 0xffff)
            }
            AsNumber(n) => format!("{}{n}", self.pick(&["", "AS", "as "])),
            Unit(n) => format!("{}{n}", self.pick(&["", "0", "calico/", "Calico/"])),
            Address(address) => self.address(address),
            Range(range) => {
                let length =
                    self.pick(&[range.prefix_len().to_string(), range.netmask().to_string()]);
                format!("{}/{length}", self.address(range.addr()))
            }
            Ranges(ref ranges, is_ordered) => {
                let ranges = if is_ordered {
                    ranges.clone()
                } else {
                    self.shuffled(ranges)
                };
                let items =
                    Vec::from_iter(ranges.into_iter().map(|range| self.flow(&Range(range))));
                let plain = items.join(self.pick(&[",", ", ", " ", ";", "\n", "\t"]));
                let block = items.iter().map(|item| format!("- {item}\n")).collect();
                self.pick(&[plain, block, format!("[{}]", items.join(", "))])
            }
            List(_) | Map(_) => unreachable!("{meant:?} is not a single value"),
        }
    }

    /// With every value in double quotes, this is JSON.
    fn flow(&mut self, meant: &Meant) -> String {
        let comma = self.pick(&[",", ", ", " , "]);
        match meant {
            List(items) => {
                let items = self
                    .shuffled(items)
                    .into_iter()
                    .map(|item| self.flow(&item));
                format!("[{}]", Vec::from_iter(items).join(comma))
            }
            Map(entries) => {
                let entries = self.shuffled(entries).into_iter();
                let pairs = entries
                    .map(|(key, value)| format!("{}: {}", self.flow(&key), self.flow(&value)));
                format!("{{{}}}", Vec::from_iter(pairs).join(comma))
            }
            _ => {
                let text = self.single(meant);
                let double = serde_json::to_string(&text).unwrap();
                let single = format!("'{}'", text.replace('\'', "''"));
                let needs_quotes = text.contains(['{', '[']) || text.ends_with(':');
                self.pick(&[
                    double.clone(),
                    single,
                    if needs_quotes { double } else { text },
                ])
            }
        }
    }

    fn block(&mut self, meant: &Meant, indent: &str) -> String {
        let lines: Vec<(String, Meant)> = match meant {
            List(items) => self
                .shuffled(items)
                .into_iter()
                .map(|item| ("-".into(), item))
                .collect(),
            Map(entries) => {
                let entries = self.shuffled(entries).into_iter();
                entries
                    .map(|(key, value)| (self.flow(&key) + ":", value))
                    .collect()
            }
            _ => Vec::new(),
        };
        if lines.is_empty() || self.below(3) == 0 {
            return format!(" {}", self.flow(meant));
        }
        let deeper = format!(
            "{indent}{}",
            self.pick(&[" ", "  ", "    ", "\t", "\u{a0}\u{a0}"])
        );
        let line = |(head, value): &(String, Meant)| {
            let gap = self.pick(&["", "", "\n", " # a remark"]);
            format!("{gap}\n{indent}{head}{}", self.block(value, &deeper))
        };
        lines.iter().map(line).collect()
    }

    pub fn option(&mut self, meant: &Meant) -> String {
        let indent = self.pick(&["", "  "]);
        let mut text = match meant {
            List(_) | Map(_) => self.block(meant, indent),
            _ => self.single(meant),
        };
        if !text.contains(['"', '\'']) {
            let (open, close) =
                self.pick(&[("", ""), ("", ""), ("'", "'"), ("\"", "\""), ("“", "”")]);
            text = format!("{open}{text}{close}");
        }
        let (before, after) = (
            self.pick(&["", "\n", "\u{feff}"]),
            self.pick(&["", " ", "\n\n"]),
        );
        format!("{before}{text}{after}").replace('\n', self.pick(&["\n", "\r\n", "\r"]))
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn equal_meanings_give_equal_resources(options in options(), mut typist in typist()) {
        prop_assert!(options.keys().eq(crate::names().iter()));
        let [first, second] = [(); 2].map(|()| {
            let texts = Vec::from_iter(options.values().map(|meant| typist.option(meant)));
            let typed = Vec::from_iter(options.keys().map(String::as_str).zip(texts.iter().map(String::as_str)));
            parse(&typed).unwrap_or_else(|problem| panic!("{problem}\n{typed:#?}")).config
        });
        prop_assert_eq!(&first, &second);
        prop_assert_eq!(render::everything(&first), render::everything(&second));
    }
}
