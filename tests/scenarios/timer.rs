//! The timer notices a change with no hook, and a status keeps the time when its trouble began.

use calico_charm::juju::State::{Blocked, Waiting};
use calico_charm::remote::Fault;
use jiff::SignedDuration;
use serde_json::json;

use crate::model::Model;
use crate::operator::{FLAVORS, deployed, deployed_as};

impl Model {
    /// The time in a message.
    fn onset(message: &str) -> String {
        let since = message
            .split_once("(since ")
            .unwrap_or_else(|| panic!("no time in {message}"));
        since.1.split_once(')').unwrap().0.into()
    }

    fn application_status(&self) -> calico_charm::juju::Status {
        self.state().juju.status.clone().unwrap()
    }
}

#[test]
fn a_healthy_idle_unit_never_enters_the_charm() {
    for flavor in FLAVORS {
        let model = deployed_as(flavor, 3, 0);
        for _ in 0..3 {
            model.edit().now += SignedDuration::from_mins(20);
            assert!(!model.check_health(), "{flavor}");
        }
        model.lock_datastore();
        assert!(model.check_health(), "{flavor}: the timer was not running");
    }
}

#[test]
fn the_timer_notices_a_lock_and_its_end_and_enters_once_for_each() {
    let model = deployed();
    model.lock_datastore();
    assert!(model.check_health());
    model.assert_all(Blocked, &["datastore is locked", "since 2027-01-15 08:"]);
    model.settle();
    assert!(!model.check_health());

    model.edit().etcds[0].set_datastore_ready(true);
    model.check_health();
    model.assert_active();
}

#[test]
fn passing_trouble_turns_blocked_after_the_grace_period_and_keeps_its_time() {
    let model = deployed();
    model.configure(json!({"grace-period": "20 min"}));
    model.edit().machine(1).agent_crashes = true;
    model.idle(0);
    model.assert_status(1, Waiting, &["calico-node", "CrashLoopBackOff"]);
    let onset = Model::onset(&model.status(1).message);

    // Neither an outage that hides it nor a reboot starts the clock again.
    model.edit().api.outage = Some(Fault::Unreachable("refused".into()));
    model.idle(2);
    model.edit().api.outage = None;
    model.edit().reboot(1);
    model.idle(10);
    model.assert_status(1, Waiting, &[&onset]);
    model.idle(10);
    model.assert_status(1, Blocked, &[&onset, "diagnose"]);
    assert!(!model.alarm_is_set(1), "it now waits for a person");

    model.edit().machine(1).agent_crashes = false;
    model.idle(0);
    model.assert_active();
}

#[test]
fn a_new_leader_goes_on_with_the_applications_clock() {
    let model = deployed();
    model.edit().machine(2).agent_crashes = true;
    model.idle(0);
    let before = model.application_status();
    assert!(
        before.state == Waiting && before.message.contains("node-2"),
        "{before}"
    );

    model.edit().now += SignedDuration::from_mins(6);
    model.edit().juju.elect(1);
    model.settle();
    let after = model.application_status();
    assert_eq!(
        (after.state, Model::onset(&after.message)),
        (Blocked, Model::onset(&before.message))
    );
}
