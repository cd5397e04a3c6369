//! What nearly every look at the cluster reads from the datastore, asked for all at once.

use super::node::last_agents_name;
use super::records;
use crate::calico::key;
use crate::calico::{GLOBAL, NODE_PREFIX, ResourceKind};
use crate::world::{Until, World};

/// It only saves requests. What it fails to read is read, and fails, where it is needed.
pub fn read_ahead(world: &World) {
    let _ = world.cached(Until::HookEnds, |world| {
        use ResourceKind::*;
        let node = last_agents_name(world)?;
        let globals =
            [ClusterInformation, FelixConfiguration, BgpConfiguration].map(|kind| kind.key(GLOBAL));
        let own = [
            Node.key(&node),
            FelixConfiguration.key(&format!("{NODE_PREFIX}{node}")),
        ];
        let keys = records::keys(world.unit())
            .chain(globals)
            .chain(own)
            .chain([key::CONFIG.into()]);
        let own_peers = BgpPeer.key(&format!("{}-", world.unit().slug()));
        let prefixes = [
            IpPool.key(""),
            own_peers,
            key::affinities_of(&node),
            key::RESERVATIONS.into(),
        ];
        world.read_ahead(world.likely_datastore(), &Vec::from_iter(keys), &prefixes)
    });
}
