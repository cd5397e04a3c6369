//! A BGP filter: as the option gives it, as a BGPFilter resource, and what it makes of a route.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::{IpAdd, IpNet, IpSub, Ipv4Net, Ipv6Net};
use serde::Serialize;
use serde_json::{Value, json};

use crate::calico::capability::Capability;
use crate::calico::{Pool, Resource, is_name};
use crate::config::MAX_ITEMS;
use crate::config::text::{self, quote};
use crate::config::yaml::{self, Node};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Filter {
    pub export: Vec<Rule>,
    pub import: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Rule {
    pub accepts: bool,
    pub cidr: IpNet,
    /// As Calico spells it.
    operator: &'static str,
    /// The least and the most.
    lengths: [Option<u8>; 2],
    /// Only routes that came by BGP.
    is_for_learnt: bool,
    interface: Option<String>,
}

pub fn read(text: &str) -> Result<BTreeMap<String, Filter>, String> {
    let mut filters = BTreeMap::new();
    for (key, value) in yaml::parse(text)?.entries()? {
        let [export, import] = value.record(["export", "import"])?;
        let filter = Filter {
            export: rules(export)?,
            import: rules(import)?,
        };
        if filter.export.is_empty() && filter.import.is_empty() {
            return Err(key.fault("this filter has no rule; give it export or import"));
        }
        if filters.insert(key.read(name)?, filter).is_some() {
            return Err(key.fault("this filter is given twice; keep one"));
        }
    }
    Ok(filters)
}

pub fn name(text: &str) -> Result<String, String> {
    let name = Some(text.to_lowercase())
        .filter(|name| is_name(name) && !name.contains('.') && name.len() <= 63);
    name.ok_or_else(|| {
        quote(text) + " is not a filter's name; use up to 63 letters, digits and hyphens"
    })
}

fn rules(list: Option<&Node>) -> Result<Vec<Rule>, String> {
    let entries = list.map_or(&[][..], Node::items);
    if let Some(entry) = entries.get(MAX_ITEMS) {
        return Err(entry.fault(format!("there are more than {MAX_ITEMS} rules; use fewer")));
    }
    Ok(entries
        .iter()
        .map(rule)
        .collect::<Result<Vec<_>, _>>()?
        .concat())
}

/// One with no range is a rule for each family.
fn rule(entry: &Node) -> Result<Vec<Rule>, String> {
    let [action, cidr, operator, least, most, source, interface] = entry.record([
        "action",
        "cidr",
        "match",
        "min-length",
        "max-length",
        "source",
        "interface",
    ])?;
    let one_of = |node: Option<&Node>, choices| {
        node.map(|node| node.read(|text| text::choice(text, choices)))
            .transpose()
    };
    let action = one_of(action, &["Accept", "Reject"])?;
    let action =
        action.ok_or_else(|| entry.fault("this rule has no action; add accept or reject"))?;
    let cidr = cidr
        .map(|node| node.read(text::range_or_address))
        .transpose()?;
    let operator = one_of(operator, &["In", "NotIn", "Equal", "NotEqual"])?;
    let length = |node: Option<&Node>| match (node, cidr) {
        (None, _) => Ok(None),
        (Some(node), Some(cidr)) if operator.is_none_or(|operator| operator.ends_with("In")) => {
            node.read(|text| {
                text::number(
                    text.trim_start_matches('/'),
                    cidr.prefix_len()..=cidr.max_prefix_len(),
                )
            })
            .map(Some)
        }
        (Some(node), _) => {
            Err(node.fault("a length needs a cidr, and match in or not-in; mend the rule"))
        }
    };
    let lengths = [length(least)?, length(most)?];
    if cidr.is_none() && operator.is_some() {
        return Err(entry.fault("this rule has a match and no cidr; add one"));
    } else if matches!(lengths, [Some(least), Some(most)] if least > most) {
        return Err(entry.fault("min-length is above max-length; swap them"));
    }
    let is_for_learnt = one_of(source, &["RemotePeers"])?.is_some();
    let interface = interface
        .map(|node| node.read(interface_pattern))
        .transpose()?;
    let ranges = cidr.map_or(
        vec![Ipv4Net::default().into(), Ipv6Net::default().into()],
        |cidr| vec![cidr],
    );
    let for_range = |cidr| Rule {
        accepts: action == "Accept",
        cidr,
        operator: operator.unwrap_or("In"),
        lengths,
        is_for_learnt,
        interface: interface.clone(),
    };
    Ok(ranges.into_iter().map(for_range).collect())
}

/// Calico pastes it between quotes in BIRD's configuration.
fn interface_pattern(text: &str) -> Result<String, String> {
    let is_plain = text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_.-*".contains(c));
    match is_plain && (1..=15).contains(&text.len()) {
        true => Ok(text.into()),
        false => Err(quote(text) + " is not an interface; write one like eth0 or *.calico"),
    }
}

impl Rule {
    fn to_json(&self) -> Value {
        let action = if self.accepts { "Accept" } else { "Reject" };
        let mut rule = json!({"action": action, "cidr": self.cidr, "matchOperator": self.operator});
        for (bound, length) in ["min", "max"].into_iter().zip(self.lengths) {
            if let Some(length) = length {
                rule["prefixLength"][bound] = length.into();
            }
        }
        if self.is_for_learnt {
            rule["source"] = "RemotePeers".into();
        }
        if let Some(interface) = &self.interface {
            rule["interface"] = json!(interface);
        }
        rule
    }

    /// Whether, as an export rule, it accepts routes of the host that lie in none of these ranges.
    pub fn accepts_beyond(&self, ranges: &[IpNet]) -> bool {
        let is_confined = !self.operator.starts_with("Not")
            && ranges.iter().any(|range| range.contains(&self.cidr));
        self.accepts && !is_confined && !self.is_for_learnt && self.interface.is_none()
    }

    /// For a route to a whole block, which has no interface.
    fn applies_to(&self, route: IpNet, is_learnt: bool) -> bool {
        let [least, most] = self.lengths;
        let has_length =
            (least.unwrap_or(0)..=most.unwrap_or(u8::MAX)).contains(&route.prefix_len());
        let matches = match self.operator.ends_with("In") {
            true => self.cidr.contains(&route) && has_length,
            false => self.cidr == route,
        };
        self.cidr.addr().is_ipv4() == route.addr().is_ipv4()
            && matches != self.operator.starts_with("Not")
            && (is_learnt || !self.is_for_learnt)
            && self.interface.is_none()
    }
}

/// Whether a route of Calico's gets past these rules. The first that applies decides.
pub fn passes<'a>(
    rules: impl IntoIterator<Item = &'a Rule>,
    route: IpNet,
    is_learnt: bool,
) -> bool {
    let mut rules = rules.into_iter();
    rules
        .find(|rule| rule.applies_to(route, is_learnt))
        .is_none_or(|rule| rule.accepts)
}

/// Blocks that stand for all of a pool's, since a verdict changes only at the edge of a rule's range.
pub fn sample_blocks<'a>(rules: impl Iterator<Item = &'a Rule>, pool: &Pool) -> BTreeSet<IpNet> {
    let beside = |range: IpNet| -> [IpAddr; 2] {
        match range {
            IpNet::V4(it) => [
                it.network().saturating_sub(1),
                it.broadcast().saturating_add(1),
            ]
            .map(Into::into),
            IpNet::V6(it) => [
                it.network().saturating_sub(1),
                it.broadcast().saturating_add(1),
            ]
            .map(Into::into),
        }
    };
    let mut addresses = vec![pool.cidr.addr()];
    for Rule { cidr, .. } in rules {
        addresses.push(cidr.network());
        // A range that is smaller than a block has that block on both sides.
        let block = pool.block_of(cidr.network());
        addresses.extend(beside(
            block.filter(|block| block.contains(cidr)).unwrap_or(*cidr),
        ));
    }
    addresses
        .into_iter()
        .filter_map(|address| pool.block_of(address))
        .collect()
}

impl Filter {
    pub fn write_into(&self, resource: &mut Resource) {
        let lists = [("export", &self.export), ("import", &self.import)];
        resource.manage(lists.into_iter().flat_map(|(direction, rules)| {
            [("V4", true), ("V6", false)].map(|(family, is_ipv4)| {
                let rules = rules
                    .iter()
                    .filter(|rule| rule.cidr.addr().is_ipv4() == is_ipv4);
                let rules = Some(Vec::from_iter(rules.map(Rule::to_json)))
                    .filter(|rules| !rules.is_empty());
                (format!("{direction}{family}"), json!(rules))
            })
        }));
    }

    /// The latest that it needs.
    pub fn capability(&self) -> Capability {
        let mut rules = self.export.iter().chain(&self.import);
        if rules.clone().any(|rule| rule.lengths != [None; 2]) {
            Capability::FilterByLength
        } else if rules.any(|rule| rule.is_for_learnt || rule.interface.is_some()) {
            Capability::FilterBySource
        } else {
            Capability::BgpFilter
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_applies_decides() {
        for (rules, passed) in [
            ("{action: reject}", false),
            (
                "{action: accept, cidr: 10.1.0.0/16}, {action: reject}",
                true,
            ),
            ("{action: reject, cidr: 10.0.0.0/8, match: not-in}", true),
            ("{action: reject, cidr: 10.2.0.0/16, match: not-in}", false),
            ("{action: reject, cidr: 'fd00::/8', match: not-in}", true),
            ("{action: reject, cidr: 10.1.0.0/16, match: equal}", true),
            (
                "{action: reject, cidr: 10.1.0.0/16, match: not-equal}",
                false,
            ),
            ("{action: reject, cidr: 10.1.0.0/16, min-length: 27}", true),
            ("{action: reject, cidr: 10.1.0.0/16, max-length: 26}", false),
            ("{action: reject, source: remote-peers}", true),
            ("{action: reject, interface: '*.calico'}", true),
        ] {
            let filters = read(&format!("f: {{export: [{rules}]}}")).unwrap();
            let block = "10.1.2.0/26".parse().unwrap();
            assert_eq!(
                passes(&filters["f"].export, block, false),
                passed,
                "{rules}"
            );
        }
    }
}
