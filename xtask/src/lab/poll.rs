//! Waiting for something that sends no signal.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

/// Generous, because the lab shares its cores with compilers and other labs.
const PATIENCE: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Tries until `attempt` yields a value. An error means "not yet", and the last one is reported.
pub(super) fn poll<T>(what: &str, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = FIRST_PAUSE;
    loop {
        let cause = match attempt() {
            Ok(Some(value)) => return Ok(value),
            Ok(None) => String::new(),
            Err(error) => format!(": {error:#}"),
        };
        if Instant::now() > deadline {
            return Err(anyhow!("waited {PATIENCE:?} in vain until {what}{cause}"));
        }
        thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
