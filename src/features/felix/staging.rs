//! Takes a change of Felix's settings to one node at a time, through each node's own
//! FelixConfiguration, which wins over the global one.
//!
//! Felix restarts only when its merged settings change. So the global resource is written last,
//! and the nodes' own are then cleared, both without a restart.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::calico::field::{FEATURE_OVERRIDES, Field, IPIP_ENABLED, VXLAN_ENABLED};
use crate::calico::{Fields, NODE_PREFIX, Resource, ResourceKind};
use crate::cluster::{self, records::rollout_record};
use crate::condition::Seen;
use crate::world::{Effect, World};

/// On a node's own resource, until the rollout is over: when the charm changed its settings.
const CHANGED_ANNOTATION: &str = "calico.charm/changed";
/// A failure shows only with the third failed probe of a pod, or after Felix has restarted.
const SETTLING_TIME: SignedDuration = SignedDuration::from_secs(45);
/// The switches that must change together with the pools.
pub(super) const TUNNELS: [&str; 2] = [IPIP_ENABLED.path, VXLAN_ENABLED.path];
/// Nodes that differ in these cannot reach each other, so all get them together, at the end.
const CLUSTER_WIDE: [&str; 4] = [
    "vxlanPort",
    "vxlanVNI",
    "wireguardListeningPort",
    "wireguardListeningPortV6",
];

/// The name of a node's own FelixConfiguration.
pub(super) fn resource_name(node: &str) -> String {
    format!("{NODE_PREFIX}{node}")
}

fn changed_at(own: &Resource) -> Option<Timestamp> {
    own.annotation(CHANGED_ANNOTATION)?.parse().ok()
}

/// When the rollout under way changed this node's settings, if it has.
pub fn own_change(world: &World) -> Seen<Option<Timestamp>> {
    let rollout = rollout_record(world)?.contents;
    if rollout.is_none_or(|rollout| rollout.progress.is_none()) {
        return Ok(None);
    }
    Ok(changed_at(&own_resource(world)?))
}

/// This node's own FelixConfiguration.
pub fn own_resource(world: &World) -> Seen<Resource> {
    let name = resource_name(&cluster::calico_node_name(world)?);
    world.calico(ResourceKind::FelixConfiguration, &name)
}

/// What Felix on this node goes by.
pub fn setting_here<T: DeserializeOwned>(world: &World, field: Field<T>) -> Seen<Option<T>> {
    let own = own_resource(world)?;
    Ok(match own.value_at(field.path).is_null() {
        true => world
            .calico_global(ResourceKind::FelixConfiguration)?
            .get(field),
        false => own.get(field),
    })
}

pub fn is_set_by_hand_here(world: &World, path: &str) -> Seen<bool> {
    let own = own_resource(world)?;
    Ok(!own.value_at(path).is_null() && !own.managed_fields().iter().any(|ours| ours == path))
}

/// Whether it is too early to tell how Felix takes the settings that it got at this time.
pub fn is_too_early(world: &World, changed: Timestamp) -> bool {
    world.age_of(changed).abs() < SETTLING_TIME
}

pub struct Staging {
    global: Resource,
    /// The global resource, edited to be as the options say.
    wanted: Resource,
    /// The nodes' own resources, by node.
    own: BTreeMap<String, Resource>,
    /// The fields that may differ from node to node meanwhile.
    paths: BTreeSet<String>,
}

impl Staging {
    pub(super) fn read(world: &World, wanted: Resource) -> Seen<Self> {
        let global = world.calico_global(ResourceKind::FelixConfiguration)?;
        let own = world.calico_list(ResourceKind::FelixConfiguration, NODE_PREFIX)?;
        let all = own.iter().chain([&global, &wanted]);
        let mut paths = BTreeSet::from_iter(all.flat_map(Resource::managed_fields));
        paths.insert(FEATURE_OVERRIDES.path.into());
        paths.retain(|path| !CLUSTER_WIDE.contains(&&**path) && !TUNNELS.contains(&&**path));
        let by_node = |own: Resource| Some((own.name.strip_prefix(NODE_PREFIX)?.to_owned(), own));
        Ok(Self {
            global,
            wanted,
            own: own.into_iter().filter_map(by_node).collect(),
            paths,
        })
    }

    /// Whether `finish` would restart Felix on some node, or forget that some node's was restarted.
    pub(super) fn is_needed(&self) -> bool {
        let mut paths = self.paths.iter().map(String::as_str).chain(CLUSTER_WIDE);
        paths.any(|path| self.global.value_at(path) != self.wanted.value_at(path))
            || self.own.keys().any(|node| self.is_outdated(node))
            || self.last_change().is_some()
    }

    /// What Felix on this node goes by. `None` for a field that an operator has set for the node.
    fn in_force(&self, node: &str, path: &str) -> Option<&Value> {
        let own = self.own.get(node);
        match own.filter(|own| !own.value_at(path).is_null()) {
            Some(own) if !own.managed_fields().iter().any(|ours| ours == path) => None,
            own => Some(own.unwrap_or(&self.global).value_at(path)),
        }
    }

    /// Whether the charm sets this field, for some node or for all.
    pub fn concerns(&self, path: &str) -> bool {
        self.paths.contains(path)
    }

    pub fn is_outdated(&self, node: &str) -> bool {
        self.paths.iter().any(|path| {
            let value = self.in_force(node, path);
            value.is_some_and(|value| value != self.wanted.value_at(path))
        })
    }

    pub fn is_overridden(&self, node: &str) -> bool {
        self.paths.iter().any(|path| {
            self.in_force(node, path).is_none()
                && self.global.value_at(path) != self.wanted.value_at(path)
        })
    }

    pub fn changed_at(&self, node: &str) -> Option<Timestamp> {
        changed_at(self.own.get(node)?)
    }

    pub fn last_change(&self) -> Option<Timestamp> {
        self.own.values().filter_map(changed_at).max()
    }

    /// Gives the nodes in `turn` the new settings, and leaves every other's as they are.
    ///
    /// A node's resource cannot unset a field. So one that is to go is first copied to every other
    /// node's, and then taken out of the global one.
    pub fn advance(&self, world: &World, turn: &[&str]) -> Seen<Vec<Effect>> {
        let mut global = self.global.clone();
        let mut going = self.paths.clone();
        going.retain(|path| {
            self.wanted.value_at(path).is_null() && !global.value_at(path).is_null()
        });
        let mut nodes = BTreeSet::from_iter(turn.iter().map(|node| node.to_string()));
        if !going.is_empty() {
            nodes.extend(world.calico_scan(ResourceKind::Node, |node| Some(node.name))?);
        }
        let mut effects = Vec::new();
        for node in &nodes {
            let has_turn = turn.contains(&node.as_str());
            let field = |path: &String| {
                let now = self.in_force(node, path)?;
                let value = if has_turn {
                    self.wanted.value_at(path)
                } else {
                    now
                };
                let is_own = going.contains(path) || value != global.value_at(path);
                is_own.then(|| (path.clone(), value.clone()))
            };
            let name = resource_name(node);
            let mut own = world.calico(ResourceKind::FelixConfiguration, &name)?;
            own.manage(Fields::from_iter(self.paths.iter().filter_map(field)));
            if has_turn {
                own.set_annotation(CHANGED_ANNOTATION, Some(&world.now().to_string()));
            }
            effects.extend(Effect::save(own)?);
        }
        going
            .iter()
            .for_each(|path| global.set_at(path, Value::Null));
        effects.extend(Effect::save(global)?);
        Ok(effects)
    }

    /// Gives every node the new settings, and clears the nodes' own resources.
    pub fn finish(self) -> Seen<Vec<Effect>> {
        let mut effects = Vec::from_iter(Effect::save(self.wanted)?);
        for mut own in self.own.into_values() {
            let was_ours =
                !own.managed_fields().is_empty() || own.annotation(CHANGED_ANNOTATION).is_some();
            own.manage(Fields::new());
            own.set_annotation(CHANGED_ANNOTATION, None);
            match own.is_blank() {
                _ if !was_ours => {}
                true => effects.push(Effect::Delete(own)),
                false => effects.extend(Effect::save(own)?),
            }
        }
        Ok(effects)
    }
}
