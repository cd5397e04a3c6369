//! The charm's real handlers under seeded schedules of hooks and faults. See `docs/simulation.md`.

#[allow(dead_code, reason = "the scenarios use the rest")]
#[path = "../../scenarios/inhabited.rs"]
mod inhabited;
#[allow(dead_code, unused_imports, reason = "the scenarios use the rest")]
#[path = "../../scenarios/model/mod.rs"]
mod model;
#[allow(dead_code, reason = "the scenarios use the rest")]
#[path = "../../scenarios/operator.rs"]
mod operator;
#[allow(dead_code, reason = "the scenarios use the rest")]
#[path = "../../scenarios/promises.rs"]
mod promises;

mod batch;
mod budget;
mod change;
mod crash_points;
mod datastores;
mod faults;
mod hazards;
mod in_use;
mod others;
mod schedule;
mod shape;
mod snapshot;
mod trial;
mod undisturbed;

use std::ops::Range;

use datastores::Operation;
use shape::Start;

/// The system's allocator would take a third of the time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SEEDS_IN_CI: Range<u64> = 0..2000;

/// `SEEDS=7` or `SEEDS=0..100000`.
fn chosen_seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else {
        return SEEDS_IN_CI;
    };
    let number = |text: &str| {
        let number = text.trim().parse::<u64>();
        number
            .unwrap_or_else(|_| panic!("SEEDS must be like 7 or 0..2000, and {text:?} is no seed"))
    };
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn a_seed_repeats_exactly() {
    let trace = schedule::trace_of(1);
    assert!(!trace.is_empty());
    assert_eq!(schedule::trace_of(1), trace);
}

#[test]
fn schedules() {
    schedule::run_all(chosen_seeds());
}

#[test]
fn crash_points_of_two_stuck_units() {
    crash_points::run_all(Start::Stuck, 2);
}

#[test]
#[ignore = "it takes minutes"]
fn crash_points_of_three_stuck_units() {
    crash_points::run_all(Start::Stuck, 3);
}

#[test]
#[ignore = "it takes minutes"]
fn crash_points_of_two_migrating_units() {
    crash_points::run_all(Start::Calico2, 2);
}

#[test]
#[ignore = "it takes minutes"]
fn crash_points_of_three_migrating_units() {
    crash_points::run_all(Start::Calico2, 3);
}

#[test]
fn every_step_of_a_move() {
    datastores::run_all(Operation::Move, &[0, 1]);
}

#[test]
fn every_step_of_a_restore() {
    datastores::run_all(Operation::Restore, &[0, 1]);
}

#[test]
#[ignore = "it takes minutes"]
fn every_step_of_a_move_that_fails() {
    datastores::run_all(Operation::FailedMove, &[0, 1, 2, 3]);
}

#[test]
#[ignore = "it takes minutes"]
fn every_step_of_a_move_of_four_units() {
    datastores::run_all(Operation::Move, &[0, 1, 2, 3]);
}
