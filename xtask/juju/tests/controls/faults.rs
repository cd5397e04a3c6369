//! Leadership that moves, hooks that die and agents that stop.

use juju_standin::Version::{V3_6, V4_0};
use juju_standin::{Quirks, Workload};

use crate::fixture::{World, assert_refused};

#[test]
fn only_the_new_leader_gets_a_hook_and_only_if_it_still_leads() {
    let world = World::settled(V3_6);
    world.sh("sub/0", "leader-set k=v");
    assert!(world.hooks("sub/0").is_empty());
    world.set_leader("sub/1").unwrap();
    assert_eq!(world.sh("sub/1", "is-leader"), "True");
    world.set_leader("sub/0").unwrap();
    assert!(world.hooks("sub/1").is_empty());
    world.set_leader("sub/1").unwrap();
    let runs = world.settle().unwrap();
    assert_eq!(
        runs.iter()
            .map(|run| [&run.unit, &run.name])
            .collect::<Vec<_>>(),
        [["sub/1", "leader-elected"]]
    );
}

#[test]
fn a_leader_deposed_in_a_hook_cannot_commit_application_data() {
    let world = World::settled(V4_0);
    world.on(
        "sub/0",
        "update-status",
        "is-leader; relation-set -r 0 --app k=v; is-leader; is-leader",
    );
    world.after_tool_call(
        |event| event.number == 2,
        |model| model.set_leader("sub/1").unwrap(),
    );
    world.update_status("sub/0").unwrap();
    let run = world.run_next_hook("sub/0").unwrap().unwrap();
    assert_eq!(
        (run.stdout.as_str(), run.exit_code),
        ("True\nFalse\nFalse\n", Some(0))
    );
    assert_eq!(world.status("sub/0").unwrap().state, Workload::Error);
    assert!(world.relation_data(0, "sub").unwrap().is_empty());
    assert_eq!(world.cancel_after_tool_call(), 0);
}

#[test]
fn leadership_denied_stays_denied_for_the_hook() {
    let world = World::settled(V3_6);
    world.after_tool_call(|_| true, |model| model.set_leader("sub/1").unwrap());
    assert_eq!(world.sh("sub/1", "is-leader; is-leader"), "False\nFalse");
    assert_eq!(world.sh("sub/1", "is-leader"), "True");
}

#[test]
fn a_killed_hook_stops_where_it_was() {
    for (killed_hook_is_requeued, runs, status) in
        [(false, 1, Workload::Error), (true, 2, Workload::Active)]
    {
        let world = World::settled(V3_6);
        world.set_quirks(Quirks {
            killed_hook_is_requeued,
            ..Quirks::default()
        });
        world.on(
            "sub/0",
            "update-status",
            "leader-set k=v; status-set active",
        );
        world.after_tool_call(
            |event| event.call.tool == "leader-set",
            |model| assert!(model.kill_hook("sub/0")),
        );
        world.update_status("sub/0").unwrap();
        let ran = world.settle_unit("sub/0").unwrap();
        assert_eq!(
            (ran.len(), ran[0].exit_code, ran[0].calls.len()),
            (runs, None, 1)
        );
        assert_eq!(world.status("sub/0").unwrap().state, status);
        assert_eq!(world.leader_settings("sub").unwrap()["k"], "v");
        assert!(!world.kill_hook("sub/0"));
    }
}

#[test]
fn a_paused_agent_catches_up_when_resumed() {
    let world = World::settled(V3_6);
    world.pause_agent("sub/1").unwrap();
    world.set_config("sub", &[("count", "1")]).unwrap();
    world.set_leader_settings("sub", &[("k", "v")]).unwrap();
    assert!(world.hooks("sub/1").is_empty());
    assert_refused(world.exec("sub/1", "true"), "not running");
    world.resume_agent("sub/1").unwrap();
    assert_eq!(
        world.hooks("sub/1"),
        ["leader-settings-changed", "config-changed"]
    );
}

#[test]
fn a_failed_leader_elected_is_not_retried_once_leadership_has_gone() {
    let world = World::settled(V3_6);
    world.on("sub/1", "leader-elected", "exit 1");
    world.set_leader("sub/1").unwrap();
    assert_eq!(world.hooks("sub/1"), ["leader-elected"]);
    world.set_leader("sub/0").unwrap();
    world.resolved("sub/1", true).unwrap();
    assert!(world.hooks("sub/1").is_empty());
    assert_eq!(world.status("sub/1").unwrap().state, Workload::Unknown);
}
