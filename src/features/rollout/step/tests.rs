use super::super::options::{Batch, Pause};
use super::*;

const NOW: Timestamp = Timestamp::UNIX_EPOCH;
const STEADY: Options = Options {
    pause: Pause::None,
    batch: Batch::Nodes(2),
    first: Vec::new(),
};

/// A letter a node: `o` outdated, `b` outdated and broken, `d` outdated and down, `s` starting,
/// `n` new and ready, `c` outdated with old credentials, `i` outdated and without images.
fn agents(states: &str) -> Vec<NodeAgent> {
    let agent = |(index, state): (usize, char)| NodeAgent {
        node: index.to_string(),
        is_down: state == 'd',
        is_expected: true,
        gets_pod: true,
        needs_restart: !"sn".contains(state),
        is_ready: "onci".contains(state),
        has_old_credentials: state == 'c',
        images: if state == 'i' {
            Fetch::Pending
        } else {
            Fetch::Done
        },
        pod: Some(format!("pod-{index}")),
        ..NodeAgent::default()
    };
    states.chars().enumerate().map(agent).collect()
}

fn step(
    progress: &Progress,
    agents: &[NodeAgent],
    options: Options,
    mode: Mode,
    now: Timestamp,
) -> Step {
    let options = &options;
    Situation {
        progress,
        agents,
        options,
        mode,
        now,
        refusal: None,
    }
    .step()
}

fn after_first() -> Progress {
    Progress {
        turn: vec!["0".into()],
        turns: 1,
        ..Progress::default()
    }
}

fn turn(progress: &Progress, states: &str, options: Options) -> Vec<String> {
    match step(progress, &agents(states), options, Mode::SameStage, NOW) {
        Step::Advance(next) => next.turn,
        other => panic!("{other:?}"),
    }
}

#[test]
fn one_goes_first_and_then_a_batch_and_none_without_its_images() {
    let fresh = Progress::default();
    assert_eq!(turn(&fresh, "oooo", STEADY), ["0"]);
    assert_eq!(turn(&fresh, "oobo", STEADY), ["2"]);
    assert_eq!(turn(&fresh, "bbbd", STEADY), ["0", "1", "2"]);
    assert_eq!(turn(&after_first(), "nidooo", STEADY), ["3", "4"]);
}

#[test]
fn nobody_follows_an_agent_that_is_not_ready_even_if_it_drags_the_others_down() {
    let late = NOW + TURN_PATIENCE;
    assert_eq!(
        step(&after_first(), &agents("sb"), STEADY, Mode::SameStage, NOW),
        Step::AwaitTurn { due: Vec::new() }
    );
    assert!(
        matches!(step(&after_first(), &agents("sb"), STEADY, Mode::SameStage, late), Step::Halt { node, .. } if node == "0")
    );
}

#[test]
fn a_release_on_trial_never_goes_to_all_at_once() {
    let fresh = Progress::default();
    let Step::Advance(next) = step(&fresh, &agents("bb"), STEADY, Mode::NewStage, NOW) else {
        panic!()
    };
    assert_eq!(next.turn, ["0"]);
}

#[test]
fn a_pause_holds_all_but_new_credentials() {
    let pausing = Options {
        pause: Pause::First,
        batch: Batch::Nodes(1),
        first: Vec::new(),
    };
    assert_eq!(
        step(
            &after_first(),
            &agents("noo"),
            pausing.clone(),
            Mode::SameStage,
            NOW
        ),
        Step::Paused
    );
    assert_eq!(turn(&after_first(), "ncc", pausing.clone()), ["1"]);
    assert_eq!(
        turn(
            &Progress {
                resumed_after: 1,
                ..after_first()
            },
            "noo",
            pausing
        ),
        ["1"]
    );
}

#[test]
fn a_node_that_is_down_neither_holds_up_the_rest_nor_counts_as_the_first() {
    assert_eq!(
        step(&after_first(), &agents("nd"), STEADY, Mode::SameStage, NOW),
        Step::Finished
    );
    let Step::Advance(next) = step(&after_first(), &agents("doo"), STEADY, Mode::SameStage, NOW)
    else {
        panic!()
    };
    assert_eq!(turn(&next, "doo", STEADY), ["1"]);
}

#[test]
fn a_lock_replaces_every_broken_agent_at_once_and_no_ready_one() {
    let locked = |progress, states| step(progress, &agents(states), STEADY, Mode::Locked, NOW);
    let (fresh, begun) = (Progress::default(), after_first());
    assert_eq!(locked(&fresh, "oo"), Step::Hold);
    let joined = locked(&begun, "sbob");
    assert!(matches!(joined, Step::Advance(next) if next.turn == ["0", "1", "3"]));
}

#[test]
fn an_agent_that_a_rollout_broke_joins_the_turn_of_one_that_may_need_it_as_a_peer() {
    let progress = Progress {
        unproved: vec!["1".into()],
        ..after_first()
    };
    assert_eq!(turn(&progress, "sbb", STEADY), ["0", "1"]);
}

#[test]
fn a_node_whose_new_felix_settings_failed_stays_on_record_when_its_turn_is_taken_away() {
    let mut agents = agents("io");
    (agents[0].has_new_felix_settings, agents[0].is_ready) = (true, false);
    let next = step(&after_first(), &agents, STEADY, Mode::SameStage, NOW);
    assert!(matches!(next, Step::Advance(next) if next.unproved == ["0"]));
}
