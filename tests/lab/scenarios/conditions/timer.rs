//! The timer gets through to the charm, whatever Juju did with its earlier calls.

use std::env;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use juju_standin::{Refresh, RunKind};
use serde_json::Value;
use xtask::lab::{APPLICATION, Config, IMAGE_REGISTRY, Lab, Workload};

use crate::support::juju::{self, LEADER};
use crate::support::{converge, deployed, steps};

const A_MINUTE: Duration = Duration::from_secs(60);
const SERVICE: &str = "calico-charm-calico-0.service";
const HELD: &str = "/run/lock-is-held";

#[test]
fn a_lock_shows_within_a_minute_whatever_came_before() -> Result<()> {
    // Named, so that the scenario can also be run on the first release, which it fails.
    let lab = deployed(
        Config::with_workers(0),
        &[("image-registry", IMAGE_REGISTRY)],
    )?;
    let rounds = env::var("ROUNDS").map_or(Ok(1), |it| it.parse())?;
    for _ in 0..rounds {
        steps!(&lab, [after_a_refresh, after_a_resource]);
    }
    steps!(
        &lab,
        [
            behind_a_long_hook,
            after_the_agent_was_away,
            hooks_without_a_pause_hold_up_no_proof
        ]
    );
    Ok(())
}

fn hooks_without_a_pause_hold_up_no_proof(lab: &Lab) -> Result<()> {
    lab.machine(0).exec("touch /opt/cni/bin/calico")?;
    lab.juju().update_status(APPLICATION)?;
    lab.wait_until("a pod has been tried", || {
        lab.juju().update_status(APPLICATION)?;
        lab.are_all(Workload::Active)
    })
}

fn after_a_refresh(lab: &Lab) -> Result<()> {
    let archive = lab.charm().archive()?;
    after_a_call_was_lost(lab, || {
        lab.juju()
            .refresh(APPLICATION, archive, &Refresh::default())
    })
}

fn after_a_resource(lab: &Lab) -> Result<()> {
    let empty = xtask::pack::empty_resource(lab.charm().archive()?);
    after_a_call_was_lost(lab, || {
        lab.juju()
            .attach_resource(APPLICATION, "calico-upgrade", &empty)
    })
}

/// The timer calls without pause during the upgrade, so that one call comes while Juju unpacks.
fn after_a_call_was_lost(lab: &Lab, upgrade: impl FnOnce() -> Result<()>) -> Result<()> {
    let machine = lab.machine(0);
    let prod = format!(
        "while :; do rm -f /var/lib/calico-charm/calico-0/conditions.json; systemctl start {SERVICE}; done"
    );
    machine.exec(&format!("systemd-run --unit=prod sh -c '{prod}'"))?;
    let earlier = lab.juju().runs().len();
    upgrade()?;
    lab.wait_until("the charm is upgraded", || {
        Ok(lab.juju().runs()[earlier..]
            .iter()
            .any(|run| run.name == "config-changed"))
    })?;
    machine.exec("systemctl stop prod")?;
    converge(lab)?;
    lab.etcd().lock_datastore()?;
    is_blocked_within_a_minute(lab)?;
    unlock(lab)
}

fn behind_a_long_hook(lab: &Lab) -> Result<()> {
    let earlier = lab.juju().runs().len();
    while_the_machine_is_locked(lab, || {
        lab.etcd().lock_datastore()?;
        wait_for_the_timers_call(lab)?;
        // Long enough for several calls to be given up.
        sleep(Duration::from_secs(45));
        Ok(())
    })?;
    is_blocked_within_a_minute(lab)?;
    let runs = lab.juju().runs().split_off(earlier);
    let calls = runs.iter().filter(|run| run.kind == RunKind::Exec).count();
    ensure!(calls <= 2, "{calls} calls had piled up");
    unlock(lab)
}

fn after_the_agent_was_away(lab: &Lab) -> Result<()> {
    let unit = lab.unit(0)?;
    lab.juju().pause_agent(&unit)?;
    lab.etcd().lock_datastore()?;
    let wake = &format!("systemctl start {SERVICE}");
    ensure!(lab.machine(0).exec(wake).is_err(), "the timer got through");
    lab.juju().resume_agent(&unit)?;
    is_blocked_within_a_minute(lab)?;
    unlock(lab)
}

fn is_blocked_within_a_minute(lab: &Lab) -> Result<()> {
    let since = Instant::now();
    lab.watch_for("the unit is blocked", || {
        Ok(lab.are_all(Workload::Blocked)?.then_some(()))
    })?;
    println!("blocked after {:.0?}", since.elapsed());
    ensure!(since.elapsed() < A_MINUTE, "it took {:?}", since.elapsed());
    Ok(())
}

fn unlock(lab: &Lab) -> Result<()> {
    juju::run(lab, LEADER, "upgrade-complete", Value::Null)?;
    juju::update_status(lab)?;
    converge(lab)
}

fn wait_for_the_timers_call(lab: &Lab) -> Result<()> {
    let machine = lab.machine(0);
    machine.exec(&format!("systemctl start --no-block {SERVICE}"))?;
    let find = "grep -qsa 'hooks/tic[k]' /proc/[0-9]*/cmdline";
    lab.watch_for("the timer calls Juju", || {
        machine.exec(find).map(|_| Some(()))
    })?;
    sleep(Duration::from_secs(1));
    Ok(())
}

/// As by a long hook of the principal's.
fn while_the_machine_is_locked(lab: &Lab, act: impl FnOnce() -> Result<()>) -> Result<()> {
    let machine = lab.machine(0);
    let script = format!("touch {HELD}; while [ -e {HELD} ]; do sleep 0.1; done");
    let mut holder = machine.command(lab.juju().version().exec_program());
    let mut holder = holder.args(["--no-context", &script]).spawn()?;
    lab.watch_for("the lock is held", || {
        Ok(machine.has_file(HELD)?.then_some(()))
    })?;
    let outcome = act();
    machine.exec(&format!("rm {HELD}"))?;
    holder.wait()?;
    outcome
}
