//! From the process's name, arguments and environment to the charm, with the real world plugged in.

use std::net::IpAddr;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs, io};

use clap::{Parser, Subcommand};

use crate::actions::{self, probe};
use crate::charm::{self, Occasion};
use crate::datastore::{Access, Etcd, GrpcEtcd};
use crate::handlers::departure;
use crate::host::LocalHost;
use crate::juju::{self, Context, Event, HookTools, UnitName};
use crate::kubernetes::{ApiServer, KubeClient};
use crate::metadata::{self, Metadata};
use crate::monitoring::endpoint;
use crate::remote::Fault;
use crate::secret::Secret;
use crate::timer;
use crate::watch::{self, Look};
use crate::world::{Connector, Ports, World};

/// The time that a hook may spend on each of the two servers. A hook holds the lock of the whole
/// machine, so together they stay well within 20 s.
const ALLOWANCE: Duration = Duration::from_secs(8);

/// The Juju charm that operates Calico on Charmed Kubernetes.
///
/// Juju runs this program, with the hook or action named in JUJU_DISPATCH_PATH or by the name that
/// the program is called by. To deploy it, pack it with `cargo xtask pack`.
#[derive(Parser)]
#[command(name = env!("CARGO_PKG_NAME"), version, arg_required_else_help = true)]
struct Arguments {
    #[command(subcommand)]
    command: Task,
}

#[derive(Subcommand)]
enum Task {
    /// Check a unit's health, and enter the charm if that has changed or work is due. The charm's systemd timer runs this.
    Wake {
        /// A unit on this machine, such as calico/0
        unit: UnitName,
    },
    /// Record for Nagios whether Calico's datastore is ready. A systemd timer of canal's runs this.
    CheckDatastore,
    /// Answer one HTTP request for a unit's metrics on standard input. The charm's systemd socket runs this.
    Metrics {
        /// A unit on this machine, such as calico/0
        unit: UnitName,
    },
    /// Be one end of a connectivity check. The pods of the check-connectivity action run this.
    #[command(subcommand)]
    Probe(Probe),
}

#[derive(Subcommand)]
enum Probe {
    /// Answer senders, until killed
    Respond,
    /// Try each responder, and leave the findings as the container's termination message
    Send { targets: Vec<IpAddr> },
}

pub fn main() -> ExitCode {
    let outcome = match event() {
        Some(event) => run_under_juju(event),
        None => {
            let task = Arguments::parse().command;
            env_logger::init();
            match task {
                Task::Wake { unit } => wake(&unit),
                Task::CheckDatastore => crate::nrpe::check_datastore(&LocalHost, connect_to_etcd),
                Task::Metrics { unit } => {
                    endpoint::serve(io::stdin().lock(), io::stdout(), || look(&unit))
                        .map_err(|error| error.to_string())
                }
                Task::Probe(Probe::Respond) => probe::respond(),
                Task::Probe(Probe::Send { targets }) => probe::send(&targets),
            }
        }
    };
    log::logger().flush();
    outcome
        .inspect_err(|cause| eprintln!("error: {cause}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Juju passes no arguments, so any argument means that a person or systemd is calling.
fn event() -> Option<Event> {
    let mut args = env::args_os();
    let called_as = args.next()?.to_string_lossy().into_owned();
    if args.next().is_some() {
        return None;
    }
    let named = env::var("JUJU_DISPATCH_PATH")
        .ok()
        .filter(|path| !path.is_empty());
    let by_name = Some(Event::from_path(&called_as))
        .filter(|event| event.hook() != Some(env!("CARGO_PKG_NAME")));
    named.map(|path| Event::from_path(&path)).or(by_name)
}

fn run_under_juju(event: Event) -> Result<(), String> {
    if event
        .hook()
        .is_some_and(|hook| Occasion::of(hook, false) == Occasion::Nothing)
    {
        return Ok(());
    }
    let context = Context::new(event, &own_metadata()?, |name| env::var(name).ok())?;
    juju::log::init();
    let longer = match &context.event {
        Event::Action(name) => actions::allowance(name),
        Event::Hook(_) => None,
    };
    let connector = Box::new(Network {
        unit: context.unit.clone(),
        allowance: longer.unwrap_or(ALLOWANCE),
    });
    let ports = Ports {
        juju: Box::new(HookTools(LocalHost)),
        host: Box::new(LocalHost),
        connector,
    };
    charm::dispatch(context, ports).map_err(|error| error.to_string())
}

fn wake(unit: &UnitName) -> Result<(), String> {
    if let Some(mut world) = World::between_hooks(Box::new(LocalHost), network(unit), unit)
        && departure::clear_up(&mut world).map_err(|trouble| trouble.account())?
    {
        return Ok(());
    }
    timer::wake(&LocalHost, unit, || look(unit))
}

fn look(unit: &UnitName) -> Result<Look, String> {
    watch::look(Box::new(LocalHost), network(unit), unit)
}

fn network(unit: &UnitName) -> Box<Network> {
    Box::new(Network {
        unit: unit.clone(),
        allowance: ALLOWANCE,
    })
}

fn own_metadata() -> Result<Metadata, String> {
    let folder = env::var_os("JUJU_CHARM_DIR")
        .ok_or("JUJU_CHARM_DIR is not set: hooks run only under Juju")?;
    let path = Path::new(&folder).join(metadata::FILE);
    fs::read_to_string(&path)
        .map_err(|error| error.to_string())
        .and_then(|text| Metadata::parse(&text))
        .map_err(|cause| format!("{}: {cause}", path.display()))
}

fn connect_to_etcd(access: &Access) -> Result<Box<dyn Etcd>, Fault> {
    Ok(Box::new(GrpcEtcd::connect(access, ALLOWANCE)?))
}

struct Network {
    unit: UnitName,
    allowance: Duration,
}

impl Connector for Network {
    fn etcd(&self, access: &Access) -> Result<Box<dyn Etcd>, Fault> {
        Ok(Box::new(GrpcEtcd::connect(access, self.allowance)?))
    }

    fn api_server(&self, kubeconfig: &Secret) -> Result<Box<dyn ApiServer>, Fault> {
        Ok(Box::new(KubeClient::new(
            kubeconfig,
            &self.unit,
            self.allowance,
        )?))
    }
}
