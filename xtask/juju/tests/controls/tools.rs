//! What each hook tool prints, refuses and commits.

use juju_standin::Version::V3_6;

use crate::fixture::{World, assert_refused};

#[test]
fn a_failed_hook_keeps_only_its_immediate_writes_but_a_failed_command_keeps_all() {
    let world = World::settled(V3_6);
    let script = "relation-set -r 3 k=v; state-set k=v; leader-set k=v; status-set --application blocked; exit 1";
    world.on("sub/0", "update-status", script);
    world.update_status("sub/0").unwrap();
    assert_eq!(world.hooks("sub/1"), ["leader-settings-changed"]);
    assert_eq!(world.leader_settings("sub").unwrap()["k"], "v");
    assert_eq!(world.status("sub").unwrap().to_string(), "blocked: ");
    assert!(!world.relation_data(3, "sub/0").unwrap().contains_key("k"));
    assert_eq!(world.sh("sub/0", "state-get k"), "");

    assert_eq!(world.exec("sub/0", script).unwrap().exit_code, Some(1));
    assert_eq!(world.relation_data(3, "sub/0").unwrap()["k"], "v");
    assert_eq!(world.sh("sub/0", "state-get k"), "v");
}

#[test]
fn state_over_its_quota_rejects_the_whole_commit() {
    let world = World::settled(V3_6);
    let run = world
        .exec(
            "sub/0",
            "relation-set -r 3 k=v; state-set k=$(printf %070000d 0)",
        )
        .unwrap();
    assert!(run.failure.unwrap().contains("max allowed value length"));
    assert!(!world.relation_data(3, "sub/0").unwrap().contains_key("k"));
}

#[test]
fn a_secret_stays_at_the_revision_first_read_until_refreshed() {
    let world = World::settled(V3_6);
    assert_refused(
        world.add_secret("bgp", &[("Pass_word", "one")]),
        "not valid",
    );
    let uri = world.add_secret("bgp", &[("password", "one")]).unwrap();
    let get = |flags: &str| world.sh("sub/0", &format!("secret-get {uri} password {flags}"));
    assert_eq!(
        world.error_of("sub/0", &format!("secret-get {uri}")),
        "1 ERROR permission denied"
    );
    world.grant_secret("bgp", "sub").unwrap();
    assert_eq!(get("--label mine"), "one");

    world.update_secret(&uri, &[("password", "two")]).unwrap();
    let runs = world.settle().unwrap();
    let [run] = &runs[..] else {
        panic!("only the unit that read it gets a hook: {runs:?}")
    };
    assert_eq!(
        [
            &run.name,
            &run.env["JUJU_SECRET_ID"],
            &run.env["JUJU_SECRET_LABEL"]
        ],
        ["secret-changed", &uri, "mine"]
    );
    assert_eq!(
        [get(""), get("--peek"), get(""), get("--refresh"), get("")],
        ["one", "two", "one", "two", "two"]
    );
    assert_eq!(
        world.sh("sub/0", "secret-get --label mine --format=json"),
        r#"{"password":"two"}"#
    );
    world.revoke_secret("bgp", "sub").unwrap();
    assert_eq!(
        world.error_of("sub/0", &format!("secret-get {uri}")),
        "1 ERROR permission denied"
    );
}
