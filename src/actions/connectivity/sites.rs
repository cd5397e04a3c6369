//! Which nodes get probe pods, and from which image.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ipnet::IpNet;
use serde::Deserialize;

use crate::cluster::records::Report;
use crate::paths::UnitFiles;

/// A node that has a unit, and so the program that the pods run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub node: String,
    pub program: PathBuf,
    subnet: Option<IpNet>,
}

impl Site {
    pub fn of(report: &Report) -> Option<Self> {
        Some(Self {
            node: report.kubernetes_node.clone()?,
            program: UnitFiles::of(&report.unit).program(),
            subnet: report.addresses.first().map(IpNet::trunc),
        })
    }
}

/// At most `size` of them: `own` first, then one of each subnet in turn, since it is mostly between
/// subnets that paths break.
pub fn sample(mut sites: Vec<Site>, own: Option<&str>, size: usize) -> Vec<Site> {
    let is_other = |site: &Site| Some(site.node.as_str()) != own;
    sites.sort_by_key(|site| (is_other(site), site.node.clone()));
    let mut seen = BTreeMap::<_, usize>::new();
    let mut turns = Vec::from_iter(sites.into_iter().map(|site| {
        let turn = seen.entry(site.subnet).or_default();
        *turn += 1;
        (*turn, site)
    }));
    turns.sort_by_key(|(turn, _)| *turn);
    let mut sample = Vec::from_iter(turns.into_iter().take(size).map(|(_, site)| site));
    sample.sort_by(|a, b| a.node.cmp(&b.node));
    sample
}

/// The images that a node's kubelet lists: by default, its 50 largest.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeImages {
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    images: Vec<Image>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Image {
    names: Option<Vec<String>>,
}

impl NodeImages {
    /// Nothing of the image runs, so any that needs no pull will do. An agent that is a service has
    /// its image out of the kubelet's sight, but every node that runs pods has a pause image.
    pub fn choose(&self, agents: &str) -> String {
        let listed = self
            .status
            .images
            .iter()
            .flat_map(|image| &image.names)
            .flatten();
        let tagged = listed.filter(|name| !name.contains('@'));
        let best = tagged.min_by_key(|name| (*name != agents, !name.contains("/pause"), *name));
        best.map_or(agents, String::as_str).into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_sample_has_this_node_and_reaches_into_every_subnet() {
        let site = |(node, subnet): (&str, u8)| Site {
            node: node.into(),
            program: PathBuf::new(),
            subnet: format!("10.0.{subnet}.0/24").parse().ok(),
        };
        let sites = [("a", 0), ("b", 0), ("c", 0), ("d", 1), ("e", 1), ("f", 2)].map(site);
        let names = |size| {
            String::from_iter(
                sample(sites.to_vec(), Some("c"), size)
                    .into_iter()
                    .map(|site| site.node),
            )
        };
        assert_eq!([2, 3, 4, 9].map(names), ["cd", "cdf", "acdf", "abcdef"]);
    }

    #[test]
    fn the_image_is_one_that_the_node_has() {
        let chosen = |names: &[&str]| {
            let images = Vec::from_iter(names.iter().map(|name| json!({"names": [name]})));
            let node = NodeImages::deserialize(json!({"status": {"images": images}}));
            node.unwrap().choose("r/node:3")
        };
        assert_eq!(chosen(&["r/app:1", "r/pause:3", "r/node:3"]), "r/node:3");
        assert_eq!(
            chosen(&["r/app:1", "r/pause@sha256:0", "r/pause:3"]),
            "r/pause:3"
        );
        assert_eq!(chosen(&["r/app:1"]), "r/app:1");
        assert_eq!(chosen(&[]), "r/node:3");
    }
}
