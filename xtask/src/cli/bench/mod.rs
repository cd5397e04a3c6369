//! What a settled hook costs. `docs/performance.md` has the method and the figures.

mod crowd;
mod idle;
mod limits;
mod meter;
mod moving;
mod peer;
mod peer_relation;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xtask::components::Components;
use xtask::lab::{Config, Lab, Workload};

use meter::{Cost, Subject};

const LEADER: usize = 0;
const FOLLOWER: usize = 1;
const ROLES: [(&str, usize); 2] = [("leader", LEADER), ("follower", FOLLOWER)];
const HOOKS: [&str; 2] = ["update-status", "config-changed"];

#[derive(clap::Args)]
pub struct Args {
    /// An unpacked charm to measure too, in a lab of its own. The ops charm needs a real calicoctl in CALICO_BIN_DIR
    #[arg(long, value_name = "DIR")]
    peer: Option<PathBuf>,
    /// The tag of the images that that charm deploys
    #[arg(long, default_value = "v3.27.4")]
    peer_release: String,
    /// How often each hook is measured
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The sizes to which the cluster is then grown, with nodes that are only objects
    #[arg(long, value_delimiter = ',', default_value = "500,5000")]
    nodes: Vec<u16>,
    /// Measure only the peer relation, under the real Juju, with the application grown to these sizes
    #[arg(long, value_delimiter = ',', value_name = "SIZES")]
    units: Vec<usize>,
    /// Measure only the inputs that have a limit, each at two sizes
    #[arg(long)]
    limits: bool,
    /// Only count the requests of an idle hour
    #[arg(long)]
    idle: bool,
    /// Only time a move of the datastore with this many nodes, and calicoctl's. It needs CALICO_BIN_DIR
    #[arg(long = "move", value_name = "NODES")]
    nodes_to_move: Option<u16>,
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(args.nodes.is_sorted(), "--nodes must be in rising order");
    println!("{}", Components::get()?);
    if !args.units.is_empty() {
        ensure!(args.units.is_sorted(), "--units must be in rising order");
        return peer_relation::run(&args.units);
    }
    if let Some(nodes) = args.nodes_to_move {
        return moving::run(nodes);
    }
    let lab = start_lab(args)?;
    lab.deploy()?;
    let cidr = [("cidr", crowd::POD_RANGE)];
    lab.juju().set_config(lab.application(), &cidr)?;
    settle(&lab)?;
    if args.limits {
        return limits::run(&lab, args.rounds);
    }
    let peer = args.peer.as_ref();
    let peer = peer
        .map(|dir| peer::deploy(start_lab(args)?, dir, &args.peer_release))
        .transpose()?;
    if args.idle {
        let peer = peer.iter().map(|lab| ("peer", lab));
        return idle::run(&Vec::from_iter(
            [("this charm", &lab)].into_iter().chain(peer),
        ));
    }

    let mut subjects = vec![Subject::floor(&lab, FOLLOWER)];
    for hook in HOOKS {
        subjects.extend(on_both_units("this charm", &lab, hook));
        subjects.extend(peer.iter().flat_map(|it| on_both_units("peer", it, hook)));
    }
    subjects.extend(on_both_units("this charm", &lab, meter::PEER_HOOK));
    report("Two machines", &subjects, args.rounds)?;
    drop(subjects);
    drop(peer);
    // The units of a large cluster are names in the stand-in.
    if lab.juju().stand_in().is_err() {
        return Ok(());
    }

    crowd::hold_still(&lab)?;
    // The timers come first, as a hook goes by what they have found.
    let timer =
        |(role, machine)| Subject::timer(format!("this charm, {role}, timer"), &lab, machine);
    let mut subjects = Vec::from(ROLES.map(timer));
    subjects.extend(on_both_units("this charm", &lab, HOOKS[0]));
    report("2 nodes, held still", &subjects, args.rounds)?;
    for &nodes in &args.nodes {
        crowd::grow(&lab, nodes)?;
        report(&format!("{nodes} nodes"), &subjects, args.rounds)?;
        ensure!(
            lab.are_all(Workload::Active)?,
            "{}",
            lab.juju().status_table()
        );
        crowd::count_agents(&lab, nodes, nodes.saturating_sub(1))?;
        let title = format!("{nodes} nodes, one of them with no ready agent");
        report(&title, &subjects, args.rounds)?;
    }
    Ok(())
}

fn start_lab(args: &Args) -> Result<Lab> {
    let lab = Lab::start(Config {
        etcd_units: 3,
        logs_etcd_requests: args.idle,
        ..Config::default()
    })?;
    meter::install(&lab)?;
    Ok(lab)
}

fn settle(lab: &Lab) -> Result<()> {
    lab.juju().set_leader(&lab.unit(LEADER)?)?;
    lab.wait_until("the agents are ready, and every unit is active", || {
        lab.juju().update_status(lab.application())?;
        let agents = lab.kubernetes().get(&crowd::DAEMON_SET)?;
        Ok(agents["status"]["numberReady"] == lab.machines().len()
            && lab.are_all(Workload::Active)?)
    })?;
    lab.wait_for_node_labels()
}

fn on_both_units<'a>(charm: &str, lab: &'a Lab, hook: &'static str) -> [Subject<'a>; 2] {
    ROLES.map(|(role, machine)| {
        Subject::hook(format!("{charm}, {role}, {hook}"), lab, machine, hook)
    })
}

/// Each round takes every subject in turn, so that a busy moment falls on all alike.
fn report(title: &str, subjects: &[Subject], rounds: u16) -> Result<()> {
    report_after(|| Ok(()), title, subjects, rounds)
}

/// As `report`, with a step before each round.
fn report_after(
    prepare: impl Fn() -> Result<()>,
    title: &str,
    subjects: &[Subject],
    rounds: u16,
) -> Result<()> {
    let round = |_| {
        prepare()?;
        subjects
            .iter()
            .map(Subject::measure)
            .collect::<Result<Vec<Cost>>>()
    };
    // The first warms the caches.
    let rounds = (0..=rounds)
        .map(round)
        .collect::<Result<Vec<_>>>()?
        .split_off(1);
    println!("\n{title}: median (least to most) of {}\n", rounds.len());
    println!("| | {} |", Cost::COLUMNS.join(" | "));
    println!("|---|{}", "---|".repeat(Cost::COLUMNS.len()));
    for (index, subject) in subjects.iter().enumerate() {
        let cell = |column| {
            spread(
                rounds
                    .iter()
                    .map(|costs| costs[index].figures()[column])
                    .collect(),
            )
        };
        let cells = Vec::from_iter((0..Cost::COLUMNS.len()).map(cell));
        println!("| {} | {} |", subject.name, cells.join(" | "));
    }
    Ok(())
}

fn spread(mut figures: Vec<f64>) -> String {
    figures.sort_by(f64::total_cmp);
    let shown = |index: usize| format!("{:.1}", figures[index]).replace(".0", "");
    let [least, median, most] = [0, figures.len() / 2, figures.len() - 1].map(shown);
    match least == most {
        true => median,
        false => format!("{median} ({least} to {most})"),
    }
}
