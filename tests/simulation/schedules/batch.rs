//! Runs many trials on every core, and tells of those that fail.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use crate::model::recording;
use crate::trial::Trial;

/// A batch stops here, since more failures would mostly be the same fault again.
const MAX_FAILURES: usize = 25;
const TRACE_LINES: usize = 40;

#[derive(Default)]
pub struct Tally {
    passed: AtomicUsize,
    failed: AtomicUsize,
    hooks: AtomicUsize,
}

impl Tally {
    /// A check fails by panicking, which has printed why by the time that the trace follows.
    pub fn attempt<T>(&self, name: &str, trial: &Trial, run: impl FnOnce() -> T) -> Option<T> {
        if self.failed.load(Relaxed) >= MAX_FAILURES {
            return None;
        }
        let result = recording::in_file(name, || catch_unwind(AssertUnwindSafe(run)).ok());
        self.hooks.fetch_add(trial.notes().hooks, Relaxed);
        if result.is_none() {
            self.failed.fetch_add(1, Relaxed);
            let trace = &trial.notes().trace;
            let is_wanted_whole = std::env::var_os("TRACE").is_some();
            let skipped = trace.len().saturating_sub(TRACE_LINES) * usize::from(!is_wanted_whole);
            let steps = trace[skipped..].join("\n  ");
            println!("FAILED {name}\n  ({skipped} earlier steps)\n  {steps}\n");
        }
        result
    }

    pub fn check(&self, name: &str, trial: &Trial, run: impl FnOnce()) {
        let passed = self.attempt(name, trial, run).is_some();
        self.passed.fetch_add(passed.into(), Relaxed);
    }
}

pub fn run<T: Sync>(what: &str, jobs: &[T], work: impl Fn(&T, &Tally) + Sync) {
    let (tally, next, began) = (Tally::default(), AtomicUsize::new(0), Instant::now());
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(job) = jobs.get(next.fetch_add(1, Relaxed)) {
                    work(job, &tally);
                }
            });
        }
    });
    let [passed, failed, hooks] =
        [tally.passed, tally.failed, tally.hooks].map(|at| at.into_inner());
    let seconds = began.elapsed().as_secs();
    println!("{what}: {passed} passed, {failed} failed, {hooks} hooks, {seconds} s");
    assert!(failed == 0 && passed > 0, "{what} did not all pass");
}
