//! The charm's objects in Kubernetes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::Value;
use xtask::lab::{AuditEvent, AuditMark, Charm, Lab, PROBE_NAMESPACE};

pub const AGENT: &str = "daemonset/calico-node";
pub const CONTROLLER: &str = "deployment/calico-kube-controllers";

/// How the charm's user agent begins.
const USER_AGENT: &str = "calico-charm/";
const NAMESPACE: &str = "--namespace=kube-system";

pub fn kubectl(lab: &Lab, args: &[&str]) -> Result<String> {
    lab.kubernetes().kubectl(&[&[NAMESPACE], args].concat())
}

pub fn get(lab: &Lab, object: &str) -> Result<Value> {
    lab.kubernetes().get(&[NAMESPACE, object])
}

pub fn exists(lab: &Lab, object: &str) -> Result<bool> {
    Ok(!kubectl(lab, &["get", "--ignore-not-found", object])?.is_empty())
}

/// Returns when its pods have gone too. The charm's timer may have made a new one by then.
pub fn delete(lab: &Lab, object: &str) -> Result<()> {
    let uid = || {
        kubectl(
            lab,
            &[
                "get",
                "--ignore-not-found",
                "-o=jsonpath={.metadata.uid}",
                object,
            ],
        )
    };
    let deleted = uid()?;
    kubectl(
        lab,
        &["delete", "--cascade=foreground", "--wait=false", object],
    )?;
    lab.watch_for(&format!("{object} is gone"), || {
        Ok((uid()? != deleted).then_some(()))
    })
}

/// Whether the workloads are up to date and available, and a DaemonSet has an agent for each unit.
pub fn are_rolled_out(lab: &Lab) -> Result<bool> {
    let has = |workload: &Value, counts: [&str; 3], wanted: usize| {
        let status = &workload["status"];
        status["observedGeneration"] == workload["metadata"]["generation"]
            && counts.iter().all(|count| status[count] == wanted)
    };
    let agents = [
        "currentNumberScheduled",
        "updatedNumberScheduled",
        "numberAvailable",
    ];
    let controllers = ["replicas", "updatedReplicas", "availableReplicas"];
    if lab.charm() == Charm::Canal {
        return Ok(has(&get(lab, CONTROLLER)?, controllers, 1));
    }
    let both = lab.kubernetes().get(&[NAMESPACE, AGENT, CONTROLLER])?;
    let units = lab.juju().units(lab.application()).len();
    Ok(has(&both["items"][0], agents, units) && has(&both["items"][1], controllers, 1))
}

/// Every pod that either workload has ever had, and the restarts of those that are left.
#[derive(Debug, PartialEq, Eq)]
pub struct PodHistory {
    scheduled: BTreeSet<String>,
    restarts: BTreeMap<String, String>,
}

impl PodHistory {
    pub fn read(lab: &Lab) -> Result<Self> {
        let names = "--output=jsonpath={.items[*].involvedObject.name}";
        let filter = "--field-selector=reason=Scheduled";
        let scheduled = kubectl(lab, &["get", "events", filter, names])?;
        let counts = "--output=jsonpath={range .items[*]}{.metadata.name}=\
                      {.status.containerStatuses[0].restartCount} {end}";
        let restarts = kubectl(lab, &["get", "pods", counts])?;
        let restarts = restarts.split(' ').filter_map(|pod| pod.split_once('='));
        Ok(Self {
            scheduled: scheduled.split_whitespace().map(Into::into).collect(),
            restarts: restarts.map(|(pod, n)| (pod.into(), n.into())).collect(),
        })
    }

    /// The pods that are there now.
    pub fn present(&self) -> impl Iterator<Item = &str> {
        self.restarts.keys().map(String::as_str)
    }

    /// Checks that each pod has been replaced since, once, by one that has not restarted.
    #[track_caller]
    pub fn assert_replaced_once(&self, lab: &Lab) -> Result<()> {
        let now = Self::read(lab)?;
        let new = now.scheduled.difference(&self.scheduled);
        let fresh: BTreeMap<_, _> = new.map(|pod| (pod.clone(), "0".to_owned())).collect();
        assert_eq!(now.restarts, fresh);
        assert_eq!(now.restarts.len(), self.restarts.len());
        Ok(())
    }
}

/// The charm's writes since the mark, by any unit, but for those of its throwaway pods.
pub fn writes(mark: &AuditMark) -> Result<Vec<AuditEvent>> {
    let mut writes = mark.writes_by(USER_AGENT)?;
    writes.retain(|write| !is_of_throwaway_pod(write));
    Ok(writes)
}

/// One write for each throwaway pod that was made since the mark.
pub fn proofs(mark: &AuditMark) -> Result<Vec<AuditEvent>> {
    let mut writes = mark.writes_by(USER_AGENT)?;
    writes.retain(|write| is_of_throwaway_pod(write) && write.verb != "delete");
    Ok(writes)
}

fn is_of_throwaway_pod(event: &AuditEvent) -> bool {
    event.object.namespace == PROBE_NAMESPACE && event.object.resource == "pods"
}

/// The units that wrote to `daemonsets` or `deployments` since the mark, once for each write.
pub fn writers_of(mark: &AuditMark, resource: &str) -> Result<Vec<String>> {
    let writes = writes(mark)?.into_iter();
    let writes = writes.filter(|write| write.object.resource == resource);
    Ok(writes.map(|write| unit_of(&write).to_owned()).collect())
}

/// The unit that the user agent names, as in `calico-charm/1.2.3 (calico/0)`.
pub fn unit_of(event: &AuditEvent) -> &str {
    event
        .user_agent
        .split(['(', ')'])
        .nth(1)
        .unwrap_or_default()
}
