//! The network's configuration, and the subnets that it allows.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail, ensure};
use ipnet::Ipv4Net;
use serde::Deserialize;

#[derive(Debug)]
pub struct Network {
    pub range: Ipv4Net,
    pub backend: Backend,
    first: Ipv4Net,
    last: Ipv4Net,
}

#[derive(Debug, Deserialize)]
#[serde(default)]
pub struct Backend {
    #[serde(rename = "Type")]
    pub kind: String,
    #[serde(rename = "VNI")]
    pub vni: u32,
    /// 0 leaves it to the kernel.
    #[serde(rename = "Port")]
    pub port: u16,
    /// Of the outer packets.
    #[serde(rename = "MTU")]
    pub mtu: Option<u32>,
}

impl Default for Backend {
    fn default() -> Self {
        Self {
            kind: "udp".into(),
            vni: 1,
            port: 0,
            mtu: None,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Stored {
    network: Option<Ipv4Net>,
    subnet_len: u8,
    subnet_min: Option<Ipv4Addr>,
    subnet_max: Option<Ipv4Addr>,
    backend: Backend,
}

impl Network {
    pub fn parse(text: &str) -> Result<Self> {
        let stored: Stored = serde_json::from_str(text)?;
        let range = stored.network.as_ref().map(Ipv4Net::trunc);
        let range = range.context("please define a correct Network parameter")?;
        let quarter = range.prefix_len() + 2;
        let length = match stored.subnet_len {
            0 if quarter > 30 => {
                bail!("network is too small. Minimum useful network prefix is /28")
            }
            0 => quarter.max(24),
            31.. => bail!("SubnetLen must be less than /31"),
            given if given < quarter => {
                bail!("network must be able to accommodate at least four subnets")
            }
            given => given,
        };
        let bound = |name: &str, given: Option<Ipv4Addr>, default: Ipv4Addr| {
            let subnet = Ipv4Net::new(given.unwrap_or(default), length)?;
            ensure!(
                range.contains(&subnet),
                "{name} is not in the range of the Network"
            );
            ensure!(
                given.is_none_or(|given| given == subnet.network()),
                "{name} is not on a SubnetLen boundary"
            );
            Ok(subnet.trunc())
        };
        let second = range.subnets(length)?.nth(1).context("out of subnets")?;
        Ok(Self {
            first: bound("SubnetMin", stored.subnet_min, second.network())?,
            last: bound("SubnetMax", stored.subnet_max, range.broadcast())?,
            backend: stored.backend,
            range,
        })
    }

    pub fn allows(&self, subnet: Ipv4Net) -> bool {
        subnet.prefix_len() == self.first.prefix_len() && (self.first..=self.last).contains(&subnet)
    }

    pub fn subnets(&self) -> impl Iterator<Item = Ipv4Net> {
        let all = self.range.subnets(self.first.prefix_len());
        let all = all.into_iter().flatten();
        all.filter(|subnet| self.allows(*subnet))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_subnet_is_skipped_and_a_small_network_is_quartered() {
        for (fields, first, count) in [
            (r#""Network":"10.1.0.0/16""#, "10.1.1.0/24", 255),
            (r#""Network":"10.1.0.0/24""#, "10.1.0.64/26", 3),
            (
                r#""Network":"10.0.0.0/8","SubnetLen":16,"SubnetMin":"10.254.0.0""#,
                "10.254.0.0/16",
                2,
            ),
        ] {
            let network = Network::parse(&format!("{{{fields}}}")).unwrap();
            let subnets = Vec::from_iter(network.subnets());
            assert_eq!(
                (subnets[0].to_string(), subnets.len()),
                (first.into(), count)
            );
            assert_eq!(network.backend.kind, "udp");
        }
        assert!(Network::parse(r#"{"Network":"10.1.0.0/29"}"#).is_err());
        assert!(Network::parse("{}").is_err());
    }
}
