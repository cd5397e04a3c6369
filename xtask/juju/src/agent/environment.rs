//! The environment of a hook. It is built from nothing: there is no `HOME`, and `/snap/bin` is not on `PATH`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;

use super::context::Job;
use super::hook::{Hook, RelationEvent, RelationHook};
use super::host;
use crate::Version;
use crate::state::State;

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Default)]
struct Environment(BTreeMap<String, String>);

impl Environment {
    fn set(&mut self, name: &str, value: impl ToString) {
        self.0.insert(name.to_owned(), value.to_string());
    }
}

pub fn build(
    state: &mut State,
    name: &str,
    job: &Job,
    context_id: &str,
) -> Result<BTreeMap<String, String>> {
    let mut env = Environment::default();
    let unit = state.unit(name)?;
    let host = state.host_of(name)?;
    let inside = |path: PathBuf| host.machine.root_inside().join(path).display().to_string();
    env.set("JUJU_CHARM_DIR", inside(host::charm_dir(name)));
    env.set("CHARM_DIR", inside(host::charm_dir(name)));
    env.set("JUJU_UNIT_NAME", name);
    env.set(
        "JUJU_PRINCIPAL_UNIT",
        unit.principal.as_deref().unwrap_or_default(),
    );
    env.set("JUJU_MODEL_NAME", &state.name);
    env.set("JUJU_MODEL_UUID", &state.uuid);
    env.set("JUJU_MACHINE_ID", host.id);
    env.set("JUJU_VERSION", state.version.release());
    env.set("JUJU_AVAILABILITY_ZONE", "");
    env.set("JUJU_API_ADDRESSES", "controller.invalid:17070");
    env.set("CLOUD_API_VERSION", "");
    env.set("JUJU_CONTEXT_ID", context_id);
    env.set("JUJU_AGENT_SOCKET_ADDRESS", inside(host::socket_path()));
    env.set("JUJU_AGENT_SOCKET_NETWORK", "unix");
    env.set(
        "PATH",
        format!("{}:{SYSTEM_PATH}", inside(host::tools_dir(name))),
    );
    env.set("LANG", "C.UTF-8");
    env.set("TERM", "tmux-256color");
    env.set("DEBIAN_FRONTEND", "noninteractive");
    env.set("APT_LISTCHANGES_FRONTEND", "none");
    env.set("JUJU_HOOK_NAME", "");
    describe_proxies(&mut env, state);

    match job {
        Job::Hook(hook) => describe_hook(&mut env, state, hook),
        Job::Action { name, .. } => {
            env.set("JUJU_DISPATCH_PATH", format!("actions/{name}"));
            describe_action(&mut env, state, name);
        }
        Job::Exec {
            from_client: true, ..
        } => describe_action(&mut env, state, state.version.exec_program()),
        Job::Exec {
            from_client: false, ..
        } => {}
    }
    Ok(env.0)
}

fn describe_proxies(env: &mut Environment, state: &State) {
    for scheme in ["http", "https", "ftp", "no"] {
        let setting = |prefix: &str| {
            state
                .model_config
                .get(&format!("{prefix}{scheme}-proxy"))
                .cloned()
        };
        let variable = format!("{scheme}_proxy");
        env.set(
            &format!("JUJU_CHARM_{}", variable.to_uppercase()),
            setting("juju-").unwrap_or_default(),
        );
        if let Some(legacy) = setting("").filter(|value| !value.is_empty()) {
            env.set(&variable, &legacy);
            env.set(&variable.to_uppercase(), &legacy);
        }
    }
}

fn describe_action(env: &mut Environment, state: &mut State, name: &str) {
    let task = state.next_number("task") + 1;
    env.set("JUJU_ACTION_NAME", name);
    env.set("JUJU_ACTION_UUID", task);
    env.set("JUJU_ACTION_TAG", format!("action-{task}"));
}

fn describe_hook(env: &mut Environment, state: &State, hook: &Hook) {
    env.set("JUJU_DISPATCH_PATH", format!("hooks/{}", hook.name()));
    env.set("JUJU_HOOK_NAME", hook.name());
    match hook {
        Hook::Relation(RelationHook {
            id,
            endpoint,
            remote_app,
            event,
        }) => {
            let hides_app =
                *event == RelationEvent::Broken && state.quirks.broken_has_no_remote_app;
            env.set("JUJU_RELATION", endpoint);
            env.set("JUJU_RELATION_ID", format!("{endpoint}:{id}"));
            env.set("JUJU_REMOTE_APP", if hides_app { "" } else { remote_app });
            env.set("JUJU_REMOTE_UNIT", event.remote_unit().unwrap_or_default());
            if let RelationEvent::Departed { departing, .. } = event {
                env.set("JUJU_DEPARTING_UNIT", departing);
            }
        }
        Hook::SecretChanged { id, label, .. } => {
            env.set("JUJU_SECRET_ID", format!("secret:{id}"));
            env.set("JUJU_SECRET_LABEL", label);
        }
        Hook::PreSeriesUpgrade { base } => {
            env.set("JUJU_TARGET_SERIES", series_of(base));
            if state.version > Version::V2_9 {
                env.set("JUJU_TARGET_BASE", format!("ubuntu@{base}"));
            }
        }
        _ => {}
    }
}

fn series_of(base: &str) -> &str {
    match base {
        "16.04" => "xenial",
        "18.04" => "bionic",
        "20.04" => "focal",
        "22.04" => "jammy",
        "24.04" => "noble",
        other => other,
    }
}
