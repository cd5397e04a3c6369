//! An upgrade that locked the datastore is completed wherever the leader sits.
//!
//! In each case the policy controller is missing, as it was when the earlier charms got stuck.

use anyhow::Result;
use juju_standin::{Level, RunKind};
use serde_json::json;
use xtask::lab::{Charm, Config, JujuChoice, Lab, Version, Workload};

use crate::support::juju::{self, CONTROLLER_DEPLOYED};
use crate::support::workloads::{self, CONTROLLER};
use crate::support::{CONTROL_PLANE, WORKER, agents, calico, converge, steps};

const EARLIER_CHARMS_RECORD: &str = "calico-v3-completion-needed";
const MACHINES: [usize; 2] = [CONTROL_PLANE, WORKER];
const OUR_RECORD: &str = "/charm/calico/upgrade";

#[test]
#[ignore = "a variant: run by cargo xtask test --all"]
fn completes_on_juju_2_9_through_calico_upgrade() -> Result<()> {
    let lab = start(Charm::Calico, Version::V2_9)?;
    lab.attach(&lab.upgrade_resource()?)?;
    completes_wherever_the_leader_sits(&lab)?;

    // Had the tool failed, the charm would have said so and set the flag itself.
    for machine in lab.machines() {
        assert!(machine.has_file("/opt/calico-upgrade/calico-upgrade")?);
    }
    for line in lab.juju().debug_log(Level::Warning) {
        assert!(!line.message.contains("going on without"), "{line}");
    }
    Ok(())
}

#[test]
fn completes_on_juju_3_6() -> Result<()> {
    completes_wherever_the_leader_sits(&start(Charm::Calico, Version::V3_6)?)
}

#[test]
fn completes_under_canal_on_juju_4_0_from_our_own_record() -> Result<()> {
    completes_wherever_the_leader_sits(&start(Charm::Canal, Version::V4_0)?)
}

fn start(charm: Charm, juju: Version) -> Result<Lab> {
    let lab = Lab::start(Config {
        juju: JujuChoice::Version(juju),
        ..Config::for_charm(charm)
    })?;
    lab.deploy()?;
    Ok(lab)
}

fn completes_wherever_the_leader_sits(lab: &Lab) -> Result<()> {
    steps!(
        lab,
        [
            on_a_control_plane_by_the_timer_alone,
            a_later_lock_is_not_lifted,
            on_a_worker,
            with_leadership_moving_midway,
            a_later_lock_is_not_lifted,
        ]
    );
    Ok(())
}

fn on_a_control_plane_by_the_timer_alone(lab: &Lab) -> Result<()> {
    let locked =
        json!({"clusterGUID": "0123456789abcdef0123456789abcdef", "datastoreReady": false});
    calico::create(lab, "ClusterInformation", "default", locked)?;
    // So that the hooks are over before any agent is up.
    MACHINES
        .iter()
        .try_for_each(|&at| agents::hold_back(lab, at))?;
    lab.juju().set_leader(&lab.unit(CONTROL_PLANE)?)?;
    put_on_record(lab)?;
    lab.juju().settle()?;
    assert_eq!(lab.etcd().datastore_ready()?, Some(false));
    juju::assert_all(
        lab,
        Workload::Blocked,
        &["datastore", "new pods", "upgrade"],
    )?;

    let hooks = lab.juju().runs().len();
    MACHINES
        .iter()
        .try_for_each(|&at| agents::let_go(lab, at))?;
    lab.watch_for("the timer has made every unit active", || {
        Ok(lab.are_all(Workload::Active)?.then_some(()))
    })?;
    let since = lab.juju().runs().split_off(hooks);
    assert!(since.iter().all(|run| run.kind == RunKind::Exec));
    assert_completed(lab)
}

fn a_later_lock_is_not_lifted(lab: &Lab) -> Result<()> {
    lab.etcd().lock_datastore()?;
    juju::repeat_hooks(lab)?;
    assert_eq!(lab.etcd().datastore_ready()?, Some(false));
    juju::assert_all(lab, Workload::Blocked, &["datastore", "upgrade-complete"])
}

/// The datastore is still locked from the step before.
fn on_a_worker(lab: &Lab) -> Result<()> {
    let pod = lab.start_pod("stranded", WORKER)?;
    let reason = pod.wait_for_network_error()?;
    assert!(reason.contains("not ready"), "{reason}");

    let leader = lab.unit(WORKER)?;
    lab.juju().set_leader(&leader)?;
    // The leader's timer could otherwise put the controller back before it is seen to be gone.
    lab.juju().pause_agent(&leader)?;
    workloads::delete(lab, CONTROLLER)?;
    put_on_record(lab)?;
    lab.juju().resume_agent(&leader)?;
    lab.juju().update_status(lab.application())?;
    converge(lab)?;
    assert_completed(lab)?;
    pod.wait_for_address().map(drop)
}

fn with_leadership_moving_midway(lab: &Lab) -> Result<()> {
    let (first, second) = (lab.unit(WORKER)?, lab.unit(CONTROL_PLANE)?);
    lab.juju().pause_agent(&first)?;
    agents::remove_all(lab)?;
    agents::hold_back(lab, CONTROL_PLANE)?;
    lab.etcd().lock_datastore()?;
    put_on_record(lab)?;

    // The first leader gets as far as it can with an agent missing, and is not heard from again.
    lab.juju().resume_agent(&first)?;
    juju::update_status(lab)?;
    if lab.charm() == Charm::Canal {
        // Only its unit can tell that a service is ready. Unheard, it is waited for five minutes.
        lab.wait_until("the first leader has reported its agent", || {
            let report = lab
                .etcd()
                .get_json(&format!("/charm/calico/units/{first}"))?;
            Ok(report["service"]["is-ready"] == true)
        })?;
    }
    lab.juju().pause_agent(&first)?;
    lab.watch_for("the first leader's own agent runs", || {
        Ok(agents::on(lab.machine(WORKER))?.pop())
    })?;
    assert_eq!(lab.etcd().datastore_ready()?, Some(false));

    agents::let_go(lab, CONTROL_PLANE)?;
    workloads::delete(lab, CONTROLLER)?;
    lab.juju().set_leader(&second)?;
    lab.wait_until("the second leader has unlocked the datastore", || {
        Ok(lab.etcd().datastore_ready()? == Some(true))
    })?;
    lab.juju().resume_agent(&first)?;
    converge(lab)?;
    assert_completed(lab)
}

/// Juju 4 has no leader settings, so the earlier charms cannot have left a record there.
pub fn put_on_record(lab: &Lab) -> Result<()> {
    if lab.juju().version().has_leader_settings() {
        let record = [(EARLIER_CHARMS_RECORD, "True")];
        return lab.juju().set_leader_settings(lab.application(), &record);
    }
    let record = json!({"version": 1, "since": jiff::Timestamp::now().to_string()});
    lab.etcd().put(OUR_RECORD, &record.to_string())
}

pub fn assert_completed(lab: &Lab) -> Result<()> {
    assert_eq!(lab.etcd().datastore_ready()?, Some(true));
    assert!(workloads::exists(lab, CONTROLLER)?);
    assert_eq!(lab.etcd().get(OUR_RECORD)?, None);
    let data = juju::leader_data(lab)?;
    assert!(!data.contains_key(EARLIER_CHARMS_RECORD), "{data:?}");
    assert!(data.contains_key(CONTROLLER_DEPLOYED), "{data:?}");
    Ok(())
}
