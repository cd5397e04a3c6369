//! What etcd and the API server have in common: how a call is made, and how it fails.

use std::cell::RefCell;
use std::error::Error;
use std::io;
use std::rc::{Rc, Weak};

use tokio::runtime::{Builder, Runtime};

use crate::deadline::{Deadline, PATIENCE, Timeout};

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
    /// This one request failed or hung, which says nothing about others. It may work later.
    #[error("{0}")]
    Failed(String),
    /// The answer would be larger than the client takes.
    #[error("{0}")]
    TooLarge(String),
    /// The API server does not serve this kind, so nothing is known of its objects.
    #[error("there is no CRD {0}")]
    NoSuchKind(String),
    /// This run has used up its time. A later one goes on.
    #[error("{}", Timeout::OutOfTime)]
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

/// What runs the calls. All servers share one, so that waiting for one lets the others' go on.
struct Network(Option<Runtime>);

thread_local! {
    static NETWORK: RefCell<Weak<Network>> = const { RefCell::new(Weak::new()) };
}

impl Network {
    fn shared() -> io::Result<Rc<Self>> {
        if let Some(network) = NETWORK.with_borrow(Weak::upgrade) {
            return Ok(network);
        }
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let network = Rc::new(Self(Some(runtime)));
        NETWORK.set(Rc::downgrade(&network));
        Ok(network)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // A plain drop would wait for a name lookup that hangs.
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// Runs one server's calls under the deadline.
#[derive(Clone)]
pub struct Caller {
    server: &'static str,
    network: Rc<Network>,
    deadline: Deadline,
    /// Set once the server is unreachable, so that the next call does not try it again.
    given_up: Rc<RefCell<Option<Fault>>>,
}

impl Caller {
    pub fn new(server: &'static str, deadline: &Deadline) -> Result<Self, Fault> {
        let network = Network::shared()
            .map_err(|error| Fault::Unreachable(format!("cannot start networking: {error}")))?;
        Ok(Self {
            server,
            network,
            deadline: deadline.clone(),
            given_up: Rc::default(),
        })
    }

    /// Starts a call, which goes on while any server is waited for. The result waits for its end.
    pub fn begin<T, F>(&self, call: F) -> impl FnOnce() -> Result<T, Fault> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Fault>> + Send + 'static,
    {
        let (caller, task) = (
            self.clone(),
            self.network.0.as_ref().map(|runtime| runtime.spawn(call)),
        );
        move || {
            let lost = || Fault::Failed("the request was lost".into());
            caller.call(async { task.ok_or_else(lost)?.await.map_err(|_| lost())? })
        }
    }

    pub fn call<T>(&self, call: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        self.run(self.server, Fault::Unreachable, call)
    }

    /// For a call that can hang while the server answers others, as one does that a dead webhook
    /// must admit. Only calls about the same `subject` are then given up.
    pub fn call_about<T>(
        &self,
        subject: &str,
        call: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        self.run(subject, Fault::Failed, call)
    }

    fn run<T>(
        &self,
        subject: &str,
        if_silent: fn(String) -> Fault,
        call: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        if let Some(fault) = self.given_up.borrow().clone() {
            return Err(fault);
        }
        let answer = self.deadline.wait(subject, PATIENCE, |limit| {
            let limited = async { tokio::time::timeout(limit, call).await.ok() };
            self.network.0.as_ref()?.block_on(limited)
        });
        let result = answer.unwrap_or_else(|timeout| match timeout {
            Timeout::NoAnswer(_) => Err(if_silent(timeout.to_string())),
            Timeout::OutOfTime => Err(Fault::OutOfTime),
        });
        if let Err(fault @ Fault::Unreachable(_)) = &result {
            self.given_up.replace(Some(fault.clone()));
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deadline_bounds_all_calls_together() {
        let deadline = Deadline::start();
        deadline.allow(std::time::Duration::from_millis(200));
        deadline.enter(crate::deadline::Phase::Report);
        let caller = Caller::new("server", &deadline).unwrap();
        assert_eq!(
            caller.call(std::future::pending::<Result<(), _>>()),
            Err(Fault::OutOfTime)
        );
        assert_eq!(caller.call(async { Ok(1) }), Err(Fault::OutOfTime));
    }

    #[test]
    fn a_call_that_was_begun_goes_on_while_another_server_is_waited_for() {
        let [one, other] =
            ["one", "other"].map(|name| Caller::new(name, &Deadline::start()).unwrap());
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let begun = one.begin(async { Ok(sender.send(7)) });
        assert_eq!(other.call(async { Ok(receiver.await) }), Ok(Ok(7)));
        assert_eq!(begun(), Ok(Ok(())));
    }

    #[test]
    fn an_unreachable_server_is_not_tried_again_but_one_that_fails_a_request_is() {
        let caller = Caller::new("server", &Deadline::start()).unwrap();
        let fail = |fault: &Fault| {
            caller
                .call(async { Err::<u8, _>(fault.clone()) })
                .unwrap_err()
        };
        fail(&Fault::Refused("forbidden".into()));
        fail(&Fault::Failed("failed calling webhook".into()));
        assert_eq!(caller.call(async { Ok(1) }), Ok(1));
        let down = fail(&Fault::Unreachable("connection refused".into()));
        assert_eq!(caller.call(async { Ok(1) }), Err(down));
    }
}
