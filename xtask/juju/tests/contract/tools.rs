//! What each hook tool prints, refuses and commits.

use std::fs;

use juju_standin::Version::{V2_9, V3_6, V4_0};
use serde_json::{Value, json};

use crate::fixture::{World, assert_refused};

#[test]
fn readers_print_what_juju_prints() {
    let world = World::settled(V3_6);
    for (script, expected) in [
        ("is-leader", "True"),
        ("is-leader --format json", "true"),
        (
            "config-get --format=json",
            r#"{"flag":false,"text":"a\u003cb"}"#,
        ),
        (
            "config-get --all --format=json",
            r#"{"count":null,"flag":false,"text":"a\u003cb"}"#,
        ),
        ("config-get colour --format=json", "null"),
        ("config-get count", ""),
        ("leader-get --format=json", "{}"),
        ("leader-get key --format=json", "null"),
        ("state-get --format=json", "null"),
        ("state-get key --format=json", "\"\""),
        (
            "state-set key=; state-get --format=json; state-delete key",
            r#"{"key":""}"#,
        ),
        ("relation-ids nothing --format=json", "[]"),
        ("relation-list -r db:3 --app --format=json", "\"db\""),
        ("network-get host --bind-address", "10.0.0.5"),
        (
            "network-get host | grep -c -e interfacename: -e ' address:'",
            "2",
        ),
        ("unit-get private-address", "10.0.0.5"),
        ("status-set waiting; status-get", "waiting"),
        ("open-port 179; opened-ports", ""),
        ("opened-ports", "179/tcp"),
    ] {
        assert_eq!(world.sh("sub/0", script), expected, "{script}");
    }

    let json = |script| serde_json::from_str::<Value>(&world.sh("sub/0", script)).unwrap();
    let addresses = json!([{"hostname": "", "value": "10.0.0.5", "cidr": "10.0.0.0/24"}]);
    assert_eq!(
        json("network-get host --format=json"),
        json!({
            "bind-addresses": [{"mac-address": "02:00:00:00:00:01", "interface-name": "eth0", "addresses": addresses}],
            "egress-subnets": ["10.0.0.5/32"],
            "ingress-addresses": ["10.0.0.5"],
        })
    );
    let goal = json("goal-state --format=json");
    assert_eq!(
        goal["relations"]["db"]
            .as_object()
            .unwrap()
            .keys()
            .collect::<Vec<_>>(),
        ["db", "db/0", "db/1"]
    );
    assert_eq!(goal["units"]["sub/0"]["status"], "waiting");
}

#[test]
fn bad_arguments_exit_2_and_failures_exit_1() {
    let world = World::settled(V3_6);
    for (script, expected) in [
        ("relation-list", "2 ERROR no relation id specified"),
        (
            "relation-get -r 3 - db",
            "2 ERROR expected unit name, got application name \"db\"",
        ),
        (
            "relation-set -r 3 a=1 a=2",
            "2 ERROR key \"a\" specified more than once",
        ),
        ("relation-set -r 3 a", "2 ERROR expected \"key=value\""),
        ("config-get --all text", "2 ERROR cannot use"),
        (
            "status-set error",
            "2 ERROR invalid status \"error\", expected one of [maintenance blocked waiting active]",
        ),
        (
            "status-set blocked '-x is bad'",
            "2 ERROR option provided but not defined",
        ),
        ("juju-log", "2 ERROR no message specified"),
        ("application-version-set", "2 ERROR no version specified"),
        (
            "leader-set --file -",
            "2 ERROR option provided but not defined",
        ),
        (
            "resource-get blob --format=json",
            "2 ERROR option provided but not defined",
        ),
        (
            "leader-set a=1",
            "1 ERROR cannot write leadership settings: cannot write settings: not the leader",
        ),
        (
            "status-set --application active",
            "1 ERROR this unit is not the leader",
        ),
        ("state-get --strict key", "1 ERROR \"key\" not found"),
        ("resource-get blob", "1 ERROR could not download resource"),
        ("network-get nothing", "1 ERROR undefined endpoint"),
        ("JUJU_CONTEXT_ID=ended is-leader", "1 ERROR bad request"),
        (
            "JUJU_CONTEXT_ID= is-leader",
            "1 ERROR JUJU_CONTEXT_ID not set",
        ),
    ] {
        let found = world.error_of("sub/1", script);
        assert!(found.starts_with(expected), "{script}: {found}");
    }
}

#[test]
fn arguments_are_trimmed_and_files_are_not() {
    let world = World::settled(V3_6);
    let script = r#"printf '%s' '{"file": " x\n", "both": "file"}' | relation-set -r 3 --file - 'arg= x ' both=arg ingress-address=
        relation-get -r 3 arg sub/0"#;
    assert_eq!(world.sh("sub/0", script), "x");
    let bag = world.relation_data(3, "sub/0").unwrap();
    assert_eq!(
        [&bag["file"], &bag["arg"], &bag["both"]],
        [" x\n", "x", "arg"]
    );
    assert!(!bag.contains_key("ingress-address"));
}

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
fn each_version_lacks_its_tools() {
    let world = World::settled(V4_0);
    assert_eq!(
        world.exec("sub/0", "leader-get").unwrap().exit_code,
        Some(127)
    );
    assert_refused(
        world.set_leader_settings("sub", &[("k", "v")]),
        "no leader settings",
    );
    let world = World::settled(V2_9);
    assert_eq!(
        world.exec("sub/0", "secret-get").unwrap().exit_code,
        Some(127)
    );
    assert_refused(world.add_secret("bgp", &[("password", "x")]), "no secrets");
}

#[test]
fn attaching_a_resource_upgrades_the_charm_and_an_empty_one_is_served() {
    let world = World::settled(V3_6);
    let file = world.dir.path().join("upload");
    for content in ["", "data"] {
        fs::write(&file, content).unwrap();
        world.attach_resource("sub", "blob", &file).unwrap();
        assert_eq!(world.hooks("sub/0"), ["upgrade-charm", "config-changed"]);
        let path = world.exec("sub/0", "resource-get blob").unwrap().stdout;
        assert!(
            path.ends_with("/unit-sub-0/resources/blob/blob.tgz"),
            "{path:?}"
        );
        assert_eq!(fs::read_to_string(path).unwrap(), content);
    }
    assert_refused(
        world.attach_resource("sub", "other", &file),
        "unrecognized resource",
    );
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
