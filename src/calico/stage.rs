//! What the agents run: a release, its images and their form. And which release comes next.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Release;

use crate::flavor::Flavor;

/// How a release's agent runs on a machine that has a kubelet. Without one it is always a service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentForm {
    DaemonSet,
    Service,
}

impl AgentForm {
    /// Canal's agent is a service at every release: its principals allow no privileged pod.
    pub fn of(flavor: Flavor, release: Release) -> Self {
        match flavor {
            Flavor::Calico if release.has_daemon_set() => Self::DaemonSet,
            Flavor::Calico | Flavor::Canal => Self::Service,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Images {
    pub node: String,
    pub cni: String,
    pub controller: String,
}

/// A release with the images that it is run from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stage {
    pub release: Release,
    pub images: Images,
}

impl Stage {
    /// Empty where the agent is a service, whose image the kubelet does not hold.
    pub fn agent_pod_images(&self, flavor: Flavor) -> Vec<&str> {
        match AgentForm::of(flavor, self.release) {
            AgentForm::DaemonSet => vec![&self.images.node, &self.images.cni],
            AgentForm::Service => Vec::new(),
        }
    }

    pub fn pod_images(&self, flavor: Flavor) -> Vec<&str> {
        [self.agent_pod_images(flavor), vec![&self.images.controller]].concat()
    }

    /// The agent's comes first, and may come twice.
    pub fn images_in_use(&self, flavor: Flavor) -> Vec<&str> {
        [vec![self.images.node.as_str()], self.pod_images(flavor)].concat()
    }
}

/// The one release that Calico 2's data is known to migrate to.
pub const AFTER_MIGRATION: Release = Release::v3(10, 1);

/// The last that upstream documents a direct upgrade to from any Calico 3.
const BRIDGE: Release = Release::v3(27, 4);
/// A cluster on this release or a later one upgrades directly, without a stop at `BRIDGE`.
const RECENT: Release = Release::v3(15, 0);

/// What an unset `release` can mean: releases that Canonical mirrors, newest first.
const DEFAULTS: [Release; 3] = [Release::DEFAULT, BRIDGE, Release::v3(21, 4)];

/// What a new cluster runs while `release` is unset.
pub fn default_release(flavor: Flavor) -> Release {
    match flavor {
        Flavor::Calico => Release::DEFAULT,
        Flavor::Canal => AFTER_MIGRATION,
    }
}

/// The oldest minor version of Kubernetes 1 that upstream tested a release with.
pub fn oldest_kubernetes(release: Release) -> u16 {
    match release.minor {
        ..26 => 0,
        // Here upstream names only the versions that it does not work on.
        26 => 21,
        27 => 24,
        28 => 27,
        29 => 29,
        30 => 31,
        31 => 32,
        32.. => 34,
    }
}

/// The releases that a cluster can go to.
#[derive(Clone, Copy, Debug)]
pub struct UpgradePath {
    pub flavor: Flavor,
    /// The last release that finished rolling out. Calico has no way back from it.
    pub floor: Option<Release>,
    /// The minor version of Kubernetes 1.
    pub kubernetes: u16,
}

impl UpgradePath {
    fn can_reach(self, release: Release) -> bool {
        Some(release) == self.floor
            || (Some(release) > self.floor && self.kubernetes >= oldest_kubernetes(release))
    }

    /// Oldest first.
    pub fn reachable(self) -> Vec<Release> {
        let known = BTreeSet::from_iter(Release::supported().chain(self.floor));
        known
            .into_iter()
            .filter(|release| self.can_reach(*release))
            .collect()
    }

    pub fn check(self, asked: Release) -> Result<(), String> {
        let why = match self.floor {
            _ if self.can_reach(asked) => return Ok(()),
            Some(floor) if asked < floor => {
                format!("{asked} is older than {floor}, which has rolled out")
            }
            _ => format!("{asked} needs Kubernetes 1.{}", oldest_kubernetes(asked)),
        };
        let possible = self.reachable();
        Err(match (possible.first(), possible.last()) {
            (Some(first), Some(last)) if first != last => format!("{why}; use {first} to {last}"),
            (Some(only), _) => format!("{why}; use {only}"),
            _ => why,
        })
    }

    /// The release to end at: the one asked for if it can be reached, and never an earlier one.
    pub fn goal(self, asked: Option<Release>) -> Release {
        let reachable = |release: &Release| self.can_reach(*release);
        let by_default = || match self.flavor {
            Flavor::Calico => DEFAULTS
                .into_iter()
                .find(reachable)
                .filter(|release| self.floor.is_none() || *release >= BRIDGE),
            Flavor::Canal => Some(default_release(self.flavor)).filter(reachable),
        };
        asked
            .map_or_else(by_default, |asked| Some(asked).filter(reachable))
            .or(self.floor)
            .unwrap_or(default_release(self.flavor))
    }

    /// Every release on the way to the goal, the goal included.
    pub fn steps(self, goal: Release) -> Vec<Release> {
        let is_far = self.floor.is_some_and(|floor| floor < RECENT) && goal.minor > BRIDGE.minor;
        Vec::from_iter(is_far.then_some(BRIDGE).into_iter().chain([goal]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(floor: Option<Release>, kubernetes: u16, asked: Option<Release>) -> String {
        let upgrades = UpgradePath {
            flavor: Flavor::Calico,
            floor,
            kubernetes,
        };
        crate::words::join(upgrades.steps(upgrades.goal(asked)), " ")
    }

    #[test]
    fn an_unset_release_goes_as_far_as_is_safe_and_never_back() {
        let from = |minor, patch| Some(Release::v3(minor, patch));
        assert_eq!(path(None, 34, None), "v3.29.3");
        assert_eq!(path(None, 22, None), "v3.21.4");
        assert_eq!(path(from(10, 1), 34, None), "v3.27.4 v3.29.3");
        assert_eq!(path(from(10, 1), 34, from(27, 0)), "v3.27.0");
        assert_eq!(path(from(15, 0), 34, None), "v3.29.3");
        assert_eq!(path(from(21, 4), 34, None), "v3.29.3");
        assert_eq!(path(from(21, 4), 27, None), "v3.27.4");
        assert_eq!(path(from(10, 1), 18, None), "v3.10.1");
        assert_eq!(path(from(30, 7), 34, None), "v3.30.7");
        assert_eq!(path(from(30, 7), 34, from(29, 3)), "v3.30.7");
    }

    #[test]
    fn a_release_out_of_reach_is_refused_with_those_in_reach() {
        let upgrades = UpgradePath {
            flavor: Flavor::Calico,
            floor: Some(Release::v3(29, 3)),
            kubernetes: 31,
        };
        assert_eq!(
            upgrades.check(Release::v3(27, 4)).unwrap_err(),
            "v3.27.4 is older than v3.29.3, which has rolled out; use v3.29.3 to v3.30.7"
        );
        assert!(
            upgrades
                .check(Release::v3(31, 0))
                .unwrap_err()
                .starts_with("v3.31.0 needs Kubernetes 1.32")
        );
        let floor = Some(Release::v3(30, 7));
        let refusal = UpgradePath { floor, ..upgrades }.check(Release::v3(27, 4));
        assert!(refusal.unwrap_err().ends_with("; use v3.30.7"));
    }
}
