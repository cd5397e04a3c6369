//! What must hold at every step of every scenario.

use calico_charm::flavor::Flavor;
use calico_charm::juju::{Event, State::Active, State::Blocked, Subject};

use crate::model::calico::{key, range_of};
use crate::model::cni::THROWAWAY;
use crate::model::datastore::{CUSTOM, RECORD, Store};
use crate::model::effect::{BETWEEN_HOOKS, Effect, Record};
use crate::model::{Outcome, State, Unit, api, etcd};

/// Every BGP and registry password in the scenarios begins with this.
pub const PASSWORD_MARK: &str = "bgp-password-value";
const SECRETS: [&str; 4] = [
    PASSWORD_MARK,
    etcd::KEY_MARK,
    api::TOKEN,
    api::ACCOUNT_TOKEN,
];

/// How the command begins with which a hook has its timer run pending work.
pub const TIMER_START: &str = "systemctl start --no-block calico-charm-";

pub const CONTROLLER: &str = "Deployment/calico-kube-controllers";

/// The end of the log, and every unit's status.
pub fn trace(state: &State) -> String {
    let log = &state.juju.log;
    let mut lines = log[log.len().saturating_sub(25)..].to_vec();
    let statuses = state.juju.agents.iter();
    lines.extend(statuses.map(|(unit, agent)| format!("{unit}: {:?}", agent.status)));
    let juju = &state.juju;
    lines.push(format!(
        "Juju {}, leader {:?}, seed {:?}",
        juju.major, juju.leader, state.seed
    ));
    lines.join("\n")
}

/// Any effect but a status, the times kept for statuses, the unit's private files, a start of its
/// timer and a throwaway pod.
pub fn is_write(record: &Record) -> bool {
    match &record.effect {
        Effect::Status(..) => false,
        Effect::EtcdPut(key) | Effect::EtcdDelete(key) => key != "/charm/calico/conditions",
        Effect::Apply(path) | Effect::Patch(path) | Effect::Delete(path)
            if *path == format!("{RECORD}conditions") =>
        {
            false
        }
        Effect::WriteFile(path) | Effect::RemoveFile(path) => {
            !path.starts_with("/var/lib/calico-charm/")
                && !path.starts_with("/run/calico-charm-calico-")
        }
        Effect::Apply(path) | Effect::Delete(path) => !path.starts_with(THROWAWAY),
        Effect::Command(command) => !command.starts_with(TIMER_START),
        _ => true,
    }
}

/// The installing or removing of the unit's timer, which disturbs no workload.
pub fn concerns_only_the_timer(effect: &Effect) -> bool {
    match effect {
        Effect::WriteFile(path) | Effect::RemoveFile(path) => {
            path.starts_with("/etc/systemd/system/calico-charm-calico-")
        }
        Effect::Command(line) => {
            line == "systemctl daemon-reload"
                || (line.starts_with("systemctl ") && line.contains(" calico-charm-calico-"))
        }
        _ => false,
    }
}

/// What a hook must not do when nothing has changed.
pub fn is_more_than_status(record: &Record) -> bool {
    !matches!(record.effect, Effect::Status(..))
}

pub fn is_shared_write(state: &State, record: &Record) -> bool {
    let unit = record.unit;
    let machine = &state.machines[&unit];
    match &record.effect {
        Effect::EtcdPut(written) | Effect::EtcdDelete(written) => {
            let own = [
                key("Node", &state.calico_name(unit)),
                key(
                    "FelixConfiguration",
                    &format!("node.{}", state.calico_name(unit)),
                ),
                format!("/charm/calico/units/calico/{unit}"),
                format!("/charm/calico/restarts/calico/{unit}"),
            ];
            let own_peers = key("BGPPeer", &format!("calico-{unit}-"));
            let is_of_own_node = || {
                let peer = state.etcds[0]
                    .json(written)
                    .filter(|it| it["kind"] == "BGPPeer");
                peer.is_some_and(|it| it["spec"]["node"] == state.calico_name(unit))
            };
            !own.contains(written) && !written.starts_with(&own_peers) && !is_of_own_node()
        }
        Effect::Apply(path) | Effect::Patch(path) | Effect::Delete(path) => {
            let pod = path
                .strip_prefix("Pod/")
                .and_then(|name| state.pods.running.get(name));
            let is_own_agent = pod.is_some_and(|pod| pod.is_agent() && pod.machine == unit);
            let is_own_throwaway = path.starts_with(&format!("{THROWAWAY}/calico-{unit}-"));
            let own = [
                format!("Node/{}", machine.node_name),
                format!("{CUSTOM}FelixConfiguration/node.{}", machine.node_name),
                format!("{RECORD}units.calico.{unit}"),
                format!("{RECORD}restarts.calico.{unit}"),
            ];
            !own.contains(path)
                && !path.starts_with(&format!("{CUSTOM}BGPPeer/calico-{unit}-"))
                && !is_own_agent
                && !is_own_throwaway
        }
        Effect::Command(command) => command.starts_with("/opt/calico"),
        _ => false,
    }
}

fn is_uninstalling(state: &State) -> bool {
    state.juju.leader_data().contains_key("calico.uninstall")
}

/// Whether this is a block with no address in use, in a pool that is disabled, or a claim to one.
fn is_spent(state: &State, store: Store, name: &str) -> bool {
    if !name.starts_with("/calico/ipam/") && !name.starts_with("CalicoIPAM") {
        return false;
    }
    let (calico, dashed) = (state.calico(store), name.replace(['.', ':'], "-"));
    let mut pools = calico.resources("IPPool").into_values();
    pools.any(|pool| {
        let range = range_of(&pool["spec"]["cidr"]).filter(|_| pool["spec"]["disabled"] == true);
        let blocks = range
            .into_iter()
            .flat_map(|range| range.subnets(range.max_prefix_len() - 6).unwrap().take(64));
        let mut named = blocks
            .filter(|block| dashed.ends_with(&block.to_string().replace(['.', ':', '/'], "-")));
        named.any(|block| calico.addresses_in(block) == 0)
    })
}

/// Called just before the effect happens.
pub fn check_effect(state: &State, record: &Record, leads: bool, late_reasons: &[&str]) {
    let fail = |why: &str| panic!("{why} in {}: {record:?}\n{}", record.event, trace(state));
    // After a refresh back to an earlier charm, no unit of this one may be left to lead.
    let is_handing_back = record.event == BETWEEN_HOOKS
        && matches!(&record.effect, Effect::EtcdDelete(key) if key.starts_with("/charm/calico/"));
    if !leads && !is_handing_back && is_shared_write(state, record) {
        fail("a follower wrote what the cluster shares");
    }
    if tells_a_secret(&format!("{:?}", record.effect)) {
        fail("a secret got out");
    }
    if is_uninstalling(state) {
        let is_active =
            matches!(&record.effect, Effect::Status(_, status) if status.state == Active);
        let has_agents = state
            .machines
            .keys()
            .any(|unit| state.machines[unit].up && state.agent_on(*unit).is_some());
        let deletes_data = match &record.effect {
            Effect::EtcdDelete(key) => key.starts_with("/calico/"),
            Effect::Delete(path) => path.starts_with(api::CRD),
            _ => false,
        };
        if is_active || (deletes_data && has_agents) {
            fail("active, or Calico's data deleted under an agent, in a full removal");
        }
        return;
    }
    match &record.effect {
        Effect::Status(Subject::Unit, status) if status.state == Active => {
            let mut reasons = reasons_not_to_be_active(state, record.unit).into_iter();
            if let Some(why) = reasons.find(|at| !late_reasons.contains(at)) {
                fail(&format!("active although {why}"));
            }
        }
        Effect::EtcdDelete(key) if is_spent(state, Store::Etcd(0), key) => {}
        Effect::Delete(path) if is_spent(state, Store::Kubernetes, path) => {}
        Effect::EtcdPut(key) | Effect::EtcdDelete(key)
            if key.starts_with("/calico/ipam/") && !may_write_addresses(state, Store::Etcd(0)) =>
        {
            fail("the charm wrote to IPAM")
        }
        Effect::Apply(path) | Effect::Patch(path) | Effect::Delete(path)
            if path.starts_with("CalicoIPAM") && !may_write_addresses(state, Store::Kubernetes) =>
        {
            fail("the charm wrote to IPAM")
        }
        Effect::Delete(path) if path.starts_with(api::CRD) => fail("the charm deleted a CRD"),
        _ => {}
    }
    // The target of a move holds only an outdated copy.
    let stores = match state.live_store() {
        Store::Etcd(_) => Vec::from_iter((0..state.etcds.len()).map(Store::Etcd)),
        Store::Kubernetes => vec![Store::Kubernetes],
    };
    for store in stores {
        let is_deleted = |name: &str| match &record.effect {
            Effect::EtcdDelete(deleted) => {
                store != Store::Kubernetes && *deleted == key("IPPool", name)
            }
            Effect::Delete(path) => {
                store == Store::Kubernetes && *path == format!("{CUSTOM}IPPool/{name}")
            }
            Effect::Command(command) => command.split(' ').any(|word| word == name),
            _ => false,
        };
        if !matches!(
            record.effect,
            Effect::EtcdDelete(_) | Effect::Delete(_) | Effect::Command(_)
        ) {
            continue;
        }
        let etcd = state.calico(store);
        for (name, pool) in etcd.resources("IPPool") {
            let range = range_of(&pool["spec"]["cidr"]);
            if is_deleted(&name) && range.is_some_and(|at| etcd.addresses_in(at) > 0) {
                fail("a pool in use was deleted");
            }
        }
    }
}

/// Under the lock; or after a move's switch, for a pod that got its address too late to be copied.
fn may_write_addresses(state: &State, store: Store) -> bool {
    let has_agent_elsewhere = |unit: &Unit| {
        state
            .plugins_datastore(*unit)
            .is_ok_and(|(used, _)| used != store)
    };
    state.ready_in(store) == Some(false) || state.machines.keys().any(has_agent_elsewhere)
}

fn check_one_is_unlocked(state: &State) {
    let is_unlocked = |store| state.ready_in(store) == Some(true);
    let both =
        is_unlocked(Store::Kubernetes) && (0..state.etcds.len()).map(Store::Etcd).any(is_unlocked);
    assert!(!both, "two datastores are unlocked\n{}", trace(state));
}

/// Called just after the effect.
pub fn check_written(state: &State, record: &Record) {
    check_one_is_unlocked(state);
    let is_told = |bytes: &[u8]| tells_a_secret(&String::from_utf8_lossy(bytes));
    let is_exposed = match &record.effect {
        Effect::WriteFile(path) => state.machines[&record.unit]
            .file(path)
            .is_some_and(|file| file.mode != 0o600 && is_told(&file.contents)),
        Effect::EtcdPut(key) => {
            let mut entries = state.etcds.iter().filter_map(|etcd| etcd.entries.get(key));
            entries.any(|entry| is_told(&entry.value))
        }
        Effect::Apply(path) | Effect::Patch(path) if !path.starts_with("Secret/") => {
            (state.api.get(path)).is_some_and(|object| tells_a_secret(&object.to_string()))
        }
        _ => false,
    };
    assert!(!is_exposed, "others can read a secret: {record:?}");
}

pub fn check_outcome(state: &State, outcome: &Outcome) {
    let fail = |why: &str| panic!("{why}: {outcome:#?}\n{}", trace(state));
    if outcome.error.is_some() && !outcome.disturbed {
        fail("trouble must be a status, not a hook error");
    }
    if matches!(outcome.event, Event::Hook(_)) && outcome.time.as_secs() >= 20 {
        fail("a hook took too long");
    }
    let told = [&outcome.error, &outcome.result.failure]
        .into_iter()
        .flatten();
    let mut told = told
        .chain(&outcome.log)
        .chain(outcome.result.values.values());
    if told.any(|text| tells_a_secret(text)) {
        fail("a secret got out");
    }

    // A hook about another machine's unit changes nothing here, and may leave the status as it is.
    let agent = &state.juju.agents[&outcome.unit];
    let is_of_stranger = |unit: &String| *unit != agent.principal && !unit.starts_with("etcd");
    let must_report = matches!(&outcome.event, Event::Hook(name) if !name.starts_with("peers-"))
        && !(state.juju.major >= 4 && outcome.remote_unit.as_ref().is_some_and(is_of_stranger));
    if !must_report || outcome.disturbed || agent.dying {
        return;
    }
    let reported = agent.status.as_ref().map(|status| status.state);
    if reported == Some(Active)
        && let Some(why) = reasons_not_to_be_active(state, outcome.unit).first()
    {
        fail(&format!("still active although {why}"));
    }
    if reported != Some(Blocked) && datastore_ready(state, outcome.unit) == Some(false) {
        fail("not blocked although the datastore is locked");
    }
}

/// Called after each step of the cluster.
pub fn check_agents(state: &State) {
    check_one_is_unlocked(state);
    for pod in state.pods.running.values().filter(|pod| pod.is_agent()) {
        let service = state.machines[&pod.machine].services.container.as_ref();
        let both = pod.env.is_some() && service.is_some_and(|at| at.env.is_some());
        assert!(!both, "two agents run on {}\n{}", pod.machine, trace(state));
    }
}

fn tells_a_secret(text: &str) -> bool {
    SECRETS.iter().any(|secret| text.contains(secret))
}

pub fn check_etcd_holds_no_secret(state: &State) {
    for entry in state.etcds.iter().flat_map(|etcd| etcd.entries.values()) {
        let text = String::from_utf8_lossy(&entry.value);
        assert!(!tells_a_secret(&text), "{} holds a secret", entry.key);
    }
}

/// Calico's ready flag in the datastore that the unit's agent uses. On etcd, as the unit can read it
/// from the oldest that it has heard of.
fn datastore_ready(state: &State, unit: Unit) -> Option<bool> {
    let on_kubernetes = serde_json::json!({"name": "DATASTORE_TYPE", "value": "kubernetes"});
    let by_agent = state.agent_on(unit).map(|agent| {
        let env = agent.template["spec"]["containers"][0]["env"].as_array();
        env.is_some_and(|env| env.contains(&on_kubernetes))
    });
    if by_agent.unwrap_or_else(|| state.live_store() == Store::Kubernetes) {
        return state
            .ready_in(Store::Kubernetes)
            .filter(|_| state.api.outage.is_none());
    }
    let members = state.juju.agents[&unit].view.values().flatten();
    let mut bags = members.map(|(_, bag)| bag);
    let bag = bags.find(|bag| bag.contains_key("client_cert"))?;
    let etcd = state.dial(bag.get("connection_string")?, &bag["client_cert"]);
    state.etcds[etcd.ok()?].datastore_ready()
}

/// An agent that is not ready only for want of BGP sessions serves its pods, if VXLAN carries their
/// traffic or the missing peers' machines are down.
pub fn agent_serves(state: &State, unit: Unit) -> bool {
    let pools = state.live().resources("IPPool").into_values();
    let mut modes = pools.map(|pool| pool["spec"]["vxlanMode"].clone());
    let misses_only_the_dead = || {
        let is_dead = |peer| {
            let mut dead = state.machines.values().filter(|machine| !machine.up);
            dead.any(|machine| machine.addresses.iter().any(|at| at.addr() == peer))
        };
        let mut missing = state.bgp_sessions(unit);
        missing.retain(|session| !session.established);
        !missing.is_empty() && missing.iter().all(|session| is_dead(session.peer))
    };
    state.agent_on(unit).is_some_and(|agent| {
        let has_felix = agent.env.is_some() && state.felix_is_ready(agent);
        agent.ready
            || (has_felix
                && (misses_only_the_dead()
                    || modes.all(|mode| mode.is_string() && mode != "Never")))
    })
}

/// Every reason why the unit must not be active.
#[rustfmt::skip]
pub fn reasons_not_to_be_active(state: &State, unit: Unit) -> Vec<&'static str> {
    let mut pods = state.pods.running.values();
    let needs = [
        (datastore_ready(state, unit) == Some(true), "the datastore is not known to be ready"),
        (state.api.outage.is_none(), "the API server is out"),
        (agent_serves(state, unit), "the node's agent is not ready"),
        (pods.any(|pod| pod.workload == CONTROLLER && pod.ready), "no policy controller is available"),
        (state.flavor() == Flavor::Calico || state.flannel_works(unit), "Flannel does not carry the node's traffic"),
    ];
    needs.into_iter().filter(|(is_met, _)| !is_met).map(|(_, reason)| reason).collect()
}
