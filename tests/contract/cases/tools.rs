//! The hook tools, through the charm's own interface to them.

use calico_charm::juju::{self, Bag, Owner, State, Status};

use crate::subject::{APPLICATION, FOLLOWER, LEADER, Subject, unit};

fn bag(value: &str) -> Bag {
    Bag::from([("key".into(), value.into())])
}

pub fn only_the_leader_learns_the_units(juju: &dyn Subject) {
    let status = Status {
        state: State::Blocked,
        message: "-x is bad".into(),
    };
    for (number, leads) in [(LEADER, true), (FOLLOWER, false)] {
        juju.ask(number, |tools| {
            assert_eq!(tools.is_leader(), Ok(leads));
            let units = vec![unit(LEADER), unit(FOLLOWER)];
            assert_eq!(tools.application_units().ok(), leads.then_some(units));
            assert_eq!(
                tools.goal_state(),
                Ok(["cni", "etcd"].map(String::from).into())
            );
            assert_eq!(
                tools
                    .status_set(juju::Subject::Application, &status)
                    .is_ok(),
                leads
            );
            assert_eq!(tools.status_set(juju::Subject::Unit, &status), Ok(()));
        });
    }
}

pub fn a_subordinate_sees_other_principals_only_on_juju_4(juju: &dyn Subject) {
    let (own, other) = (juju.principal_of(FOLLOWER), juju.principal_of(LEADER));
    assert!(juju.has_agent_folder(FOLLOWER, &own) && !juju.has_agent_folder(FOLLOWER, &other));
    let relations = juju.ask(FOLLOWER, |tools| {
        let read = |id| {
            (
                tools.relation_app(&id).unwrap(),
                tools.relation_list(&id).unwrap(),
                id,
            )
        };
        Vec::from_iter(tools.relation_ids("cni").unwrap().into_iter().map(read))
    });
    let seen = Vec::from_iter(
        relations
            .iter()
            .map(|(app, units, _)| (app.clone(), units.clone())),
    );
    let expected = [&other, &own].map(|it| (it.application.clone(), vec![it.clone()]));
    assert_eq!(seen, expected[usize::from(juju.major() < 4)..]);

    let follower = unit(FOLLOWER);
    for (application, _, id) in &relations {
        let owner = Owner::Unit(&follower);
        let written = juju.ask(FOLLOWER, |tools| tools.relation_set(id, owner, &bag("v")));
        let read = juju
            .ask(FOLLOWER, |tools| tools.relation_get(id, owner))
            .unwrap();
        let is_own = *application == own.application;
        assert_eq!(
            (written.is_ok(), read.contains_key("key")),
            (is_own, is_own),
            "{written:?}"
        );
    }
    juju.settle();
}

pub fn leader_settings_end_with_juju_3(juju: &dyn Subject) {
    assert!(
        juju.ask(FOLLOWER, |tools| tools.leader_set(&bag("no")))
            .is_err()
    );
    let written = juju.ask(LEADER, |tools| tools.leader_set(&bag("v")));
    let (hooks, read) = (
        juju.settle(),
        juju.ask(FOLLOWER, |tools| tools.leader_get()),
    );
    if juju.major() >= 4 {
        return assert!(written.is_err() && read.is_err());
    }
    assert_eq!((written, read), (Ok(()), Ok(bag("v"))));
    assert_eq!(hooks.0, [(FOLLOWER, "leader-settings-changed".into())]);
}

pub fn the_leader_hears_its_own_write_to_the_peer_bag(juju: &dyn Subject) {
    let (peers, owner) = (juju.peer_relation(), Owner::Application(APPLICATION));
    let write = |unit| juju.ask(unit, |tools| tools.relation_set(&peers, owner, &bag("v")));
    assert!(write(FOLLOWER).is_err());
    assert_eq!(write(LEADER), Ok(()));
    let hooks = juju.settle();
    assert_eq!(
        [hooks.of(LEADER), hooks.of(FOLLOWER)],
        [["peers-changed"]; 2]
    );
    assert_eq!(
        juju.ask(FOLLOWER, |tools| tools.relation_get(&peers, owner)),
        Ok(bag("v"))
    );

    assert_eq!(write(LEADER), Ok(()));
    assert_eq!(juju.settle().0, [], "the same value is no change");
}

pub fn an_option_is_absent_until_it_is_set_even_to_nothing(juju: &dyn Subject) {
    let read = || {
        juju.ask(FOLLOWER, |tools| tools.config_get())
            .unwrap()
            .remove("image-registry")
    };
    assert_eq!(read(), None);
    for value in [Some(""), Some("mirror"), None] {
        juju.set_option("image-registry", value);
        let has_hook = juju.settle().of(FOLLOWER).contains(&"config-changed");
        // Juju 4 fires none for a reset.
        assert_eq!(has_hook, value.is_some() || juju.major() < 4, "{value:?}");
        assert_eq!(read(), value.map(Into::into));
    }
}

pub fn an_attached_resource_upgrades_the_charm(juju: &dyn Subject) {
    let get = || juju.ask(FOLLOWER, |tools| tools.resource_get("calico"));
    assert_eq!(get(), Ok(None));
    juju.attach_empty("calico");
    assert_eq!(juju.settle().of(FOLLOWER), juju.upgrade_hooks());
    assert!(get().unwrap().is_some_and(|path| path.is_absolute()));
}

pub fn a_grant_brings_no_hook_and_an_update_does(juju: &dyn Subject) {
    let get = |uri: &str| {
        let secret = juju.ask(FOLLOWER, |tools| tools.secret_get(uri));
        secret.map(|content| content["password"].expose().to_owned())
    };
    if juju.major() < 3 {
        return assert!(get("secret:cv1m4f7mp25c76krs0hg").is_err());
    }
    let uri = juju.add_secret("one");
    assert!(get(&uri).is_err());
    juju.grant_secret(&uri);
    assert_eq!(juju.settle().0, []);
    assert_eq!(get(&uri), Ok("one".into()));

    juju.update_secret(&uri, "two");
    assert_eq!(juju.settle().0, [(FOLLOWER, "secret-changed".into())]);
    assert_eq!(get(&uri), Ok("two".into()));
}
