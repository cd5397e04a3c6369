//! Canal's checks for Nagios.

use calico_charm::flavor::Flavor;
use calico_charm::juju::Bag;
use serde_json::{Value, json};

use crate::canal::deployed;
use crate::model::Model;
use crate::operator::deployed_as;

const CHECK: &str = "/etc/nagios/nrpe.d/check_flannel.cfg";

pub fn monitored() -> (Model, u64) {
    let model = deployed();
    for folder in ["/etc/nagios/nrpe.d", "/var/lib/nagios/export"] {
        model
            .edit()
            .machine(1)
            .put(format!("{folder}/others"), b"", 0o644);
    }
    let relation = model.edit().juju.relate("nrpe-external-master", "nrpe");
    model.settle();
    (model, relation)
}

#[test]
fn nagios_gets_three_checks_for_as_long_as_it_is_related() {
    let (model, relation) = monitored();
    let export = |host: &str| {
        model.file(
            1,
            &format!("/var/lib/nagios/export/service__{host}_check_flannel.cfg"),
        )
    };
    assert!(
        model
            .file(1, CHECK)
            .unwrap()
            .contains("command[check_flannel]=")
    );
    assert_eq!(
        model.file(2, CHECK),
        None,
        "NRPE is not installed there yet"
    );
    assert!(
        export("juju-calico-1")
            .unwrap()
            .contains("servicegroups juju\n")
    );
    let bag = model.state().juju.bag(relation, "calico/1");
    let monitors: Value = serde_yaml::from_str(&bag["monitors"]).unwrap();
    let checks = monitors["monitors"]["remote"]["nrpe"].as_object().unwrap();
    assert_eq!(
        Vec::from_iter(checks.keys()),
        ["calico-datastore", "calico-node", "flannel"]
    );
    assert_eq!(bag["primary"], "False");
    model.assert_settled();

    let told = [
        ("nagios_hostname", "prod-w-1"),
        ("nagios_host_context", "prod"),
    ];
    let told = Bag::from(told.map(|(key, value)| (key.into(), value.into())));
    model.edit().juju.set_bag(relation, "nrpe/0", &told);
    model.configure(json!({"nagios_servicegroups": "net, k8s"}));
    let service = export("prod-w-1").unwrap();
    assert!(
        service.contains("prod-w-1[flannel] process check {prod:calico/1}\n"),
        "{service}"
    );
    assert!(service.contains("servicegroups net,k8s\n") && export("juju-calico-1").is_none());

    model.edit().juju.unrelate("nrpe");
    model.settle();
    assert_eq!((model.file(1, CHECK), export("prod-w-1")), (None, None));
    model.assert_active();
}

#[test]
fn on_juju_4_the_host_name_is_that_of_this_machines_nrpe() {
    let model = deployed_as(Flavor::Canal, 4, 0);
    let named = |host: &str| Bag::from([("nagios_hostname".into(), host.into())]);
    let mut state = model.edit();
    state
        .machine(1)
        .put("/etc/nagios/nrpe.d/others", b"", 0o644);
    state.machine(1).unpack_charm("nrpe/5", "name: nrpe");
    let relation =
        (state.juju).relate_with_bag("nrpe-external-master", "nrpe", &named("elsewhere"));
    state.juju.set_bag(relation, "nrpe/5", &named("here"));
    drop(state);
    model.settle();
    assert!(model.file(1, CHECK).unwrap().contains("for here\n"));
}

#[test]
fn a_second_nrpe_application_is_no_repair() {
    let (model, _) = monitored();
    let second = model.edit().juju.relate("nrpe-external-master", "other");
    model.settle();
    let juju = &model.state().juju;
    assert_eq!(juju.bag(second, "calico/1")["primary"], "False");
    assert!(!juju.log.join("\n").contains("repairing"));
}
