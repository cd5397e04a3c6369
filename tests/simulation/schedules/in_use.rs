//! What pods and the operator rely on, and no step may take away.

use std::collections::{BTreeMap, BTreeSet};

use calico_charm::flavor::Flavor;
use ipnet::IpNet;
use serde_json::{Value, json};

use crate::budget::Budget;
use crate::model::calico::key;
use crate::model::calico::range_of;
use crate::model::{Model, State, Unit};
use crate::others::Foreign;
use crate::promises::trace;

const ADDRESSES: &str = "/calico/ipam/v2/";

#[derive(Clone, Default)]
pub struct InUse {
    pub has_operators_lock: bool,
    /// This charm has taken the cluster over or deployed it, and has seen its agents ready.
    pub is_established: bool,
    pub has_lost_rollout: bool,
    pub budget: Budget,
    ignores_budget: bool,
    /// Each as it was made.
    pub foreign: BTreeMap<Foreign, Value>,
    /// Keys in etcd, each with a part of its value.
    kept: Vec<(String, &'static str)>,
    /// Calico 2's allocations, without which the datastore must not be ready.
    to_be_copied: Vec<String>,
    subnets: BTreeMap<Unit, IpNet>,
    had_an_agent: BTreeSet<Unit>,
}

impl InUse {
    /// For a move, which replaces the agents all at once.
    pub fn without_budget() -> Self {
        Self {
            ignores_budget: true,
            ..Self::default()
        }
    }

    /// Adds an operator's own work to a cluster that has Calico 3's data.
    pub fn in_cluster(model: &Model) -> Self {
        let mut in_use = Self::default();
        if model.state().etcds[0].datastore_ready().is_some() {
            let spare = json!({"cidr": "172.30.0.0/16", "disabled": true});
            model.calicoctl("IPPool", "spare", spare);
            let felix = json!({"chainInsertMode": "Append"});
            model.calicoctl("FelixConfiguration", "default", felix);
            in_use.kept = vec![(key("FelixConfiguration", "default"), "Append")];
            if model.state().flavor() == Flavor::Calico {
                let router = json!({"peerIP": "10.0.0.2", "asNumber": 65002});
                model.calicoctl("BGPPeer", "rack", router);
                in_use.kept.push((key("BGPPeer", "rack"), "65002"));
            }
        }
        let state = model.state();
        let (etcd, pools) = (&state.etcds[0], key("IPPool", ""));
        let entries = etcd.under(&pools).chain(etcd.under(ADDRESSES));
        in_use.kept.extend(entries.map(|at| (at.key.clone(), "")));
        let old = etcd.v2.iter().filter(|(_, value)| !value.is_empty());
        let old = old.filter(|(key, _)| key.starts_with(ADDRESSES));
        in_use.to_be_copied = old.map(|(key, _)| key.clone()).collect();
        in_use
    }

    pub fn check(&mut self, state: &State) {
        self.is_established = self.is_established || is_established(state);
        let harm = self.harm_in_etcd(state).or(self.harm_on_machines(state));
        let harm = harm
            .or(self.harm_to_others(state))
            .or(harmful_option(state));
        let over_budget = self
            .budget
            .harm(state)
            .filter(|_| self.is_established && !self.ignores_budget);
        if let Some(harm) = harm.or(over_budget) {
            panic!("{harm}\n{}", trace(state));
        }
    }

    fn harm_to_others(&self, state: &State) -> Option<String> {
        let (foreign, _) = self
            .foreign
            .iter()
            .find(|(it, made)| it.read(state) != **made)?;
        Some(format!("somebody else's {foreign:?} was changed"))
    }

    fn harm_in_etcd(&self, state: &State) -> Option<String> {
        let etcd = &state.etcds[0];
        let holds = |key: &str, part: &str| {
            let entry = etcd.entries.get(key);
            entry.is_some_and(|at| String::from_utf8_lossy(&at.value).contains(part))
        };
        if let Some((key, _)) = self.kept.iter().find(|(key, part)| !holds(key, part)) {
            return Some(format!("what was in use at {key} is gone"));
        }
        if self.has_operators_lock && etcd.datastore_ready() != Some(false) {
            return Some("the operator's lock was lifted".into());
        }
        let missing = self.to_be_copied.iter().find(|key| !holds(key, ""))?;
        (etcd.datastore_ready() == Some(true)).then(|| format!("unlocked without {missing}"))
    }

    fn harm_on_machines(&mut self, state: &State) -> Option<String> {
        for &unit in state.machines.keys() {
            if let Some(subnet) = state.lease_of(unit)
                && *self.subnets.entry(unit).or_insert(subnet) != subnet
            {
                return Some(format!("machine {unit} lost its subnet, and has {subnet}"));
            }
            if state
                .agent_on(unit)
                .is_some_and(|agent| agent.env.is_some())
            {
                self.had_an_agent.insert(unit);
            } else if self.had_an_agent.contains(&unit) && state.agent_lacks_image(unit) {
                return Some(format!(
                    "the agent of {unit} was stopped for one with no image"
                ));
            }
        }
        None
    }
}

fn is_established(state: &State) -> bool {
    let (etcd, record) = (&state.etcds[0], |name| format!("/charm/calico/{name}"));
    etcd.entries.contains_key(&record("config"))
        && !etcd.entries.contains_key(&record("upgrade"))
        && etcd.datastore_ready() == Some(true)
        && (etcd.json(&record("rollout")))
            .is_some_and(|at| !at["finished"].is_null() && at["takeover"].is_null())
}

fn harmful_option(state: &State) -> Option<String> {
    let pools = state.etcds[0].resources("IPPool");
    let ranges = Vec::from_iter(
        pools
            .values()
            .filter_map(|at| range_of(&at["spec"]["cidr"])),
    );
    state.machines.iter().find_map(|(&unit, machine)| {
        let is_in_pool = |own: &IpNet| ranges.iter().any(|range| range.contains(&own.addr()));
        let mtu = state
            .agent_on(unit)
            .map(|agent| agent.var("FELIX_VXLANMTU"));
        let harm = if machine.addresses.iter().any(is_in_pool) {
            "a pool over its address"
        } else if mtu.is_some_and(|mtu| mtu.parse().is_ok_and(|mtu: u32| mtu > machine.mtu)) {
            "an MTU above its link's"
        } else if state.felix_setting(unit, "bpfEnabled") == true {
            "eBPF without what it needs"
        } else {
            return None;
        };
        Some(format!("machine {unit} has {harm}"))
    })
}
