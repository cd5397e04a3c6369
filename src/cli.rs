//! From the process's name, arguments and environment to the charm, with the real world plugged in.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;
use std::{env, fs, io};

use clap::{Parser, Subcommand};

use crate::actions::probe;
use crate::charm::hook::HookKind;
use crate::charm::{departure, metrics, options, watch};
use crate::datastore::{Access, Datastore, Etcd, GrpcEtcd};
use crate::deadline::Deadline;
use crate::dispatch::dispatch;
use crate::features::monitoring::endpoint;
use crate::features::nrpe;
use crate::host::runtime::Runtime;
use crate::host::{Host, LocalHost, fetch};
use crate::juju::{self, Context, Event, HookTools, UnitName};
use crate::kubernetes::{ApiServer, KubeClient};
use crate::metadata::{self, Metadata};
use crate::remote::Fault;
use crate::secret::Secret;
use crate::world::{Connector, Executor, Ports, installed_access};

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
    /// Get the agent's image, where the agent is a service. The charm's systemd unit calico-image-fetch runs this.
    FetchImage {
        /// The path of ctr or docker
        #[arg(value_parser = |path: &str| Runtime::at(path).ok_or("not a container runtime"))]
        runtime: Runtime,
        image: String,
        /// A saved archive to look in first
        #[arg(long)]
        archive: Option<PathBuf>,
        /// A folder with a config.json in Docker's format
        #[arg(long)]
        login: Option<PathBuf>,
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
                Task::CheckDatastore => check_datastore(),
                Task::Metrics { unit } => serve_metrics(&unit),
                Task::FetchImage {
                    runtime,
                    image,
                    archive,
                    login,
                } => fetch::fetch(&runtime, &image, archive.as_deref(), login.as_deref()),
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
    if event.hook().map(|hook| HookKind::of(hook, false)) == Some(HookKind::Ignored) {
        return Ok(());
    }
    let metadata = own_metadata()?;
    let context = Context::new(event, |name| env::var(name).ok())?;
    let archive = metadata
        .archive()
        .ok_or("metadata.yaml lacks the resource calico")?;
    let deadline = Deadline::start();
    juju::log::init(&deadline);
    let juju = Box::new(HookTools(LocalHost::new(&deadline)));
    let ports = ports(&context.unit, deadline);
    dispatch(context, archive, juju, ports).map_err(|error| error.to_string())
}

fn ports(unit: &UnitName, deadline: Deadline) -> Ports {
    Ports {
        host: Box::new(LocalHost::new(&deadline)),
        connector: Box::new(Servers {
            unit: unit.clone(),
            deadline: deadline.clone(),
        }),
        deadline,
    }
}

/// Each look at the world has a deadline of its own.
fn between_hooks(unit: &UnitName) -> Option<Executor> {
    Executor::between_hooks(ports(unit, Deadline::start()), unit, options::choose)
}

/// For what is no look at the world. Only each single call has a limit.
fn patient_host() -> LocalHost {
    LocalHost::new(Deadline::start().allow(Duration::from_secs(u32::MAX.into())))
}

fn wake(unit: &UnitName) -> Result<(), String> {
    if let Some(mut executor) = between_hooks(unit)
        && departure::clear_up(&mut executor).map_err(|condition| condition.summary())?
    {
        return Ok(());
    }
    watch::wake(&patient_host(), unit, || between_hooks(unit))
}

fn serve_metrics(unit: &UnitName) -> Result<(), String> {
    let metrics = || {
        let executor = between_hooks(unit).ok_or(watch::NO_HOOK_YET)?;
        Ok(metrics::render(executor.world()))
    };
    let scrape = |address| patient_host().http_get(address, "/metrics");
    endpoint::serve(io::stdin().lock(), io::stdout(), metrics, scrape)
        .map_err(|error| error.to_string())
}

/// Asks etcd for Nagios. It needs nothing of Juju, not even a unit's state files.
fn check_datastore() -> Result<(), String> {
    let host = patient_host();
    let answer = nrpe::datastore_answer(|key| {
        let access = installed_access(|path| host.read(path.as_ref()).ok()?);
        let access = access.ok_or("etcd's credentials are not installed")?;
        let etcd = GrpcEtcd::connect(&access, std::process::id() as usize, &Deadline::start());
        let entry = etcd.and_then(|etcd| Datastore::new(Rc::new(etcd) as Rc<dyn Etcd>).get(key));
        entry.map_err(|fault| fault.to_string())
    });
    let written = host.write(nrpe::ANSWER.as_ref(), &mut answer.as_bytes(), 0o644);
    written.map_err(|error| format!("cannot write {}: {error}", nrpe::ANSWER))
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

struct Servers {
    unit: UnitName,
    deadline: Deadline,
}

impl Connector for Servers {
    fn etcd(&self, access: &Access) -> Result<Box<dyn Etcd>, Fault> {
        Ok(Box::new(GrpcEtcd::connect(
            access,
            self.unit.number as usize,
            &self.deadline,
        )?))
    }

    fn api_server(
        &self,
        name: &'static str,
        kubeconfig: &Secret,
    ) -> Result<Box<dyn ApiServer>, Fault> {
        let client = KubeClient::new(name, kubeconfig, &self.unit, &self.deadline)?;
        Ok(Box::new(client))
    }
}
