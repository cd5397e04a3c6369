//! The leader clears up after a unit that was removed by force, and so ran no hook.

use serde_json::json;

use crate::operator::{JUJU_VERSIONS, deployed};
use crate::removal::with_peers;

#[test]
fn a_unit_removed_by_force_is_cleared_away_and_holds_nothing_up() {
    JUJU_VERSIONS.into_iter().for_each(remove_by_force);
}

fn remove_by_force(juju: u32) {
    let model = with_peers(juju);
    model.edit().juju.forget_unit(2);
    model.edit().machine(2).up = false;
    model.edit().machine(2).has_kubelet = false;
    model.edit().api.delete("Node/node-2");
    // Juju 4 fires no hook for it.
    if juju < 4 {
        model.settle()
    } else {
        model.update_status()
    }
    model.assert_no_trace_in_etcd_of(2);
    model.wait_minutes(5);
    model.configure(json!({"node-to-node-mesh": false}));
    assert_eq!(
        model.spec("BGPConfiguration", "default")["nodeToNodeMeshEnabled"],
        false
    );
    model.assert_active();
}

#[test]
fn the_leader_clears_what_a_unit_removed_by_force_has_left() {
    let model = deployed();
    model.configure(json!({"global-bgp-peers": "[{address: 10.0.0.1, as-number: 65000}]"}));
    model.edit().juju.forget_unit(2);
    model.edit().machine(2).up = false;
    model.update_status();
    let reports = Vec::from_iter(
        model.state().etcds[0]
            .under("/charm/calico/units/")
            .map(|at| at.key.clone()),
    );
    assert_eq!(
        reports,
        [0, 1].map(|unit| format!("/charm/calico/units/calico/{unit}"))
    );
    assert_eq!(model.names("BGPPeer").len(), 2);
}
