//! What the cluster shares comes out the same whichever unit leads, whatever its own machine is like.

use calico_charm::flavor::Flavor;
use serde_json::json;

use crate::both_charms::for_both_charms;
use crate::deployment::end_state;
use crate::model::Model;
use crate::model::earlier::Earlier;
use crate::model::machine::Machine;
use crate::operator::fresh_as;
use crate::promises::CONTROLLER;

/// Plays `story` on two machines, of which the first is unusual: led from that one, and from the other.
fn assert_leader_is_immaterial(
    flavor: Flavor,
    make_unusual: fn(&mut Machine),
    story: impl Fn(&Model),
) {
    let [unusual, ordinary] = [0, 1].map(|leader| {
        println!("led by {leader}");
        let model = fresh_as(flavor, 3, leader, &[0, 1]);
        make_unusual(model.edit().machine(0));
        model.edit().api.delete("Node/node-0");
        model.settle_kubernetes();
        story(&model);
        assert!(!model.object(CONTROLLER).is_null() && !model.is_locked());
        end_state(&model)
    });
    for name in unusual.keys().chain(ordinary.keys()) {
        assert_eq!(unusual.get(name), ordinary.get(name), "{name}");
    }
}

fn deploy(model: &Model) {
    let mut options = json!({"felix-settings": "{logSeverityScreen: Warning}"});
    if model.state().flavor() == Flavor::Calico {
        options["global-as-number"] = 65001.into();
    }
    model.configure(options);
    let felix = model.spec("FelixConfiguration", "default");
    assert_eq!(felix["logSeverityScreen"], "Warning");
}

fn a_leader_with_no_kubelet_deploys_the_same(flavor: Flavor) {
    assert_leader_is_immaterial(flavor, Machine::uninstall_kubelet, deploy);
}

fn a_leader_whose_own_agent_crashes_deploys_the_same(flavor: Flavor) {
    assert_leader_is_immaterial(flavor, |machine| machine.agent_crashes = true, deploy);
}

fn a_leader_with_no_kubelet_completes_an_upgrade_the_same(flavor: Flavor) {
    assert_leader_is_immaterial(flavor, Machine::uninstall_kubelet, |model| {
        model.edit().juju.configure(&json!({"release": "v3.10.1"}));
        model.clone().left_by(Earlier::Stuck).settle();
    });
}

for_both_charms!(
    a_leader_with_no_kubelet_deploys_the_same,
    a_leader_whose_own_agent_crashes_deploys_the_same,
    a_leader_with_no_kubelet_completes_an_upgrade_the_same,
);
