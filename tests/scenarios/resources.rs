//! calicoctl is a convenience, not a need.

use calico_charm::host::Architecture;
use calico_charm::juju::State::Active;
use calico_charm::paths::{CALICOCTL, CALICOCTL_WRAPPER};

use crate::model::archives::{AMD64, ARM64, archive, program};
use crate::model::{Model, Unit};
use crate::operator::{UNITS, deployed};

impl Model {
    fn attach(&self, resource: &str, contents: &[u8]) {
        self.edit().juju.attach(resource, contents);
        self.assert_no_restart(|| self.settle());
    }

    fn calicoctl_on(&self, unit: Unit) -> Option<Vec<u8>> {
        Some(
            self.state().machines[&unit]
                .file(CALICOCTL)?
                .contents
                .to_vec(),
        )
    }
}

#[test]
fn calicoctl_is_installed_replaced_and_put_back() {
    let model = deployed();
    for version in ["one", "two"] {
        model.attach("calico", &archive("./calicoctl", &program(AMD64, version)));
        for unit in UNITS {
            assert_eq!(model.calicoctl_on(unit), Some(program(AMD64, version)));
        }
    }
    for path in [CALICOCTL, CALICOCTL_WRAPPER] {
        assert_eq!(
            model.state().machines[&1].file(path).unwrap().mode & 0o100,
            0o100
        );
    }
    model.assert_active();
    model.assert_settled();

    model.edit().machine(1).remove(CALICOCTL);
    model.update_status();
    assert_eq!(model.calicoctl_on(1), Some(program(AMD64, "two")));
}

#[test]
fn an_empty_placeholder_means_none() {
    let model = deployed();
    for resource in ["calico", "calico-upgrade", "calico-node-image"] {
        model.edit().juju.attach(resource, b"");
    }
    assert_eq!(model.writes_of(|| model.settle()), []);
    model.assert_active();
    assert_eq!(model.status(0), deployed().status(0));
}

#[test]
fn a_bad_archive_is_refused_with_a_message_and_what_was_installed_stays() {
    let start = deployed();
    let good = archive("calicoctl", &program(AMD64, "good"));
    start.attach("calico", &good);
    for (bad, word) in [
        (good[..good.len() - 9].to_vec(), "archive"),
        (b"<html>404</html>".to_vec(), "archive"),
        ("j\u{fc}nk".repeat(200).into(), "archive"),
        (archive("calicoctl", &program(ARM64, "")), "arm64"),
        (archive("../../calicoctl", &program(AMD64, "")), "outside"),
        (archive("calico", &program(AMD64, "")), "calicoctl"),
    ] {
        let model = start.fork();
        assert_eq!(model.writes_of(|| model.attach("calico", &bad)), []);
        model.update_status();
        let message = model.status(1).message;
        assert!(
            message.contains("resource") && message.contains(word) && message.is_ascii(),
            "{message}"
        );
        assert_eq!(model.calicoctl_on(1), Some(program(AMD64, "good")));

        model.attach("calico", &good);
        assert_eq!(model.status(1), start.status(1));
    }
}

#[test]
fn a_bad_archive_does_not_hold_up_a_deployment() {
    let model = crate::operator::fresh(3, 0, &[0, 1]);
    model
        .edit()
        .juju
        .resources
        .insert("calico".into(), b"garbage"[..].into());
    model.settle();
    assert!(model.edit().network_a_pod(1).is_ok());
}

#[test]
fn each_machine_takes_the_resource_for_its_architecture() {
    let model = deployed();
    model.edit().machine(2).architecture = Architecture::Arm64;
    model.attach("calico", &archive("calicoctl", &program(AMD64, "")));
    assert_eq!(model.calicoctl_on(2), None);
    model.assert_status(2, Active, &[]);
    model.attach("calico-arm64", &archive("calicoctl", &program(ARM64, "")));
    assert_eq!(model.calicoctl_on(2), Some(program(ARM64, "")));
    assert_eq!(model.calicoctl_on(1), Some(program(AMD64, "")));
}
