//! Which hooks run, in what order, and with what around them.

use std::time::Duration;

use juju_standin::Version::{V2_9, V3_6};
use juju_standin::{Level, Workload};

use crate::fixture::{Charm, Entry, World, assert_refused, names, wait_until};

#[test]
fn the_environment_is_built_from_nothing() {
    let world = World::settled(V2_9);
    world
        .set_model_config("juju-http-proxy", "http://proxy.invalid")
        .unwrap();
    world.on("sub/1", "update-status", "env; cat");
    world.update_status("sub/1").unwrap();
    let env = world.printed("sub/1");
    let cwd = format!(
        "PWD={}/var/lib/juju/agents/unit-sub-1/charm",
        world.root(1).display()
    );
    for line in [
        "JUJU_DISPATCH_PATH=hooks/update-status",
        "JUJU_PRINCIPAL_UNIT=worker/0",
        "JUJU_CHARM_HTTP_PROXY=http://proxy.invalid",
        &cwd,
    ] {
        assert!(
            env.iter().any(|found| found == line),
            "{line} is not in {env:?}"
        );
    }
    assert!(!env.iter().any(|line| {
        ["HOME=", "CARGO", "http_proxy"]
            .iter()
            .any(|name| line.starts_with(name))
    }));
    assert_eq!(
        world.sh(
            "sub/1",
            "echo ${JUJU_DISPATCH_PATH-unset} $JUJU_ACTION_NAME"
        ),
        "unset juju-run"
    );
}

#[test]
fn changes_coalesce_and_a_change_undone_brings_nothing() {
    let world = World::settled(V3_6);
    world.update_status("sub").unwrap();
    world.set_config("sub", &[("count", "1")]).unwrap();
    world.set_config("sub", &[("count", "2")]).unwrap();
    assert_eq!(world.hooks("sub/1"), ["config-changed", "update-status"]);
    world.set_config("sub", &[("flag", "true")]).unwrap();
    world.reset_config("sub", &["flag"]).unwrap();
    assert!(world.is_idle());
    assert_refused(
        world.set_config("sub", &[("flag", "true"), ("count", "x")]),
        "expected int",
    );
    assert_refused(
        world.set_config("sub", &[("colour", "red")]),
        "unknown option",
    );
    assert!(world.is_idle());
    world.addresses_changed(1).unwrap();
    assert_eq!(world.hooks("sub/1"), ["config-changed"]);
}

#[test]
fn config_is_fixed_for_a_hook_and_a_change_meanwhile_brings_another() {
    let world = World::settled(V3_6);
    world.on(
        "sub/0",
        "config-changed",
        "config-get count; config-get count",
    );
    world.set_config("sub", &[("count", "1")]).unwrap();
    world.after_tool_call(
        |_| true,
        |model| model.set_config("sub", &[("count", "2")]).unwrap(),
    );
    assert_eq!(world.printed("sub/0"), ["1", "1", "2", "2"]);
}

#[test]
fn a_unit_in_error_runs_no_hook_until_it_is_resolved() {
    let world = World::settled(V3_6);
    world.on("sub/0", "config-changed", "exit 3");
    world.set_config("sub", &[("count", "1")]).unwrap();
    world.update_status("sub").unwrap();
    assert_eq!(world.hooks("sub/0"), ["config-changed"]);
    assert_eq!(
        world.status("sub").unwrap().to_string(),
        "error: hook failed: \"config-changed\""
    );
    assert_eq!(world.sh("sub/0", "echo still"), "still");
    world.resolved("sub/0", true).unwrap();
    assert_eq!(world.hooks("sub/0"), ["config-changed"]);
    world.resolved("sub/0", false).unwrap();
    assert_eq!(world.hooks("sub/0"), ["update-status"]);
    assert_refused(world.resolved("sub/0", true), "not in an error state");
}

#[test]
fn without_dispatch_hooks_run_by_name_and_only_they_get_their_mode_repaired() {
    let by_name = Charm::new()
        .without("dispatch")
        .file("hooks/start", "#!/bin/sh\necho started");
    let world = World::deployed(V3_6, &by_name);
    assert_eq!(world.printed("sub/0"), ["started"]);
    assert!(
        world
            .run_action("sub/0", "act", ().into())
            .unwrap()
            .failure
            .unwrap()
            .contains("not implemented")
    );

    let world = World::deployed(
        V3_6,
        &by_name.entry("dispatch", Entry::File(0o644, "#!/bin/sh".into())),
    );
    assert_eq!(world.hooks("sub/0"), ["install"]);
    assert_eq!(world.status("sub/0").unwrap().state, Workload::Error);
}

#[test]
fn a_removed_principal_takes_its_subordinate_and_leadership_moves() {
    let world = World::settled(V3_6);
    let charm_dir = world.charm_dir("sub/0").unwrap();
    assert_refused(world.remove_unit("sub/0"), "is a subordinate");
    world.remove_unit("boss/0").unwrap();
    let runs = world.settle().unwrap();
    assert_eq!(
        names(&runs, "sub/0").join(", "),
        "ring-departed sub/1, host-departed boss/0, host-broken, db-departed db/0, db-departed db/1, db-broken, stop, remove"
    );
    assert!(
        runs.iter()
            .filter_map(|run| run.env.get("JUJU_DEPARTING_UNIT"))
            .all(|unit| unit == "sub/0")
    );
    assert_eq!(
        names(&runs, "sub/1"),
        ["ring-departed sub/0", "leader-elected"]
    );
    assert!(world.units("boss").is_empty() && !charm_dir.exists());

    world.add_unit("boss", Some(0)).unwrap();
    assert_eq!(world.subordinate_of("boss/1", "sub").unwrap(), "sub/2");
    world.remove_application("sub").unwrap();
    world.settle().unwrap();
    assert_eq!(world.applications(), ["boss", "db", "worker"]);
}

#[test]
fn a_series_upgrade_holds_other_hooks_back() {
    let world = World::settled(V3_6);
    world.prepare_series_upgrade(0, "24.04").unwrap();
    world.set_config("sub", &[("count", "1")]).unwrap();
    assert_eq!(world.hooks("sub/0"), ["pre-series-upgrade"]);
    assert_refused(world.set_leader("sub/1"), "pinned");
    world.complete_series_upgrade(0).unwrap();
    assert_eq!(
        world.hooks("sub/0"),
        ["post-series-upgrade", "config-changed"]
    );
}

#[test]
fn output_and_statuses_are_reported() {
    let world = World::settled(V3_6);
    let script = "echo out; echo err >&2; juju-log -l error -- -bad; juju-log -l loud odd
        status-set blocked 'no disk'; application-version-set 1.2";
    world.on("sub/1", "update-status", script);
    world.update_status("sub/1").unwrap();
    let run = world.run_next_hook("sub/1").unwrap().unwrap();
    assert_eq!((run.exit_code, run.calls.len()), (Some(0), 4));
    assert_eq!(run.calls[2].args, ["blocked", "no disk"]);

    let log = world.debug_log(Level::Trace);
    for (message, level) in [
        ("out", Level::Debug),
        ("err", Level::Warning),
        ("-bad", Level::Error),
        ("odd", Level::Info),
    ] {
        assert_eq!(
            log.iter()
                .find(|line| line.message == message)
                .unwrap()
                .level,
            level
        );
    }
    assert_eq!(world.debug_log(Level::Warning).len(), 2);
    let history: Vec<_> = world
        .status_history("sub/1")
        .unwrap()
        .iter()
        .map(|status| status.state.to_string())
        .collect();
    assert_eq!(history, ["waiting", "maintenance", "unknown", "blocked"]);
    assert_eq!(world.workload_version("sub").unwrap(), "1.2");
    let table = world.status_table();
    assert!(table.contains("stand-in (not real Juju)"), "{table}");
    assert!(
        table.ends_with("  sub/1    blocked   idle            10.0.1.5  no disk\n"),
        "{table}"
    );
}

#[test]
fn the_background_runs_due_hooks_and_retries_a_failed_one() {
    let charm = Charm::new()
        .file("on-install", "[ -e tried ] || { touch tried; exit 1; }")
        .file("on-update-status", "status-set active");
    let world = World::deployed(V3_6, &charm);
    let _background = world.run_in_background(Duration::from_millis(200));
    wait_until(|| world.status("sub/1").unwrap().state == Workload::Active);
    assert_eq!(names(&world.runs(), "sub/1")[..2], ["install", "install"]);
}
