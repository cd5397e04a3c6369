//! Archives: what is refused, how they are unpacked, and what a refresh does.

use juju_standin::Version::{V2_9, V3_6, V4_0};
use juju_standin::{Quirks, Refresh};
use serde_json::{Value, json};

use crate::fixture::{CONFIG, Charm, Entry, METADATA, PEERS, World, assert_refused};

fn without_peers() -> Charm {
    Charm::new().file("metadata.yaml", METADATA)
}

#[test]
fn deploy_refuses_a_bad_archive() {
    for (version, charm, reason) in [
        (
            V3_6,
            Charm::new().without("dispatch"),
            "has no hooks nor dispatch file",
        ),
        (V3_6, Charm::new().without("metadata.yaml"), "not found"),
        (V3_6, Charm::new().file("../outside", ""), "out of scope"),
        (
            V3_6,
            Charm::new().file("metadata.yaml", "{name: sub, subordinate: true}"),
            "container scope",
        ),
        (
            V3_6,
            Charm::new().file("config.yaml", "options: {a: {type: strng}}"),
            "invalid config.yaml",
        ),
        (
            V3_6,
            Charm::new().file("config.yaml", "options: {a: {type: string, default: 1}}"),
            "expected string",
        ),
        (
            V3_6,
            Charm::new().file("actions.yaml", "juju-act: {}"),
            "reserved",
        ),
        (
            V2_9,
            Charm::new().file("config.yaml", "options: {a: {type: secret}}"),
            "unknown type",
        ),
        (
            V4_0,
            Charm::new().without("manifest.yaml"),
            "manifest not found",
        ),
    ] {
        let world = World::empty(version);
        assert_refused(world.deploy("sub", &world.pack(&charm)), reason);
    }
    for target in ["/elsewhere", "../../elsewhere"] {
        assert_refused(
            World::deployed(V3_6, &Charm::new().entry("hooks/stop", Entry::Link(target))).settle(),
            "symlink",
        );
    }
}

#[test]
fn refresh_deletes_what_the_old_archive_had_and_keeps_what_the_charm_made() {
    let old = Charm::new()
        .file("old", "")
        .entry("lib/", Entry::Directory)
        .file("kept", "1");
    let world = World::deployed(V3_6, &old);
    world.settle().unwrap();
    world.sh("sub/0", "touch made lib/made");
    let new = Charm::new()
        .entry("kept", Entry::File(0o750, "2".into()))
        .entry("hooks/stop", Entry::Link("../dispatch"));
    world.refresh_to(&new).unwrap();
    assert_eq!(world.hooks("sub/0"), ["upgrade-charm", "config-changed"]);
    let script = "test ! -e old; test ! -e lib; test -e made; stat -c %a kept; readlink hooks/stop; cat kept";
    assert_eq!(world.sh("sub/0", script), "750\n../dispatch\n2");
}

#[test]
fn a_held_unit_keeps_its_charm_and_settings_while_dropped_options_vanish() {
    let world = World::settled(V3_6);
    world
        .set_config("sub", &[("flag", "true"), ("count", "3"), ("text", "mine")])
        .unwrap();
    world.settle().unwrap();
    let config = CONFIG
        .replace("boolean, default: false", "string, default: Never")
        .replace("count", "total");
    let options = Refresh {
        held_units: vec!["sub/1".into()],
        ..Refresh::default()
    };
    world
        .refresh(
            "sub",
            &world.pack(&Charm::new().file("config.yaml", &config)),
            &options,
        )
        .unwrap();
    assert!(world.hooks("sub/1").is_empty());
    assert_eq!(
        Value::from(world.config("sub").unwrap()),
        json!({"flag": "Never", "text": "mine", "total": null})
    );
    assert_eq!(
        [
            world.sh("sub/0", "config-get flag"),
            world.sh("sub/1", "config-get flag")
        ],
        ["Never", "True"]
    );
    world.release_refresh("sub/1").unwrap();
    assert_eq!(
        world.hooks("sub/1"),
        ["upgrade-charm", "config-changed", "leader-settings-changed"]
    );
}

#[test]
fn a_unit_in_error_waits_unless_forced_and_then_skips_upgrade_charm() {
    let world = World::deployed(V3_6, &Charm::new().file("on-update-status", "exit 1"));
    world.update_status("sub/0").unwrap();
    world.settle().unwrap();
    world.refresh_to(&Charm::new()).unwrap();
    world.resolved("sub/0", true).unwrap();
    assert!(world.settle_unit("sub/0").unwrap()[0].failure.is_some());

    world
        .refresh(
            "sub",
            &world.pack(&Charm::new()),
            &Refresh {
                force_units: true,
                ..Refresh::default()
            },
        )
        .unwrap();
    world.resolved("sub/0", true).unwrap();
    let runs = world.settle_unit("sub/0").unwrap();
    assert_eq!(
        runs.iter()
            .map(|run| (run.name.as_str(), run.exit_code))
            .collect::<Vec<_>>(),
        [("update-status", Some(0))]
    );
}

#[test]
fn dropping_a_peer_endpoint_is_refused_only_by_4_0() {
    assert_refused(
        World::settled(V4_0).refresh_to(&without_peers()),
        "no corresponding peer relation",
    );
    for (dropped_peer_relation_lingers, ids) in [(false, "ring:4"), (true, "ring:0\nring:4")] {
        let world = World::settled(V3_6);
        world.set_quirks(Quirks {
            dropped_peer_relation_lingers,
            ..Quirks::default()
        });
        for charm in [without_peers(), Charm::new()] {
            world.refresh_to(&charm).unwrap();
            world.settle().unwrap();
        }
        assert_eq!(world.sh("sub/0", "relation-ids ring"), ids);
    }
}

#[test]
fn refresh_refuses_what_would_break_the_deployment() {
    let edited = |from, to| {
        Charm::new().file(
            "metadata.yaml",
            &format!("{}{PEERS}", METADATA.replace(from, to)),
        )
    };
    let other_base =
        Charm::new().file("manifest.yaml", "bases: [{name: ubuntu, channel: '24.04'}]");
    let world = World::settled(V3_6);
    for (charm, reason) in [
        (
            edited("name: sub", "name: other"),
            "cannot refresh \"sub\" to \"other\"",
        ),
        (edited("subordinate: true", ""), "subordinacy"),
        (edited("db: db", "store: db"), "would break relation"),
        (edited("db: db", "db: sql"), "would break relation"),
        (
            edited("db: db", "db: {interface: db, scope: container}"),
            "would break relation",
        ),
        (
            edited("scope: container", "scope: container, limit: 1"),
            "limit",
        ),
        (other_base.clone(), "not supported by charm"),
    ] {
        assert_refused(world.refresh_to(&charm), reason);
    }
    assert!(world.is_idle());
    world
        .refresh(
            "sub",
            &world.pack(&other_base),
            &Refresh {
                force: true,
                ..Refresh::default()
            },
        )
        .unwrap();
    assert_refused(
        World::settled(V4_0).refresh_to(&edited("db: db", "db: sql")),
        "cannot change interface",
    );
}
