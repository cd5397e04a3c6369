//! Showing that the charm wrote nothing.

use std::collections::BTreeMap;

use anyhow::Result;
use xtask::lab::{Lab, PROBE_NAMESPACE};

use super::workloads::{self, PodHistory};
use super::{calico, juju};

/// Any write changes a file's inode or its time of change. The timer's units are left out, since
/// they come and go with pending work.
const LIST_FILES: &str = "find /etc /opt /usr/local/bin -type f ! -path '/etc/systemd/*' \
                          -printf '%p %i %C@\n' | sort";

/// Checks that, while `action` ran, nothing was written to etcd, Kubernetes, Juju's data or a
/// machine's configuration, and no pod restarted.
pub fn assert_silent(lab: &Lab, action: impl FnOnce() -> Result<()>) -> Result<()> {
    lab.wait_for_node_labels()?;
    finish_proofs(lab)?;
    let mark = lab.kubernetes().audit_mark()?;
    let earlier_runs = lab.juju().runs().len();
    let before = (revisions(lab)?, files(lab)?, PodHistory::read(lab)?);

    action()?;

    let runs = lab.juju().runs().split_off(earlier_runs);
    assert!(!runs.is_empty(), "no hook ran, so silence shows nothing");
    for run in &runs {
        let mut tools = run.calls.iter().map(|call| call.tool.as_str());
        let writer = tools.find(|tool| ["leader-set", "relation-set", "state-set"].contains(tool));
        assert_eq!(writer, None, "in {} on {}", run.name, run.unit);
    }
    let writes = [workloads::writes(&mark)?, workloads::proofs(&mark)?].concat();
    assert!(writes.is_empty(), "written to Kubernetes: {writes:#?}");
    assert_eq!(revisions(lab)?, before.0, "written to etcd");
    assert_eq!(files(lab)?, before.1, "written to a machine");
    assert_eq!(PodHistory::read(lab)?, before.2);
    Ok(())
}

/// Sees out the throwaway pods that earlier changes call for, since they too write to the datastore.
///
/// It runs each unit's timer twice, as the first run may have begun before the last change.
pub fn finish_proofs(lab: &Lab) -> Result<()> {
    for (machine, at) in lab.machines().enumerate() {
        let start = format!("systemctl start {}", juju::timer_service(lab, machine)?);
        at.exec(&format!("{start}; {start}"))?;
    }
    // The kubelet frees a pod's address a moment after the pod is deleted.
    lab.wait_until("no throwaway pod has an endpoint or an address", || {
        Ok(!calico::allocations(lab)?.contains(PROBE_NAMESPACE))
    })
}

fn revisions(lab: &Lab) -> Result<BTreeMap<String, u64>> {
    let mut revisions = lab.etcd().revisions("/calico")?;
    revisions.retain(|key, _| !key.starts_with(calico::PROFILES));
    for prefix in ["/charm", "/coreos.com"] {
        revisions.extend(lab.etcd().revisions(prefix)?);
    }
    Ok(revisions)
}

fn files(lab: &Lab) -> Result<Vec<String>> {
    lab.machines().map(|at| at.exec(LIST_FILES)).collect()
}
