//! What etcd and the API server have in common: how a call fails, and how long calls may take.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;

/// With both servers hanging, a hook spends this long on each and then gives up on it.
const CALL_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The server is down, hanging or cut off. That may well pass.
    #[error("{0}")]
    Unreachable(String),
    /// One side does not accept the other's identity, or ours lacks a permission.
    #[error("{0}")]
    Refused(String),
    /// The server understood the request and will not do it.
    #[error("{0}")]
    Rejected(String),
    /// The server answers, but this hook has used its share of time. A later one goes on.
    #[error("this hook's time is used up")]
    OutOfTime,
}

impl Fault {
    /// Tells a failure of trust from a failure of the network, for an error below HTTP.
    pub fn of_transport(error: &(dyn Error + 'static)) -> Self {
        let causes = std::iter::successors(Some(error), |&error| error.source());
        let root = causes.last().unwrap_or(error).to_string();
        // The layers between rustls and us keep only the text of its errors.
        let about_trust = ["invalid peer certificate", "received fatal alert"];
        if about_trust.iter().any(|words| root.contains(words)) {
            Self::Refused(root)
        } else {
            Self::Unreachable(root)
        }
    }
}

/// Runs one server's calls, each under a deadline and all within an allowance.
pub struct Caller {
    runtime: Option<Runtime>,
    allowance: Cell<Duration>,
    /// Set once the server is unreachable, so that the next call does not wait for it again.
    given_up: RefCell<Option<Fault>>,
}

impl Caller {
    pub fn new(allowance: Duration) -> Result<Self, Fault> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|error| Fault::Unreachable(format!("cannot start networking: {error}")))?;
        Ok(Self {
            runtime: Some(runtime),
            allowance: allowance.into(),
            given_up: None.into(),
        })
    }

    pub fn call<T>(&self, call: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        if let Some(fault) = self.given_up.borrow().clone() {
            return Err(fault);
        }
        let deadline = CALL_DEADLINE.min(self.allowance.get());
        let Some(runtime) = self.runtime.as_ref().filter(|_| !deadline.is_zero()) else {
            return Err(Fault::OutOfTime);
        };
        let began = Instant::now();
        let answer = runtime.block_on(async { tokio::time::timeout(deadline, call).await });
        self.allowance
            .set(self.allowance.get().saturating_sub(began.elapsed()));
        let result = answer.unwrap_or_else(|_| {
            Err(match deadline == CALL_DEADLINE {
                true => Fault::Unreachable(format!("no answer in {} s", deadline.as_secs())),
                false => Fault::OutOfTime,
            })
        });
        if let Err(fault @ Fault::Unreachable(_)) = &result {
            self.given_up.replace(Some(fault.clone()));
        }
        result
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        // A plain drop would wait for a name lookup that hangs.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_allowance_bounds_all_calls_together() {
        let caller = Caller::new(Duration::from_millis(50)).unwrap();
        assert_eq!(caller.call(async { Ok(1) }), Ok(1));
        assert_eq!(
            caller.call(std::future::pending::<Result<(), _>>()),
            Err(Fault::OutOfTime)
        );
        assert_eq!(caller.call(async { Ok(1) }), Err(Fault::OutOfTime));
    }

    #[test]
    fn an_unreachable_server_is_not_tried_again_but_a_refusing_one_is() {
        let caller = Caller::new(Duration::from_secs(9)).unwrap();
        let fail = |fault: &Fault| {
            caller
                .call(async { Err::<u8, _>(fault.clone()) })
                .unwrap_err()
        };
        fail(&Fault::Refused("forbidden".into()));
        assert_eq!(caller.call(async { Ok(1) }), Ok(1));
        let down = fail(&Fault::Unreachable("connection refused".into()));
        assert_eq!(caller.call(async { Ok(1) }), Err(down));
    }
}
