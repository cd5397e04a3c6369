//! Relations: who sees what, and when.

use juju_standin::Version::{V3_6, V4_0};
use juju_standin::{Endpoint, Quirks};

use crate::fixture::{Charm, METADATA, World, assert_refused};

#[test]
fn a_subordinate_sees_only_its_own_principal() {
    let world = World::settled(V3_6);
    world.add_unit("worker", Some(0)).unwrap();
    world.settle().unwrap();
    let script = "relation-ids host; relation-list -r 2";
    assert_eq!(world.sh("sub/1", script), "host:2\nworker/0");
    assert_eq!(world.sh("sub/2", script), "host:2\nworker/1");
    assert_eq!(
        world.error_of("sub/0", "relation-list -r host:2"),
        "2 ERROR invalid value \"host:2\" for option -r: relation not found"
    );
    assert_eq!(world.sh("sub/0", "relation-list -r ring:0"), "sub/1\nsub/2");

    world
        .remove_relation(world.relation_between("sub", "worker").unwrap())
        .unwrap();
    world.settle().unwrap();
    assert_eq!(world.units("sub"), ["sub/0"]);
}

#[test]
fn members_appear_one_hook_at_a_time_on_a_second_relation() {
    let world = World::settled(V3_6);
    world
        .add_application("spare", &[Endpoint::provides("db", "db")])
        .unwrap();
    world.add_unit("spare", None).unwrap();
    world.add_unit("spare", None).unwrap();
    world.on("sub/0", "db-relation-joined", "relation-list --format=json");
    world.relate("sub:db", "spare").unwrap();
    assert_eq!(
        world.printed("sub/0"),
        [r#"["spare/0"]"#, r#"["spare/0","spare/1"]"#]
    );
    assert_eq!(world.sh("sub/0", "relation-ids db"), "db:3\ndb:4");
    assert_refused(world.relate("spare", "sub"), "already exists");
    assert_refused(world.relate("spare", "db"), "no relations found");
}

#[test]
fn a_members_bag_is_cached_until_its_next_hook() {
    let world = World::settled(V3_6);
    let read = "relation-get -r 3 --format=json url db/0";
    assert_eq!(world.sh("sub/0", read), "null");
    world
        .set_relation_data(3, "db/0", &[("url", "new")])
        .unwrap();
    assert_eq!(world.sh("sub/0", read), "null");
    assert_eq!(world.hooks("sub/0"), ["db-changed db/0"]);
    assert_eq!(world.sh("sub/0", read), "\"new\"");

    world.remove_unit("db/0").unwrap();
    world.on(
        "sub/0",
        "db-relation-departed",
        "relation-get url; relation-list; echo $JUJU_DEPARTING_UNIT",
    );
    assert_eq!(world.printed("sub/0"), ["new", "db/1", "db/0"]);
}

#[test]
fn a_relation_removed_by_force_cannot_be_read() {
    let world = World::settled(V3_6);
    world.set_quirks(Quirks {
        broken_has_no_remote_app: true,
        ..Quirks::default()
    });
    world.on(
        "sub/0",
        "db-relation-broken",
        "relation-get - db/0 2>&1; echo \"app=$JUJU_REMOTE_APP\"",
    );
    world.force_remove_relation(3).unwrap();
    assert_eq!(world.printed("sub/0"), ["ERROR permission denied", "app="]);
}

#[test]
fn juju_writes_private_address_only_before_4_0() {
    for (version, expected) in [(V3_6, true), (V4_0, false)] {
        let bag = World::settled(version).relation_data(2, "sub/1").unwrap();
        assert_eq!(bag["ingress-address"], "10.0.1.5");
        assert_eq!(bag.contains_key("private-address"), expected);
    }
}

#[test]
fn the_leader_hears_its_own_peer_write_unless_told_otherwise() {
    let world = World::settled(V4_0);
    world.sh("sub/0", "relation-set -r 0 --app k=1");
    assert_eq!(world.hooks("sub/0"), ["ring-changed"]);
    assert_eq!(world.sh("sub/1", "relation-get -r 0 --app k sub"), "1");
    world.sh(
        "sub/0",
        "relation-set -r 0 --app k=1; relation-set -r 0 mine=1",
    );
    assert!(world.hooks("sub/0").is_empty());

    world.set_quirks(Quirks {
        leader_misses_own_peer_write: true,
        ..Quirks::default()
    });
    world.sh("sub/0", "relation-set -r 0 --app k=2");
    let runs = world.settle().unwrap();
    assert_eq!(
        runs.iter().map(|run| &run.unit).collect::<Vec<_>>(),
        ["sub/1"]
    );
}

#[test]
fn a_value_that_always_differs_never_settles() {
    let world = World::settled(V3_6);
    world.on(
        "sub/0",
        "ring-relation-changed",
        "relation-set --app k=$JUJU_CONTEXT_ID",
    );
    world.sh("sub/0", "relation-set -r 0 --app k=1");
    assert_refused(world.settle_unit("sub/0"), "sub/0 ring-relation-changed");
}

#[test]
fn followers_are_kept_from_application_data() {
    let world = World::settled(V3_6);
    assert_eq!(
        world.error_of("sub/1", "relation-set -r 0 --app k=v"),
        "1 ERROR cannot write relation settings"
    );
    assert_eq!(
        world.error_of("sub/1", "relation-get -r 3 --app - sub"),
        "1 ERROR permission denied"
    );
    assert_eq!(
        world.sh("sub/0", "relation-get -r 3 --app - sub --format=json"),
        "{}"
    );
}

#[test]
fn a_limit_is_enforced() {
    let world = World::deployed(
        V3_6,
        &Charm::new().file(
            "metadata.yaml",
            &METADATA.replace("db: db", "db: {interface: db, limit: 1}"),
        ),
    );
    world
        .add_application("spare", &[Endpoint::provides("db", "db")])
        .unwrap();
    assert_refused(world.relate("sub", "spare"), "limit");
}
