//! A change that restarts the agent goes one node at a time, and stops at the first failure.

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use xtask::lab::{APPLICATION, CALICO_RELEASE, Config, IMAGE_REGISTRY, Lab, Workload};

use crate::support::agents::{self, Agent, ROLLOUT_RECORD};
use crate::support::bystander::Bystander;
use crate::support::juju::{self, LEADER};
use crate::support::{WORKER, deployed, steps};

const ABSENT: &str = "v3.30.5";
const BROKEN: &str = "v3.30.6";
const SOUND: &str = "v3.30.7";

#[test]
fn halts_at_a_bad_release_and_pauses_on_request() -> Result<()> {
    let lab = deployed(Config::with_workers(2), &[])?;
    agents::wait_for(&lab, CALICO_RELEASE)?;
    let bystander = Bystander::start(&lab, WORKER)?;
    steps!(
        &lab,
        [
            an_image_that_cannot_be_had_stops_no_agent,
            an_agent_that_never_gets_ready_stops_one_until_the_option_is_set_back,
            a_pause_holds_after_the_first_node_until_it_is_resumed,
        ]
    );
    bystander.assert_undisturbed(&lab)
}

fn an_image_that_cannot_be_had_stops_no_agent(lab: &Lab) -> Result<()> {
    let before = agents::all(lab)?;
    lab.juju().set_config(APPLICATION, &[("release", ABSENT)])?;
    wait_until_blocked(lab, &[ABSENT, "image"])?;
    juju::update_status(lab)?;
    assert_eq!(agents::all(lab)?, before);

    set_release_back(lab)?;
    assert_eq!(agents::all(lab)?, before);
    Ok(())
}

fn an_agent_that_never_gets_ready_stops_one_until_the_option_is_set_back(lab: &Lab) -> Result<()> {
    lab.load_calico(IMAGE_REGISTRY, BROKEN)?;
    let name = format!("{IMAGE_REGISTRY}/calico/node:{BROKEN}");
    lab.load_image(&name, &lab.calico().never_ready_node_image(BROKEN)?)?;
    let before = agents::all(lab)?;

    lab.juju().set_config(APPLICATION, &[("release", BROKEN)])?;
    let first = wait_for_first(lab, BROKEN)?;
    use_up_the_time_for_a_turn(lab)?;
    juju::update_status(lab)?;
    wait_until_blocked(lab, &[lab.machine(first).hostname(), "release"])?;
    assert_only_disturbed(lab, &before, first)?;

    set_release_back(lab)?;
    assert_only_disturbed(lab, &before, first)
}

fn a_pause_holds_after_the_first_node_until_it_is_resumed(lab: &Lab) -> Result<()> {
    lab.load_calico(IMAGE_REGISTRY, SOUND)?;
    juju::run(lab, LEADER, "pre-refresh-check", Value::Null)?;
    let before = agents::all(lab)?;

    let options = [("pause-after-unit-refresh", "first"), ("release", SOUND)];
    lab.juju().set_config(APPLICATION, &options)?;
    let first = wait_for_first(lab, SOUND)?;
    lab.wait_until("the leader asks to be resumed", || {
        Ok(juju::leader_message(lab)?.contains("resume-refresh"))
    })?;
    juju::update_status(lab)?;
    let message = juju::leader_message(lab)?;
    assert!(message.contains("1 of 3 nodes"), "{message}");
    assert_only_disturbed(lab, &before, first)?;
    juju::refusal(lab, LEADER, "pre-refresh-check", Value::Null)?;

    juju::run(lab, LEADER, "resume-refresh", Value::Null)?;
    agents::wait_for(lab, SOUND)
}

/// Returns the machine that runs the release first.
fn wait_for_first(lab: &Lab, release: &str) -> Result<usize> {
    let first = || {
        let mut machines = lab.machines();
        machines.position(|machine| agents::runs(machine, release).unwrap_or(false))
    };
    lab.wait_until(&format!("a machine runs {release}"), || {
        Ok(first().is_some())
    })?;
    first().context("the new agent has stopped")
}

/// A node has five minutes, which a scenario cannot spare.
fn use_up_the_time_for_a_turn(lab: &Lab) -> Result<()> {
    let mut record = lab.etcd().get_json(ROLLOUT_RECORD)?;
    let since = record.pointer_mut("/progress/since");
    let earlier = Timestamp::now() - SignedDuration::from_mins(6);
    *since.context("no turn is on record")? = earlier.to_string().into();
    lab.etcd().put(ROLLOUT_RECORD, &record.to_string())
}

fn wait_until_blocked(lab: &Lab, words: &[&str]) -> Result<()> {
    let leader = lab.juju().leader(APPLICATION).context("no leader")?;
    lab.wait_until(&format!("the leader is blocked on {words:?}"), || {
        let status = lab.juju().status(&leader)?;
        let is_told = words.iter().all(|word| status.message.contains(word));
        Ok(status.state == Workload::Blocked && is_told)
    })
}

fn set_release_back(lab: &Lab) -> Result<()> {
    lab.juju().reset_config(APPLICATION, &["release"])?;
    agents::wait_for(lab, CALICO_RELEASE)
}

#[track_caller]
fn assert_only_disturbed(lab: &Lab, before: &[Vec<Agent>], machine: usize) -> Result<()> {
    assert_eq!(agents::disturbed_since(lab, before)?, [machine]);
    Ok(())
}
