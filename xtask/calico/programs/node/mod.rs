//! `calico-node`, and `start_runit`, which runs its services in the container.

mod addresses;
mod bird;
mod dataplane;
mod felix;
mod probes;
mod startup;
mod tunnels;

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail};
use calico_standin::{AGENT_IS_HELD, REAL_NODE_PATH};

use crate::cni::install::write_kubeconfig;
use crate::datastore::Datastore;
use crate::kubernetes::Api;
use crate::process::{self, STAMP, output, var};

pub const NODENAME_FILE: &str = "/var/lib/calico/nodename";
pub const MTU_FILE: &str = "/var/lib/calico/mtu";
const SHUTDOWN_FILE: &str = "/var/lib/calico/shutdownTS";

/// The stand-in polls where Calico watches.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
const TOKEN_RENEWAL: Duration = Duration::from_hours(6);

pub fn run(args: &[String]) -> Result<ExitCode> {
    let flags: Vec<_> = args.iter().map(|arg| arg.trim_start_matches('-')).collect();
    match flags[..] {
        ["v"] => println!("{}", STAMP.version),
        ["init"] | ["init", "best-effort"] | ["best-effort", "init"] => {
            println!("The calico-node stand-in has no BPF programs, so it mounts nothing");
        }
        ["startup"] => startup::run(&Datastore::from_environment()?, &node_name()?)?,
        ["shutdown"] => shut_down()?,
        _ if !flags.is_empty() && flags.iter().all(|flag| probes::FLAGS.contains(flag)) => {
            return Ok(probes::run(&flags));
        }
        _ => bail!("the calico-node stand-in lacks `{}`", args.join(" ")),
    }
    Ok(ExitCode::SUCCESS)
}

/// Starts the node, then keeps its tunnel addresses, routes and peers up to date for ever.
pub fn supervise() -> Result<()> {
    process::exit_on_sigterm()?;
    let name = node_name()?;
    println!("Starting stand-in node {name}, version {}", STAMP.version);
    while fs::exists(AGENT_IS_HELD)? {
        thread::sleep(POLL_INTERVAL);
    }
    let store = Datastore::from_environment()?;
    start(&store, &name).context("Calico node failed to start")?;

    let mesh = bird::Mesh::default();
    if runs_bird() {
        mesh.update(&store, &name)?;
        mesh.serve()?;
    }
    felix::serve_health()?;
    println!("Calico node started successfully");

    let mut routes = dataplane::Routes::adopt()?;
    let mut token_written = Instant::now();
    loop {
        let outcomes = [
            tunnels::reconcile(&store, &name),
            mesh.update(&store, &name),
            felix::update_mtu_file(&store),
            routes.update(&store, &name),
            renew_token(&mut token_written),
        ];
        for error in outcomes.into_iter().filter_map(Result::err) {
            eprintln!("{error:#}");
        }
        thread::sleep(POLL_INTERVAL);
    }
}

fn start(store: &Datastore, name: &str) -> Result<()> {
    // The real program writes its own version to etcd, so it can start only its own release.
    let real_version = output(&duct::cmd!(REAL_NODE_PATH, "-v"));
    if real_version.is_ok_and(|version| version.trim() == STAMP.version) {
        println!("Handing start-up to the real calico-node");
        duct::cmd!(REAL_NODE_PATH, "-startup").run()?;
        let flags = ["-allocate-tunnel-addrs", "-allocate-tunnel-addrs-run-once"];
        let allocate = duct::cmd(REAL_NODE_PATH, flags).env("NODENAME", name);
        allocate.run()?;
        return Ok(());
    }
    startup::run(store, name)?;
    tunnels::reconcile(store, name)
}

fn shut_down() -> Result<()> {
    if let Err(error) = process::write(SHUTDOWN_FILE, &process::timestamp()) {
        eprintln!("Unable to save shutdown timestamp: {error:#}");
    }
    match Api::in_cluster()? {
        Some(api) if has_networking() => {
            api.set_network_unavailable(&kubernetes_name(&node_name()?), true)
        }
        _ => Ok(()),
    }
}

fn renew_token(written: &mut Instant) -> Result<()> {
    if written.elapsed() > TOKEN_RENEWAL && var("CALICO_MANAGE_CNI") != "false" {
        write_kubeconfig()?;
        *written = Instant::now();
    }
    Ok(())
}

fn node_name() -> Result<String> {
    let candidates = [
        var("NODENAME").trim().to_owned(),
        fs::read_to_string(NODENAME_FILE).unwrap_or_default(),
        var("HOSTNAME").trim().to_lowercase(),
    ];
    let found = candidates.into_iter().find(|name| !name.is_empty());
    found.map_or_else(process::hostname, Ok)
}

fn kubernetes_name(node_name: &str) -> String {
    let reference = Some(var("CALICO_K8S_NODE_REF")).filter(|name| !name.is_empty());
    reference.unwrap_or_else(|| node_name.into())
}

/// False under Canal, where Calico only enforces policy.
fn has_networking() -> bool {
    var("CALICO_NETWORKING_BACKEND") != "none"
}

fn runs_bird() -> bool {
    has_networking() && var("CALICO_NETWORKING_BACKEND") != "vxlan"
}
