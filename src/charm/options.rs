//! The options as a whole: parsed, checked against the cluster, and the last good ones kept.

use std::any::Any;

use crate::calico::stage::default_release;
use crate::cluster;
use crate::cluster::records::{LastGood, last_good_record};
use crate::condition::{Condition, Reason, Seen};
use crate::config::{ImageOptions, PodNetwork, Problem, Reader, grace};
use crate::features::{agent, bgp, felix, flannel, node, nrpe, pools, rollout};
use crate::flavor::Flavor;
use crate::juju::Values;
use crate::paths;
use crate::world::{InForce, Plan, Sections, World};

/// What the options mean. Equal meanings are equal values, however they were spelled.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub network: PodNetwork,
    pub images: ImageOptions,
    pub agent: agent::Options,
    pub bgp: bgp::Options,
    pub felix: felix::Options,
    pub flannel: flannel::Options,
    pub nrpe: nrpe::Options,
    pub rollout: rollout::Options,
}

impl Sections for Config {
    fn sections(&self) -> Vec<&dyn Any> {
        let Self {
            network,
            images,
            agent,
            bgp,
            felix,
            flannel,
            nrpe,
            rollout,
        } = self;
        vec![
            self, network, images, agent, bgp, felix, flannel, nrpe, rollout,
        ]
    }
}

#[derive(Clone, Debug)]
pub struct Parsed {
    pub config: Config,
    /// What was applied, but may not be what was meant.
    pub warnings: Vec<Problem>,
}

pub fn parse(values: &Values, application: &str, flavor: Flavor) -> Result<Parsed, Problem> {
    let reader = Reader::new(values, application, flavor);
    reader.check_sizes()?;
    grace::read(&reader)?;
    let release = ImageOptions::read_release(&reader)?;
    let felix = felix::Options::read(&reader, release.unwrap_or(default_release(flavor)))?;
    let network = PodNetwork::read(&reader, felix.encryption_overhead())?;
    let config = Config {
        bgp: bgp::Options::read(&reader, &network)?,
        images: ImageOptions::read(&reader, release)?,
        rollout: rollout::Options::read(&reader)?,
        agent: agent::Options::read(&reader)?,
        flannel: flannel::Options::read(&reader)?,
        nrpe: nrpe::Options::read(&reader)?,
        network,
        felix,
    };
    let warnings = reader.into_warnings();
    Ok(Parsed { config, warnings })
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
        Ok(Parsed { config, warnings }) => match validate_change(world, &config, &last_good)? {
            Some(refusal) => (Some(config), refusal),
            None => {
                let warning = |problem| Reason::ConfigWarning.with(problem);
                return Ok(InForce {
                    config: Box::new(config),
                    is_current: true,
                    remarks: warnings.iter().map(warning).collect(),
                });
            }
        },
    };
    let fallback = last_good
        .ok()
        .flatten()
        .filter(|last| Some(last) != refused.as_ref());
    Ok(InForce {
        config: Box::new(fallback.ok_or(&refusal)?),
        is_current: false,
        remarks: vec![refusal],
    })
}

fn last_good(world: &World) -> Seen<Option<Config>> {
    let stored = last_good_record(world)?.contents;
    let parsed = stored.map(|last| parse(&last.options, world.application(), world.flavor()));
    let Some(Ok(Parsed { mut config, .. })) = parsed else {
        return Ok(None);
    };
    // An unset registry means the one in use, so unsetting that one is no change.
    if config.images.registry.is_some()
        && proposed(world).is_ok_and(|now| now.config.images.registry.is_none())
        && config.images.registry == cluster::finished_registry(world)?
    {
        config.images.registry = None;
    }
    Ok(Some(config))
}

/// Options are checked against the cluster once per change, before anything is written.
fn validate_change(
    world: &World,
    config: &Config,
    last_good: &Seen<Option<Config>>,
) -> Seen<Option<Condition>> {
    // Until the first pool is made, a unit that reports late can still show an overlap.
    let lacks_pools = || Seen::Ok(config.network.manage_pools && cluster::pools(world)?.is_empty());
    match last_good {
        Ok(Some(accepted)) if accepted == config && !lacks_pools()? => Ok(None),
        Ok(_) => match flannel::validate(world, &config.network)? {
            Some(problem) => Ok(Some(problem.into())),
            None => validate(world, config),
        },
        // The principal waits for the pod range, so a unit that has never reached etcd goes by what
        // it can see from here.
        Err(_) if !world.has_file(paths::ETCD_KEY)? => {
            Ok(pools::local_overlap(world, &config.network).map(Into::into))
        }
        Err(unknown) => Err(unknown.into()),
    }
}

/// What speaks against the options in this cluster, but for Flannel's objection to a new range,
/// which an operator can overrule.
pub fn validate(world: &World, config: &Config) -> Seen<Option<Condition>> {
    let checks = [
        rollout::validate,
        pools::validate,
        bgp::validate,
        node::validate,
    ];
    let mut refusals = checks.iter().map(|check| check(world, config));
    refusals.find_map(Result::transpose).transpose()
}

/// What the status says of the options.
pub fn remarks(world: &World) -> Seen<Vec<Condition>> {
    let mut remarks = world.in_force()?.remarks.clone();
    let overlap = pools::local_overlap(world, world.options()?);
    remarks.extend(overlap.map(|problem| Reason::RangeOverlap.with(problem)));
    Ok(remarks)
}

/// Keeps the options as the last good ones. Only a change of meaning is recorded.
pub fn record(world: &World) -> Seen<Plan> {
    if !world.in_force()?.is_current || last_good(world)?.as_ref() == Some(world.options()?) {
        return Ok(Plan::default());
    }
    let options = world.option_values()?.clone();
    Ok(Plan::of(
        last_good_record(world)?.put(&LastGood { options }),
    ))
}
