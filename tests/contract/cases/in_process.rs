//! The stand-in that the quick tests and the simulation run the charm against.

use std::cell::Cell;

use calico_charm::juju::{Bag, Juju, UnitName};
use calico_charm::paths::JUJU_AGENTS;
use serde_json::json;

use crate::model::Model;
use crate::model::juju::Controller;
use crate::operator::fresh;
use crate::subject::{FOLLOWER, Hooks, LEADER, Subject};

const SECRET: &str = "secret:cv1m4f7mp25c76krs0hg";

pub struct InProcess {
    model: Model,
    last_unit: Cell<u32>,
}

impl InProcess {
    pub fn deploy(major: u32) -> Self {
        Self {
            model: fresh(major, LEADER, &[LEADER, FOLLOWER]),
            last_unit: FOLLOWER.into(),
        }
    }
}

impl Subject for InProcess {
    fn major(&self) -> u32 {
        self.model.state().juju.major
    }

    fn settle(&self) -> Hooks {
        let mut ran = Vec::new();
        let next = |unit| Some((unit, self.model.skip_next_hook(unit)?));
        while let Some((unit, hook)) = self.model.free_units().into_iter().find_map(next) {
            let remote = hook.remote.unwrap_or_default();
            ran.push((unit, Hooks::describe(&hook.name, &remote)));
        }
        Hooks(ran)
    }

    fn in_context(&self, unit: u32, ask: &mut dyn FnMut(&dyn Juju)) {
        self.model.exec(unit, ask);
    }

    fn principal_of(&self, unit: u32) -> UnitName {
        let state = self.model.state();
        let relation = Controller::cni_relation(state.machines[&unit].role);
        format!("{}/{unit}", state.juju.relations[&relation].application)
            .parse()
            .unwrap()
    }

    fn set_option(&self, name: &str, value: Option<&str>) {
        self.model.edit().juju.configure(&json!({name: value}));
    }

    fn attach_empty(&self, resource: &str) {
        self.model.edit().juju.attach(resource, b"");
    }

    fn add_secret(&self, password: &str) -> String {
        self.update_secret(SECRET, password);
        SECRET.into()
    }

    fn grant_secret(&self, uri: &str) {
        self.model.edit().juju.grant_secret(uri);
    }

    fn update_secret(&self, uri: &str, password: &str) {
        let content = Bag::from([("password".into(), password.into())]);
        self.model.edit().juju.put_secret(uri, content);
    }

    fn add_worker(&self) -> u32 {
        self.last_unit.update(|last| last + 1);
        self.model.add_unit(self.last_unit.get());
        self.last_unit.get()
    }

    fn remove_worker(&self, unit: u32, by_force: bool) {
        match by_force {
            true => self.model.edit().juju.forget_unit(unit),
            false => self.model.edit().juju.remove_unit(unit),
        }
    }

    fn remove_application(&self) {
        self.model.edit().remove_application();
    }

    fn has_agent_folder(&self, on: u32, unit: &UnitName) -> bool {
        let (state, folder) = (
            self.model.state(),
            format!("{JUJU_AGENTS}/unit-{}", unit.slug()),
        );
        let mut files = state.machines[&on].files.keys();
        files.any(|path| path.starts_with(&folder))
    }
}
