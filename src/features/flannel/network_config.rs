//! The one key that tells every flanneld its network.

use ipnet::Ipv4Net;
use serde_json::{Map, Value, json};

pub const NETWORK_KEY: &str = "/coreos.com/network/config";

#[derive(Clone, Debug, PartialEq)]
pub struct NetworkConfig {
    pub range: Ipv4Net,
    /// With whatever an operator has added.
    fields: Map<String, Value>,
}

impl NetworkConfig {
    pub fn new(range: Ipv4Net) -> Self {
        let fields = Map::from_iter([("Backend".into(), json!({"Type": "vxlan"}))]);
        Self { range, fields }.moved_to(range)
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let fields: Map<String, Value> = serde_json::from_slice(text).ok()?;
        let range: Ipv4Net = fields.get("Network")?.as_str()?.parse().ok()?;
        // flanneld drops host bits without a word, and the earlier charm let them through.
        let range = range.trunc();
        Some(Self { range, fields })
    }

    pub fn moved_to(mut self, range: Ipv4Net) -> Self {
        // flanneld will not start with bounds that lie outside the range.
        for bound in ["SubnetMin", "SubnetMax"] {
            let address = self.fields.get(bound).and_then(Value::as_str);
            let address = address.and_then(|text| text.parse::<std::net::Ipv4Addr>().ok());
            if address.is_some_and(|address| !range.contains(&address)) {
                self.fields.remove(bound);
            }
        }
        self.fields.insert("Network".into(), json!(range));
        Self { range, ..self }
    }

    /// Whether flanneld would let a node keep this subnet.
    pub fn admits(&self, subnet: Ipv4Net) -> bool {
        let by_default = (self.range.prefix_len() + 2).max(24);
        let length = self.fields.get("SubnetLen").and_then(Value::as_u64);
        let length = length
            .filter(|length| *length > 0)
            .unwrap_or(by_default.into());
        // The first subnet is never leased.
        self.range.contains(&subnet)
            && u64::from(subnet.prefix_len()) == length
            && subnet.network() != self.range.network()
    }

    /// The UDP port of its VXLAN.
    pub fn port(&self) -> u64 {
        let set = self
            .fields
            .get("Backend")
            .and_then(|backend| backend["Port"].as_u64());
        set.filter(|port| *port != 0).unwrap_or(8472)
    }

    pub fn encode(&self) -> Vec<u8> {
        json!(self.fields).to_string().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(text: &str) -> Ipv4Net {
        text.parse().unwrap()
    }

    #[test]
    fn a_move_keeps_what_an_operator_added_unless_it_no_longer_fits() {
        let live = br#"{"Network":"10.1.0.9/16","SubnetMin":"10.1.8.0","Backend":{"Type":"vxlan","Port":4789}}"#;
        let live = NetworkConfig::parse(live).unwrap();
        assert_eq!(live.range, range("10.1.0.0/16"));
        let moved: Value =
            serde_json::from_slice(&live.moved_to(range("10.5.0.0/16")).encode()).unwrap();
        assert_eq!(
            moved,
            json!({"Network": "10.5.0.0/16", "Backend": {"Type": "vxlan", "Port": 4789}})
        );
    }

    #[test]
    fn a_subnet_fits_by_flannels_rules() {
        let admits = |network, subnet| NetworkConfig::new(range(network)).admits(range(subnet));
        assert!(admits("10.0.0.0/15", "10.1.7.0/24"));
        assert!(admits("10.1.7.0/24", "10.1.7.64/26"));
        assert!(!admits("10.5.0.0/16", "10.1.7.0/24"));
        assert!(!admits("10.1.6.0/23", "10.1.7.0/24"));
        assert!(!admits("10.1.4.0/22", "10.1.4.0/24"));
    }
}
