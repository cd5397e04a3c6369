//! Which hooks run, and in what order. Juju keeps none between relations.

use crate::subject::{FOLLOWER, LEADER, Subject, unit};

#[track_caller]
fn assert_in_order(hooks: &[&str], expected: &[&str]) {
    let mut rest = hooks.iter();
    let missing = expected.iter().find(|hook| !rest.any(|it| it == *hook));
    assert_eq!(missing, None, "in {hooks:?}");
}

pub fn a_new_unit_starts_before_it_meets_anyone(juju: &dyn Subject) {
    let hooks = juju.settle();
    assert_in_order(
        &hooks.of(LEADER),
        &["install", "leader-elected", "config-changed", "start"],
    );
    let hooks = hooks.of(FOLLOWER);
    let principal = juju.principal_of(FOLLOWER).to_string();
    for (endpoint, remote) in [
        ("cni", &*principal),
        ("etcd", "etcd/0"),
        ("peers", "calico/0"),
    ] {
        let created = format!("{endpoint}-created");
        let [joined, changed] = ["joined", "changed"].map(|it| format!("{endpoint}-{it} {remote}"));
        assert_in_order(
            &hooks,
            &[
                "install",
                &created,
                "config-changed",
                "start",
                &joined,
                &changed,
            ],
        );
    }
    assert_eq!(
        hooks.contains(&"leader-settings-changed"),
        juju.major() < 4,
        "{hooks:?}"
    );
}

pub fn a_unit_leaves_its_relations_before_it_stops(juju: &dyn Subject) {
    let new = juju.add_worker();
    let (hooks, name) = (juju.settle(), unit(new));
    assert_eq!(
        hooks
            .of(FOLLOWER)
            .iter()
            .filter(|it| it.starts_with("peers"))
            .count(),
        2
    );
    let met = format!("cni-joined {}", juju.principal_of(new));
    assert_eq!(
        hooks.of(FOLLOWER).contains(&&*met),
        juju.major() >= 4,
        "{:?}",
        hooks.0
    );

    juju.remove_worker(new, false);
    let hooks = juju.settle();
    let own = hooks.of(new);
    assert_in_order(&own, &["etcd-departed etcd/0", "etcd-broken"]);
    // Juju 4 drops the unit when its own clock says so, whichever hooks have run by then.
    if juju.major() < 4 {
        assert_in_order(&own, &["etcd-broken", "stop", "remove"]);
    }
    if own.contains(&"stop") {
        assert_in_order(&own, &["peers-departed calico/0", "stop"]);
        assert_eq!(own.contains(&"peers-broken"), juju.major() >= 4, "{own:?}");
    }
    assert_in_order(&hooks.of(LEADER), &[&format!("peers-departed {name}")]);
    assert!(!juju.has_agent_folder(new, &name));
}

pub fn a_unit_removed_by_force_runs_no_hook(juju: &dyn Subject) {
    let new = juju.add_worker();
    juju.settle();
    juju.remove_worker(new, true);
    let (hooks, peers) = (juju.settle(), juju.peer_relation());
    assert_eq!(hooks.of(new), [""; 0]);
    juju.ask(LEADER, |tools| {
        assert_eq!(
            tools.application_units(),
            Ok(vec![unit(LEADER), unit(FOLLOWER)])
        );
        let lingers = tools.relation_list(&peers).unwrap().contains(&unit(new));
        let has_departed = hooks
            .of(LEADER)
            .contains(&&*format!("peers-departed {}", unit(new)));
        assert_ne!(lingers, has_departed);
        // Juju 4 sometimes goes on listing it, and its stand-ins always do.
        assert!(has_departed || juju.major() >= 4);
    });
}

pub fn only_juju_4_may_remove_an_application_without_hooks(juju: &dyn Subject) {
    juju.settle();
    juju.remove_application();
    let hooks = juju.settle();
    for number in [LEADER, FOLLOWER] {
        let hooks = hooks.of(number);
        // Whether Juju 4 does depends on its own clock. Its stand-ins never do.
        assert!(
            hooks.ends_with(&["stop", "remove"]) || juju.major() >= 4,
            "{hooks:?}"
        );
        assert!(!juju.has_agent_folder(number, &unit(number)));
        assert!(juju.has_agent_folder(number, &juju.principal_of(number)));
    }
}
