//! The README's commands with no stand-in for Calico, and an upgrade that was left locked.

use anyhow::Result;
use serde_json::Value;
use xtask::lab::{APPLICATION, Config, Lab, Workload};

use super::{CALICO, NO_USAGE_REPORTS, node_image_name, require};
use crate::manual;
use crate::stuck_upgrade::{assert_completed, put_on_record};
use crate::support::juju::{self, LEADER};
use crate::support::traffic;
use crate::support::workloads::{self, CONTROLLER};
use crate::support::{CONTROL_PLANE, WORKER, converge};

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn pods_talk_and_a_locked_upgrade_completes_under_either_leader() -> Result<()> {
    let real = require(&CALICO)?;
    let lab = &Lab::start(Config::default())?;
    lab.load_image(&node_image_name(), &real.node_image()?)?;
    let (option, value) = NO_USAGE_REPORTS;
    manual::deploy(lab, &["--config", &format!("{option}={value}")])?;
    println!("{}", lab.juju().status_table());
    traffic::start_pods(lab)?;
    traffic::assert_carried_by(lab, "vxlan.calico")?;

    // No hook is fired: the timers have to notice.
    lab.etcd().lock_datastore()?;
    lab.wait_until_all(Workload::Blocked)?;
    juju::assert_all(lab, Workload::Blocked, &["new pods", "upgrade-complete"])?;
    juju::run(lab, LEADER, "upgrade-complete", Value::Null)?;
    converge(lab)?;

    for leader in [CONTROL_PLANE, WORKER] {
        lab.juju().set_leader(&lab.unit(leader)?)?;
        lab.etcd().lock_datastore()?;
        let pod = lab.start_pod(&format!("stranded-{leader}"), WORKER)?;
        pod.wait_for_network_error()?;
        workloads::delete(lab, CONTROLLER)?;
        put_on_record(lab)?;
        lab.juju().update_status(&lab.unit(leader)?)?;
        converge(lab)?;
        assert_completed(lab)?;
        assert_eq!(lab.juju().leader(APPLICATION), Some(lab.unit(leader)?));
        pod.wait_for_address()?;
    }
    juju::assert_no_hook_failed(lab);
    traffic::wait_until_open(lab, true)
}
