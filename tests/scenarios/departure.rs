//! A removal of the application that runs no hook, as on Juju 4, after which the timer clears up.

use calico_charm::flavor::Flavor;
use calico_charm::paths::ETCD_KEY;
use jiff::SignedDuration;

use crate::both_charms::for_both_charms;
use crate::model::{Model, Unit};
use crate::operator::{UNITS, deployed_as, deployed_on};

impl Model {
    pub fn unpack_earlier_charm(&self, on: Unit, unit: &str) {
        let metadata = match self.state().flavor() {
            Flavor::Calico => "resources: {calico: {}}",
            Flavor::Canal => "resources: {calico: {}, flannel: {}}",
        };
        self.edit().machine(on).unpack_charm(unit, metadata);
    }

    /// What this charm has on a machine under a name that no earlier charm uses, or hides theirs with.
    pub fn own_things_on(&self, unit: Unit) -> Vec<String> {
        let machine = &self.state().machines[&unit];
        let files = machine.files.keys().chain(machine.folders.keys());
        let files = files.map(|path| path.display().to_string());
        let mut all = Vec::from_iter(files.chain(machine.active_services.iter().cloned()));
        let is_unit_file = |it: &str| it.starts_with("/etc/systemd") && !it.contains("kubelet");
        all.retain(|it| {
            !it.starts_with("/var/lib/juju") && (it.contains("calico-charm") || is_unit_file(it))
        });
        all
    }

    pub fn own_keys(&self) -> Vec<String> {
        let keys = self.state().etcds[0].entries.clone().into_keys();
        keys.filter(|key| key.starts_with("/charm/")).collect()
    }
}

#[test]
fn a_removal_with_no_hook_outlasts_an_outage_but_not_for_ever() {
    let start = deployed_on(4, 0);
    start.edit().remove_application();
    start.edit().api.outage = Some(crate::status::down());
    assert!(start.clear_up(1).is_err());

    let mended = start.fork();
    mended.edit().api.outage = None;
    assert_eq!(mended.clear_up(1), Ok(true));
    mended.settle_kubernetes();
    assert!(mended.state().agent_on(1).is_none());

    start.edit().now += SignedDuration::from_mins(10);
    assert_eq!(start.clear_up(1), Ok(true));
    assert!(start.state().machines[&1].file(ETCD_KEY).is_none());
}

#[test]
fn a_neighbour_that_is_being_unpacked_is_waited_for() {
    let model = deployed_on(4, 0);
    model.edit().remove_application();
    let archive = "/var/lib/juju/agents/unit-net-7/state/bundles/download";
    model.edit().machine(1).put(archive, b"", 0o644);
    assert!(model.clear_up(1).is_err());
    assert!(model.state().machines[&1].file(ETCD_KEY).is_some());
}

fn juju_4_runs_no_hook_and_the_key_goes_all_the_same(flavor: Flavor) {
    let model = deployed_as(flavor, 4, 0);
    model.edit().remove_application();
    for unit in UNITS {
        assert_eq!(model.clear_up(unit), Ok(true));
        assert!(model.state().machines[&unit].file(ETCD_KEY).is_none());
        assert_eq!(model.own_things_on(unit), [""; 0]);
    }
    model.settle_kubernetes();
    assert!(
        UNITS
            .iter()
            .all(|unit| model.state().agent_on(*unit).is_none())
    );
    assert!(!model.own_keys().iter().any(|key| key.contains("/units/")));
}

#[test]
fn a_charm_that_was_deployed_in_its_place_keeps_the_machine() {
    let start = deployed_on(4, 0);
    start.edit().remove_application();
    for is_ours in [true, false] {
        let model = start.fork();
        match is_ours {
            true => model
                .edit()
                .machine(1)
                .unpack_charm("net/7", include_str!("../../metadata.yaml")),
            false => model.unpack_earlier_charm(1, "net/7"),
        }
        assert_eq!(model.clear_up(1), Ok(true));
        model.settle_kubernetes();
        assert_eq!(model.own_things_on(1), [""; 0]);
        assert!(model.state().machines[&1].file(ETCD_KEY).is_some());
        assert!(model.edit().network_a_pod(1).is_ok());
        assert_eq!(
            model.own_keys().contains(&"/charm/calico/rollout".into()),
            is_ours
        );
    }
}

#[test]
fn a_folder_that_is_being_unpacked_or_cannot_be_seen_is_no_departure() {
    let model = deployed_on(3, 0);
    let whole = include_str!("../../metadata.yaml");
    for metadata in ["", &whole[..whole.len() / 3], whole] {
        model.edit().machine(1).unpack_charm("calico/1", metadata);
        assert_eq!(model.clear_up(1), Ok(false));
    }
    model.edit().machine(1).remove("/var/lib/juju/agents");
    assert_eq!(model.clear_up(1), Ok(false));
}

for_both_charms!(juju_4_runs_no_hook_and_the_key_goes_all_the_same,);
