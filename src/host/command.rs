//! Other programs, and how they fail.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use crate::deadline::{Deadline, PATIENCE, Timeout};

/// A program to run, with no shell in between and always under a deadline.
#[derive(Clone, PartialEq, Eq)]
pub struct Command {
    pub program: String,
    pub args: Vec<String>,
    /// Replaces the environment, so that the model's proxy stays away from etcd.
    pub env: Option<Vec<(String, String)>>,
    pub stdin: Option<Vec<u8>>,
    pub patience: Duration,
    /// Whether it gets all of `patience`, however little time the hook has left.
    pub is_exempt: bool,
    /// Whether what it prints to stderr counts as its answer too.
    pub with_stderr: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{program}: {cause}")]
pub struct Failure {
    pub program: String,
    /// `None` when it did not start or did not end by itself.
    pub exit_code: Option<i32>,
    /// Set when it was killed or not started, for want of time.
    pub timeout: Option<Timeout>,
    pub cause: String,
}

impl Command {
    pub fn new(program: &str, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            program: program.into(),
            args: args.into_iter().map(Into::into).collect(),
            env: None,
            stdin: None,
            patience: PATIENCE,
            is_exempt: false,
            with_stderr: false,
        }
    }

    pub fn within(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Gives it this long whatever the hook's deadline is. See `Deadline::exempt`.
    pub fn exempt_for(self, patience: Duration) -> Self {
        Self {
            is_exempt: true,
            ..self.within(patience)
        }
    }

    pub fn with_stdin(self, text: &str) -> Self {
        let stdin = Some(text.into());
        Self { stdin, ..self }
    }

    pub fn with_stderr(self) -> Self {
        Self {
            with_stderr: true,
            ..self
        }
    }

    pub fn with_only_env(self, env: Vec<(String, String)>) -> Self {
        Self {
            env: Some(env),
            ..self
        }
    }

    pub(super) fn run(&self, deadline: &Deadline) -> Result<String, Failure> {
        let ended = match self.is_exempt {
            true => {
                let ended = deadline.exempt(|| self.spawn(self.patience).transpose());
                ended.ok_or(Timeout::NoAnswer(self.patience))
            }
            // By its verb too: `ctr tasks` can hang on one container while `ctr images` answers.
            false => {
                let verb = self.args.first().map_or("", String::as_str);
                let subject = format!("{} {verb}", self.program);
                deadline.wait(&subject, self.patience, |limit| {
                    self.spawn(limit).transpose()
                })
            }
        };
        ended.unwrap_or_else(|timeout| {
            Err(Failure {
                timeout: Some(timeout),
                ..self.failure(None, timeout)
            })
        })
    }

    fn failure(&self, exit_code: Option<i32>, cause: impl fmt::Display) -> Failure {
        Failure {
            program: self.program.clone(),
            exit_code,
            timeout: None,
            cause: cause.to_string(),
        }
    }

    /// `None` if it had to be killed.
    fn spawn(&self, limit: Duration) -> Result<Option<String>, Failure> {
        let io_failure = |error: std::io::Error| self.failure(None, error);
        // Given a bare name, the standard library copies this whole process to start the program.
        let program = which::which(&self.program)
            .map_or_else(|_| self.program.clone().into(), PathBuf::into_os_string);
        let mut expression = duct::cmd(program, &self.args)
            .stdout_capture()
            .stderr_capture()
            .unchecked();
        if let Some(env) = &self.env {
            expression = expression.full_env(env.iter().cloned());
        }
        expression = match &self.stdin {
            Some(bytes) => expression.stdin_bytes(bytes.clone()),
            None => expression.stdin_null(),
        };
        let handle = expression.start().map_err(io_failure)?;
        let Some(output) = handle.wait_timeout(limit).map_err(io_failure)? else {
            return handle.kill().map(|()| None).map_err(io_failure);
        };
        let stdout = String::from_utf8_lossy(&output.stdout);
        if output.status.success() {
            let stderr = self
                .with_stderr
                .then(|| String::from_utf8_lossy(&output.stderr));
            return Ok(Some(stdout.into_owned() + &stderr.unwrap_or_default()));
        }
        // Some of Calico's programs print their errors to stdout.
        let stderr = String::from_utf8_lossy(&output.stderr);
        let said = [stderr.trim(), stdout.trim()]
            .into_iter()
            .find(|text| !text.is_empty());
        Err(self.failure(
            output.status.code(),
            said.map_or(output.status.to_string(), str::to_owned),
        ))
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.program)?;
        self.args.iter().try_for_each(|arg| write!(f, " {arg}"))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_failure_keeps_its_code_and_cause() {
        let failure = Command::new("sh", ["-c", "echo why >&2; exit 3"])
            .run(&Deadline::start())
            .unwrap_err();
        assert_eq!(
            (failure.exit_code, failure.to_string().as_str()),
            (Some(3), "sh: why")
        );
    }

    #[test]
    fn the_deadline_holds_though_a_grandchild_keeps_the_pipes() {
        let began = Instant::now();
        let command = Command::new("sh", ["-c", "sleep 4; :"]).within(Duration::from_millis(50));
        let failure = command.run(&Deadline::start()).unwrap_err();
        assert_eq!(failure.cause, "no answer in 0.05 s");
        assert!(began.elapsed() < Duration::from_secs(3));
    }
}
