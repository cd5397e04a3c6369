//! The one deadline of a hook, an action or a check by the timer. Every wait for a server, a
//! program, a socket or a file goes through it.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A hook holds the lock of the whole machine, and must end within 20 s.
const HOOK: Duration = Duration::from_secs(19);
/// How long any one answer is waited for, unless its caller says otherwise.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// What an exempt call counts for at most, so that many quick ones still use up the time.
const EXEMPT_CALL: Duration = Duration::from_millis(50);

/// Each phase leaves time for those after it, so that work that hangs cannot leave a status stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Work,
    Check,
    Report,
}

impl Phase {
    fn reserve(self) -> Duration {
        Duration::from_secs(match self {
            Self::Work => 8,
            Self::Check => 2,
            Self::Report => 0,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Timeout {
    /// It had all the time that it is ever given.
    #[error("no answer in {} s", .0.as_secs_f32())]
    NoAnswer(Duration),
    /// It may well work, but this run has no more time to wait for it.
    #[error("the time for this run is used up")]
    OutOfTime,
}

impl Timeout {
    pub fn in_error(error: &io::Error) -> Option<Self> {
        error.get_ref()?.downcast_ref().copied()
    }
}

impl From<Timeout> for io::Error {
    fn from(timeout: Timeout) -> Self {
        Self::new(io::ErrorKind::TimedOut, timeout)
    }
}

/// Clones share one deadline.
#[derive(Clone)]
pub struct Deadline(Arc<Mutex<State>>);

struct State {
    /// The time since the run began.
    elapsed: Box<dyn Fn() -> Duration + Send>,
    total: Duration,
    phase: Phase,
    /// What has not answered, and is not waited for a second time.
    silent: BTreeMap<String, Timeout>,
}

impl Deadline {
    /// A hook's, from now.
    pub fn start() -> Self {
        let began = Instant::now();
        Self::by_clock(move || began.elapsed())
    }

    pub fn by_clock(elapsed: impl Fn() -> Duration + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(State {
            elapsed: Box::new(elapsed),
            total: HOOK,
            phase: Phase::Work,
            silent: BTreeMap::new(),
        })))
    }

    /// Gives the run this much time from its start, in place of a hook's.
    pub fn allow(&self, total: Duration) -> &Self {
        self.state().total = total;
        self
    }

    pub fn enter(&self, phase: Phase) {
        self.state().phase = phase;
    }

    pub fn elapsed(&self) -> Duration {
        (self.state().elapsed)()
    }

    /// Whether the present phase has no time left.
    pub fn has_passed(&self) -> bool {
        self.left().is_zero()
    }

    /// Whether work that comes in batches should leave the rest of the phase to other work.
    pub fn is_near(&self) -> bool {
        self.left() < Duration::from_secs(2)
    }

    /// `attempt` waits for as long as it is told to, and gives `None` if that was not enough.
    pub fn wait<T>(
        &self,
        subject: &str,
        patience: Duration,
        attempt: impl FnOnce(Duration) -> Option<T>,
    ) -> Result<T, Timeout> {
        if let Some(timeout) = self.state().silent.get(subject) {
            return Err(*timeout);
        }
        let limit = patience.min(self.left());
        if limit.is_zero() {
            return Err(Timeout::OutOfTime);
        }
        attempt(limit).ok_or_else(|| match limit < patience {
            true => Timeout::OutOfTime,
            false => {
                let timeout = Timeout::NoAnswer(patience);
                self.state().silent.insert(subject.into(), timeout);
                timeout
            }
        })
    }

    /// Moves the deadline back by the time that `call` takes. Only Juju's tools and
    /// `calico-upgrade` are exempt so.
    pub fn exempt<T>(&self, call: impl FnOnce() -> T) -> T {
        let (before, answer) = (self.elapsed(), call());
        let taken = self.elapsed().saturating_sub(before);
        self.state().total += taken.saturating_sub(EXEMPT_CALL);
        answer
    }

    /// Gives `call` this much time of its own, and leaves to what follows the time that it had.
    pub fn aside<T>(&self, time: Duration, call: impl FnOnce() -> T) -> T {
        self.state().total += time;
        let answer = self.exempt(call);
        self.state().total -= time;
        answer
    }

    fn left(&self) -> Duration {
        let state = self.state();
        let gone = (state.elapsed)() + state.phase.reserve();
        state.total.saturating_sub(gone)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A deadline, and a function that lets time pass for it.
    fn with_clock() -> (Deadline, impl Fn(Duration)) {
        let clock = Arc::new(Mutex::new(Duration::ZERO));
        let read = clock.clone();
        let deadline = Deadline::by_clock(move || *read.lock().unwrap());
        (deadline, move |time| *clock.lock().unwrap() += time)
    }

    #[test]
    fn however_many_things_hang_each_phase_keeps_its_time() {
        let (deadline, pass) = with_clock();
        let mut waits = Vec::new();
        for phase in [Phase::Work, Phase::Check, Phase::Report] {
            deadline.enter(phase);
            for subject in 0..9 {
                let hang = |limit: Duration| {
                    pass(limit);
                    waits.push(limit.as_secs());
                    None::<()>
                };
                assert!(
                    deadline
                        .wait(&format!("{phase:?} {subject}"), PATIENCE, hang)
                        .is_err()
                );
            }
            assert!(deadline.has_passed());
        }
        assert_eq!(waits, [5, 5, 1, 5, 1, 2]);
    }

    #[test]
    fn only_what_had_its_whole_time_is_given_up() {
        let (deadline, pass) = with_clock();
        let silent = Err(Timeout::NoAnswer(PATIENCE));
        assert_eq!(deadline.wait("a", PATIENCE, |_| None), silent);
        assert_eq!(deadline.wait("a", PATIENCE, |_| Some(())), silent);
        pass(Duration::from_secs(10));
        let cut = deadline.wait("b", PATIENCE, |_| None::<()>);
        assert_eq!(cut, Err(Timeout::OutOfTime));
        deadline.enter(Phase::Check);
        assert_eq!(deadline.wait("b", PATIENCE, |_| Some(())), Ok(()));
    }

    #[test]
    fn a_slow_exempt_call_does_not_count_and_many_quick_ones_do() {
        let (deadline, pass) = with_clock();
        deadline.exempt(|| pass(Duration::from_secs(600)));
        assert!(!deadline.has_passed());
        (0..1100).for_each(|_| deadline.exempt(|| pass(Duration::from_millis(10))));
        assert!(deadline.has_passed());
    }
}
