//! The options as a whole: parsed, checked against the cluster, and the last good ones kept.

use std::any::Any;

use crate::calico::Release;
use crate::calico::capability::Need;
use crate::cluster::records::{LastGood, last_good_record, rollout_record};
use crate::cluster::{self, Operation, migration};
use crate::condition::{Condition, Reason, Seen};
use crate::config::{self, ImageOptions, PodNetwork, Problem, Reader, grace};
use crate::datastore::DatastoreType;
use crate::features::{
    agent, bgp, dataplane, datastore, felix, flannel, legacy, move_datastore, node, nrpe,
    pod_settings, pools, proof, registry, rollout, typha,
};
use crate::flavor::Flavor;
use crate::juju::Values;
use crate::reactive::Digest;
use crate::world::{InForce, Plan, Sections, World};

/// The memo of the options that a leader last had on record, by which it knows them if that is lost.
const RECORDED: &str = "recorded-options";

/// What the options mean. Equal meanings are equal values, however they were spelled.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub datastore: DatastoreType,
    pub network: PodNetwork,
    pub images: ImageOptions,
    pub agent: agent::Options,
    pub bgp: bgp::Options,
    pub dataplane: dataplane::Options,
    pub felix: felix::Options,
    pub flannel: flannel::Options,
    pub nrpe: nrpe::Options,
    pub pods: pod_settings::Options,
    pub proof: proof::Options,
    pub registry: registry::Options,
    pub rollout: rollout::Options,
    pub typha: typha::Options,
}

impl Config {
    /// The Juju secrets that the options name.
    pub fn secret_uris(&self) -> Vec<String> {
        let all = self.bgp.password_secret.iter().chain(&self.registry.secret);
        all.cloned().collect()
    }
}

impl Sections for Config {
    fn sections(&self) -> Vec<&dyn Any> {
        let Self {
            datastore,
            typha,
            network,
            images,
            agent,
            bgp,
            dataplane,
            felix,
            flannel,
            nrpe,
            pods,
            proof,
            registry,
            rollout,
        } = self;
        vec![
            self, datastore, typha, network, images, agent, bgp, dataplane, felix, flannel, nrpe,
            pods, proof, registry, rollout,
        ]
    }
}

#[derive(Clone, Debug)]
pub struct Parsed {
    pub config: Config,
    /// What was applied, but may not be what was meant.
    pub warnings: Vec<Problem>,
    /// What is refused, unless it is in force already.
    pub objections: Vec<Problem>,
}

pub fn parse(values: &Values, application: &str, flavor: Flavor) -> Result<Parsed, Problem> {
    let reader = Reader::new(values, application, flavor);
    reader.check_sizes()?;
    grace::read(&reader)?;
    let images = ImageOptions::read(&reader)?;
    let mut felix = felix::Options::read(&reader)?;
    let mut network = PodNetwork::read(&reader)?;
    let dataplane = dataplane::Options::read(&reader, &network)?;
    dataplane.add_to(&mut felix.settings)?;
    network.read_mtus(&reader, felix.encryption_overhead())?;
    dataplane.add_mtu_to(&mut felix.settings, &network);
    let config = Config {
        datastore: config::datastore(&reader)?,
        typha: typha::Options::read(&reader)?,
        bgp: bgp::Options::read(&reader, &network)?,
        images,
        registry: registry::Options::read(&reader)?,
        rollout: rollout::Options::read(&reader)?,
        agent: agent::Options::read(&reader)?,
        flannel: flannel::Options::read(&reader)?,
        nrpe: nrpe::Options::read(&reader)?,
        pods: pod_settings::Options::read(&reader)?,
        proof: proof::Options::read(&reader)?,
        network,
        dataplane,
        felix,
    };
    let (warnings, objections) = reader.into_findings();
    Ok(Parsed {
        config,
        warnings,
        objections,
    })
}

/// What Juju's options say, whether or not this cluster can take it.
pub fn proposed(world: &World) -> Seen<Parsed> {
    let values = world.option_values()?;
    Ok(parse(values, world.application(), world.flavor())?)
}

/// Juju's options if they are good, and else the last that were.
pub fn choose(world: &World) -> Seen<InForce> {
    let proposed = parse(world.option_values()?, world.application(), world.flavor());
    let last_good = last_good(world);
    let (refused, refusal) = match proposed {
        Err(problem) => (None, problem.into()),
        Ok(parsed) => match validate_change(world, &parsed, &last_good) {
            Ok(Some(refusal)) => (Some(parsed.config), refusal),
            // Options that cannot be checked just now wait, and the cluster stays in repair.
            Err(obstacle) => (None, obstacle),
            Ok(None) => {
                let findings = parsed.warnings.iter().chain(&parsed.objections);
                return Ok(InForce {
                    remarks: findings
                        .map(|each| Reason::ConfigWarning.with(each))
                        .collect(),
                    config: Box::new(parsed.config),
                    is_current: true,
                });
            }
        },
    };
    let fallback = last_good.ok().flatten().map(|last| last.config);
    let fallback = fallback.filter(|last| Some(last) != refused.as_ref());
    // The next phase of the hook has the time to choose properly.
    let fallback = fallback.filter(|_| refusal.reason != Reason::OutOfTime);
    Ok(InForce {
        config: Box::new(fallback.ok_or(&refusal)?),
        is_current: false,
        remarks: vec![refusal],
    })
}

fn last_good(world: &World) -> Seen<Option<Parsed>> {
    let stored = last_good_record(world)?.contents;
    let parsed = stored.map(|last| parse(&last.options, world.application(), world.flavor()));
    let Some(Ok(mut parsed)) = parsed else {
        return Ok(None);
    };
    // An unset registry means the one in use, so unsetting that one is no change.
    let registry = &mut parsed.config.images.registry;
    if registry.is_some()
        && proposed(world).is_ok_and(|now| now.config.images.registry.is_none())
        && *registry == cluster::finished_registry(world)?
    {
        *registry = None;
    }
    Ok(Some(parsed))
}

/// Options are checked against the cluster once per change, before anything is written.
fn validate_change(
    world: &World,
    parsed: &Parsed,
    last_good: &Seen<Option<Parsed>>,
) -> Seen<Option<Condition>> {
    let config = &parsed.config;
    match last_good {
        Ok(Some(accepted)) if accepted.config == *config && !awaits_first_pool(world, config)? => {
            Ok(None)
        }
        Ok(None)
            if world.memo(RECORDED) == Some(Digest::of(world.option_values()?))
                && !awaits_first_pool(world, config)? =>
        {
            Ok(None)
        }
        Ok(_) => match flannel::validate(world, &config.network)? {
            Some(problem) => Ok(Some(problem.into())),
            None => validate(world, parsed),
        },
        // The principal waits for the pod range, so a unit that has never reached the datastore goes
        // by what it can see from here.
        Err(_) if !datastore::has_reached_datastore(world)? => {
            Ok(pools::local_overlap(world, &config.network).map(Into::into))
        }
        Err(unknown) => Err(unknown.into()),
    }
}

/// Until then nothing is in force, and a unit that reports late can still show an overlap.
fn awaits_first_pool(world: &World, config: &Config) -> Seen<bool> {
    Ok(config.network.manage_pools
        && cluster::pools(world)?.is_empty()
        && !cluster::has_run(world)?
        && !migration::has_calico_2(world)?)
}

/// What speaks against the options in this cluster, but for Flannel's objection to a new range,
/// which an operator can overrule.
pub fn validate(world: &World, parsed: &Parsed) -> Seen<Option<Condition>> {
    // The release comes first, as the rest is checked against it.
    if let Some(refusal) = rollout::validate(world, &parsed.config)? {
        return Ok(Some(refusal));
    }
    if let Some(problem) = rollout::unpinned_image(world, &parsed.config)? {
        return Ok(Some(problem.into()));
    }
    if let Some(objection) = new_objection(world, parsed)? {
        return Ok(Some(objection.into()));
    }
    let checks = [
        move_datastore::validate,
        pools::validate,
        bgp::validate,
        node::validate,
        registry::validate,
    ];
    let mut refusals = checks.iter().map(|check| check(world, &parsed.config));
    refusals.find_map(Result::transpose).transpose()
}

/// The first objection that does not hold against the options in force as well. A cluster that
/// lives with a value keeps it, with a warning.
fn new_objection(world: &World, parsed: &Parsed) -> Seen<Option<Problem>> {
    let mut new = objections(world, parsed)?;
    match last_good(world)? {
        _ if new.is_empty() => {}
        Some(last) if !awaits_first_pool(world, &last.config)? => {
            let old = objections(world, &last)?;
            new.retain(|objection| !old.contains(objection));
        }
        None if is_inherited(world)? => {
            let unapplied = legacy::unapplied_options(world, &parsed.config)?;
            new.retain(|objection| unapplied.contains(&objection.option.as_str()));
        }
        _ => {}
    }
    Ok(new.into_iter().next())
}

/// Whether the options come from an earlier charm. A cluster that has only lost its records reads
/// as a takeover too, but has this charm's controller.
fn is_inherited(world: &World) -> Seen<bool> {
    Ok(Operation::Takeover.is_under_way(world)?
        && (rollout_record(world)?.contents.is_some()
            || rollout::first_record::controllers_release(world)?.is_none()))
}

/// Every value that would do harm, or that Calico would not follow.
fn objections(world: &World, parsed: &Parsed) -> Seen<Vec<Problem>> {
    let (config, mut all) = (&parsed.config, parsed.objections.clone());
    let oldest = cluster::oldest_release(world, &config.images)?;
    all.extend(unmet_needs(config, oldest));
    all.extend(pools::new_overlaps(world, &config.network)?);
    all.extend(node::any_small_link(world, &config.network)?);
    all.extend(bgp::objections(world, &config.bgp, &config.network)?);
    all.extend(rollout::objections(world, &config.rollout.first)?);
    all.extend(pod_settings::objections(
        world,
        &config.pods,
        typha::manifests::replicas,
    )?);
    all.extend(dataplane::objections(world, &config.dataplane, oldest)?);
    all.extend(felix::objections(world, config, oldest)?);
    Ok(all)
}

fn unmet_needs(config: &Config, oldest: Release) -> impl Iterator<Item = Problem> {
    let needs = config.network.needs().into_iter();
    let needs = needs
        .chain(config.bgp.needs())
        .chain(config.dataplane.needs());
    let needs = needs.chain(config.felix.needs());
    needs.filter(move |need| oldest < need.since).map(
        move |Need {
                  option,
                  what,
                  since,
              }| {
            let cure = "remove it until that has rolled out";
            Problem::new(
                option,
                format!("{what} needs Calico {since}, and the cluster runs {oldest}; {cure}"),
            )
        },
    )
}

/// What the status says of the options in force. It goes by what this unit can see at little cost.
pub fn remarks(world: &World) -> Seen<Vec<Condition>> {
    let (mut remarks, config) = (
        world.in_force()?.remarks.clone(),
        world.options::<Config>()?,
    );
    let overlap = pools::local_overlap(world, &config.network);
    remarks.extend(overlap.map(|problem| Reason::RangeOverlap.with(problem)));
    remarks.extend(move_datastore::remark(world).unwrap_or_default());
    let mut warnings =
        Vec::from_iter(node::own_small_link(world, &config.network).unwrap_or_default());
    if let Ok(oldest) = cluster::oldest_release(world, &config.images) {
        warnings.extend(unmet_needs(config, oldest).take(3));
        warnings.extend(pod_settings::idle_settings(world, &config.pods, oldest));
        warnings.extend(felix::idle_checksum_option(config, oldest)?);
    }
    // A node can lose its label or go. Finding out lists them all, which is left to the leader.
    let first = &config.rollout.first;
    if !first.is_empty() && (world.is_dry_run() || world.is_leader()?) {
        warnings.extend(
            rollout::objections(world, first)
                .into_iter()
                .flatten()
                .take(3),
        );
    }
    remarks.extend(warnings.iter().map(|each| Reason::ConfigWarning.with(each)));
    Ok(remarks)
}

/// Keeps the options as the last good ones. Only a change of meaning is recorded.
pub fn record(world: &World) -> Seen<Plan> {
    let last = last_good(world)?.map(|last| last.config);
    if !world.in_force()?.is_current {
        return Ok(Plan::default());
    }
    let options = world.option_values()?.clone();
    if last.as_ref() == Some(world.options()?) {
        world.memoized(RECORDED, |_| Ok(Digest::of(&options)))?;
        return Ok(Plan::default());
    }
    Ok(Plan::of(
        last_good_record(world)?.put(&LastGood { options }),
    ))
}
