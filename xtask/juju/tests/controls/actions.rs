//! Actions, and `juju-exec` on the machine.

use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use juju_standin::Version::{V2_9, V3_6};
use serde_json::{Value, json};

use crate::fixture::{World, assert_refused, wait_until};

#[test]
fn parameters_are_validated() {
    let world = World::settled(V3_6);
    assert!(
        world
            .run_action("sub/0", "act", json!({"extra": 1}))
            .is_ok()
    );
    assert_refused(
        world.run_action("sub/0", "act", json!({"force": "yes"})),
        "must be of type boolean",
    );
    assert_refused(
        world.run_action("sub/0", "act", json!({"mode": "odd"})),
        "enum",
    );
    assert_refused(world.run_action("sub/0", "strict", Value::Null), "required");
    assert_refused(
        world.run_action("sub/0", "strict", json!({"name": "x", "extra": 1})),
        "additional property",
    );
    assert_refused(
        world.run_action("sub/0", "other", Value::Null),
        "not defined",
    );
}

#[test]
fn action_fail_still_commits_and_a_bad_exit_does_not() {
    let world = World::settled(V3_6);
    for (script, failure) in [
        ("state-set k=1; action-fail sorry", "sorry"),
        ("state-set k=2; action-set Bad_Key=1", "exit status: 2"),
    ] {
        world.on("sub/0", "act", script);
        assert_eq!(
            world
                .run_action("sub/0", "act", Value::Null)
                .unwrap()
                .failure
                .unwrap(),
            failure
        );
        assert_eq!(world.sh("sub/0", "state-get k"), "1");
    }
    world.on("sub/0", "update-status", "action-get 2>&1 || true");
    world.update_status("sub/0").unwrap();
    assert_eq!(world.printed("sub/0"), ["ERROR not running an action"]);
}

#[test]
fn a_timer_reenters_the_charm_before_and_after_a_reboot() {
    for (version, present, absent) in [
        (V2_9, "juju-run", "juju-exec"),
        (V3_6, "juju-exec", "juju-run"),
    ] {
        let world = World::settled(version);
        let bin = world.root(0).join("usr/bin");
        assert!(!bin.join(absent).exists());
        world.on("sub/0", "tick", "is-leader; exit 7");
        let tick = |unit| {
            let mut command = Command::new(bin.join(present));
            let output = command
                .env_clear()
                .args(["-u", unit, "JUJU_DISPATCH_PATH=hooks/tick ./dispatch"])
                .output()
                .unwrap();
            (
                output.status.code().unwrap(),
                String::from_utf8(output.stdout).unwrap(),
            )
        };
        assert_eq!(tick("sub/0"), (7, "True\n".into()));
        assert_eq!(tick("sub/1").0, 1, "that unit is on another machine");
        let while_down = || {
            assert_eq!(tick("sub/0").0, 1);
            Ok(())
        };
        world.reboot(0, while_down).unwrap();
        assert_eq!(tick("sub/0"), (7, "True\n".into()));
        assert_eq!(world.hooks("sub/0"), ["start"]);
        let nested = world.error_of(
            "sub/0",
            &format!("{} sub/0 true", bin.join(present).display()),
        );
        assert!(
            nested.contains("cannot be called from within a hook"),
            "{nested}"
        );
    }
}

#[test]
fn the_machine_lock_is_shared_by_its_units_and_skipped_by_a_parallel_action() {
    let world = World::settled(V3_6);
    world.add_unit("worker", Some(0)).unwrap();
    world.settle().unwrap();
    let dir = world.charm_dir("sub/0").unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            world.sh(
                "sub/0",
                "touch holding; timeout 60 sh -c 'until [ -e release ]; do sleep 0.02; done'",
            )
        });
        wait_until(|| dir.join("holding").exists());
        let mut command = Command::new(world.root(0).join("usr/bin/juju-exec"));
        let mut waiting = command
            .args(["sub/2", "is-leader"])
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        assert_eq!(
            world
                .run_action("sub/2", "unlocked", Value::Null)
                .unwrap()
                .failure,
            None
        );
        assert_eq!(world.sh("sub/1", "echo elsewhere"), "elsewhere");
        thread::sleep(Duration::from_millis(300));
        let ended_early = waiting.try_wait().unwrap().is_some();
        fs::write(dir.join("release"), "").unwrap();
        assert!(waiting.wait().unwrap().success() && !ended_early);
    });
}
