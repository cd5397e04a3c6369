//! What a person can ask of a kept lab.

use std::ffi::OsString;
use std::path::{self, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use juju_standin::{Level, Refresh, action_params};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use xtask::lab::Lab;

#[derive(Subcommand, Serialize, Deserialize)]
pub enum Verb {
    /// Show the model, as `juju status` does
    Status,
    /// Show the charm's options, or set them
    Config {
        /// KEY=VALUE to set, or one KEY to show; the application's name may come first, as with Juju
        settings: Vec<String>,
        /// Options to return to their defaults
        #[arg(long, value_delimiter = ',')]
        reset: Vec<String>,
    },
    /// Run an action
    Run {
        /// Such as calico/0 or calico/leader
        unit: String,
        action: String,
        /// KEY=VALUE, where VALUE is YAML
        params: Vec<String>,
    },
    /// Pack the checkout again, and refresh the charm to it
    Refresh {
        /// Use this archive instead
        #[arg(long, value_parser = absolute)]
        path: Option<PathBuf>,
        /// Refresh units that are in error too
        #[arg(long)]
        force_units: bool,
    },
    /// Run a command in a unit's hook context
    Exec {
        /// The leader, unless given
        #[arg(long, short)]
        unit: Option<String>,
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<String>,
    },
    /// Show what the units have logged
    DebugLog {
        #[arg(long, default_value = "INFO")]
        level: String,
    },
    /// Open a shell on a machine, or run a command there
    Ssh {
        machine: usize,
        #[arg(trailing_var_arg = true)]
        command: Vec<String>,
    },
    /// Run Juju's client against the lab's controller. The stand-in has a few of its commands
    #[command(disable_help_flag = true)]
    Juju {
        #[arg(allow_hyphen_values = true)]
        args: Vec<String>,
        #[arg(skip)]
        cwd: PathBuf,
    },
    /// Run kubectl against the lab's Kubernetes
    #[command(disable_help_flag = true)]
    Kubectl {
        #[arg(allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Run etcdctl against the lab's etcd
    #[command(disable_help_flag = true)]
    Etcdctl {
        #[arg(allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Remove the lab
    Down,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Print {
        text: String,
        failure: Option<String>,
    },
    /// For the client to run, since it has the terminal.
    Run {
        program: OsString,
        args: Vec<OsString>,
        /// The whole environment.
        env: Vec<(OsString, OsString)>,
    },
}

impl Reply {
    fn text(text: impl Into<String>) -> Self {
        Self::Print {
            text: text.into(),
            failure: None,
        }
    }

    fn run(command: &Command) -> Self {
        let variables = command.get_envs();
        let set = variables.filter_map(|(name, value)| Some((name.into(), value?.into())));
        Self::Run {
            env: set.collect(),
            program: command.get_program().into(),
            args: command.get_args().map(OsString::from).collect(),
        }
    }
}

impl Verb {
    pub fn apply(&self, lab: &Lab) -> Result<Reply> {
        let juju = lab.juju();
        match self {
            Self::Status => Ok(Reply::text(juju.status_table())),
            Self::Config { settings, reset } => config(lab, settings, reset),
            Self::Run {
                unit,
                action,
                params,
            } => run_action(lab, unit, action, params),
            Self::Refresh { path, force_units } => {
                let options = Refresh {
                    force_units: *force_units,
                    ..Refresh::default()
                };
                let archive = path.as_ref().context("no archive to refresh to")?;
                juju.refresh(lab.application(), archive, &options)?;
                Ok(Reply::text(format!("Refreshing to {}", archive.display())))
            }
            Self::Exec { unit, command } => {
                let leader = format!("{}/leader", lab.application());
                let run = juju.exec(unit.as_ref().unwrap_or(&leader), &command.join(" "))?;
                Ok(Reply::Print {
                    text: run.stdout + &run.stderr,
                    failure: run.failure,
                })
            }
            Self::DebugLog { level } => {
                let found = Level::from_name(level);
                let log = juju.debug_log(found.with_context(|| format!("no log level {level}"))?);
                let lines: Vec<_> = log.iter().map(ToString::to_string).collect();
                Ok(Reply::text(lines.join("\n")))
            }
            Self::Ssh { machine, command } => {
                let found = lab.machines().nth(*machine);
                let found = found.with_context(|| format!("the lab has no machine {machine}"))?;
                let mut shell = found.command("env");
                shell.args(["TERM=xterm", "bash"]);
                if !command.is_empty() {
                    shell.args(["-c", &command.join(" ")]);
                }
                Ok(Reply::run(&shell))
            }
            Self::Juju { args, cwd } => match juju.real_client(cwd) {
                Some(mut client) => Ok(Reply::run(client.args(args))),
                None => juju.client(args, cwd).map(Reply::text),
            },
            Self::Kubectl { args } => {
                Ok(Reply::run(lab.kubernetes().kubectl_command()?.args(args)))
            }
            Self::Etcdctl { args } => Ok(Reply::run(lab.etcd().etcdctl()?.args(args))),
            Self::Down => Ok(Reply::text("The lab is removed")),
        }
    }
}

fn config(lab: &Lab, settings: &[String], reset: &[String]) -> Result<Reply> {
    let settings = match settings {
        [application, rest @ ..] if application == lab.application() => rest,
        all => all,
    };
    let current = lab.juju().config(lab.application())?;
    match (settings, reset) {
        ([], []) => Ok(Reply::text(serde_yaml::to_string(&current)?)),
        ([key], []) if !key.contains('=') => match current.get(key) {
            Some(Value::String(text)) => Ok(Reply::text(text)),
            Some(value) => Ok(Reply::text(value.to_string())),
            None => bail!("the charm has no option {key}"),
        },
        _ => {
            let reset: Vec<_> = reset.iter().map(String::as_str).collect();
            lab.juju()
                .set_config(lab.application(), &pairs(settings)?)?;
            lab.juju().reset_config(lab.application(), &reset)?;
            Ok(Reply::text(""))
        }
    }
}

fn run_action(lab: &Lab, unit: &str, action: &str, params: &[String]) -> Result<Reply> {
    let params = action_params(&pairs(params)?)?;
    let result = lab.juju().run_action(unit, action, params)?;
    let log: String = result.log.iter().map(|line| format!("{line}\n")).collect();
    Ok(Reply::Print {
        text: log + &serde_yaml::to_string(&result.results)?,
        failure: result.failure,
    })
}

pub fn pairs(words: &[String]) -> Result<Vec<(&str, &str)>> {
    let pairs = words.iter().map(|word| {
        let pair = word.split_once('=');
        pair.with_context(|| format!("expected KEY=VALUE, not {word:?}"))
    });
    pairs.collect()
}

/// The lab's server may have another working directory.
pub fn absolute(file: &str) -> Result<PathBuf> {
    let path = path::absolute(file)?;
    ensure!(path.is_file(), "there is no such file");
    Ok(path)
}
