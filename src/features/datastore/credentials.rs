//! etcd's credentials, on the machine and in the cluster.

use k8s_openapi::api::core::v1::Secret;

use super::calicoctl::{calicoctl_env, has_own_wrapper};
use crate::calico::cni;
use crate::calico::manifests::settings;
use crate::cluster;
use crate::condition::{Reason, Seen};
use crate::datastore::{DatastoreType, Validity};
use crate::kubernetes::Kind;
use crate::paths;
use crate::words::minute;
use crate::world::{Effect, Plan, World};

pub fn install_credentials(world: &World) -> Seen<Plan> {
    // `Access` lets no quote into an endpoint.
    let export = |(name, value)| format!("export {name}='{value}'\n");
    let env = String::from_iter(calicoctl_env(world)?.into_iter().map(export));
    let Some(access) = world.agents_etcd()? else {
        let write = world.ensure_file(paths::CALICOCTL_ENV, env.as_str(), 0o644)?;
        let removals = remove_credentials(world)?;
        let plan = Plan {
            is_update: write.is_none(),
            ..Plan::for_inputs(&env)
        };
        return Ok(plan.repair(write).repair(removals));
    };
    let files = [
        (paths::ETCD_CA, access.ca.as_str(), 0o600),
        (paths::ETCD_CERT, &access.certificate, 0o600),
        (paths::ETCD_KEY, access.key.expose(), 0o600),
        (paths::CALICOCTL_ENV, &env, 0o644),
    ];
    let mut plan = Plan::for_inputs(&files);
    for (path, text, mode) in files {
        plan = plan.repair(world.ensure_file(path, text, mode)?);
    }
    Ok(plan)
}

/// Nothing until a move has ended, as it may yet be undone.
fn remove_credentials(world: &World) -> Seen<Vec<Effect>> {
    match world.placement()?.is_moving() {
        true => Ok(Vec::new()),
        false => world.removals([
            cni::TLS_DIR,
            paths::ETCD_CA,
            paths::ETCD_CERT,
            paths::ETCD_KEY,
        ]),
    }
}

/// Whether the datastore has ever answered this machine.
pub fn has_reached_datastore(world: &World) -> Seen<bool> {
    Ok(world
        .first_file(&[paths::ETCD_KEY, paths::CALICOCTL_ENV])?
        .is_some())
}

/// The ConfigMap that pods read, and the Secret through which they reach etcd.
pub fn deploy_settings(world: &World) -> Seen<Plan> {
    let objects = settings::objects(&cluster::manifests(world)?);
    let plan = cluster::plan_for(&objects).repair(cluster::apply(world, &objects)?);
    Ok(match world.placement()?.involves(DatastoreType::Etcd) {
        true => plan,
        false => plan.repair(cluster::delete(
            world,
            &Kind::of::<Secret>().named(settings::ETCD_SECRET),
        )?),
    })
}

pub fn check_certificates(world: &World) -> Seen<String> {
    let Some(access) = world.agents_etcd()? else {
        return Ok("Calico does not use etcd's".into());
    };
    let Some(validity @ Validity { subject, until, .. }) = access.validity() else {
        return Ok("etcd accepts them; their dates cannot be read".into());
    };
    let end = format!("{subject} expires at {}", minute(until));
    match validity.is_near_end(world.now()) {
        true => Err(Reason::CertificateEnding.with(end)),
        false => Ok(end),
    }
}

/// etcd's key, and the programs that use it. A file that cannot be looked at is tried all the same.
pub fn remove_files(world: &World) -> Seen<Vec<Effect>> {
    use paths::*;
    let mut all = vec![
        ETCD_KEY,
        ETCD_CERT,
        ETCD_CA,
        CALICOCTL_ENV,
        CALICOCTL,
        CALICO_UPGRADE_DIR,
    ];
    all.extend(has_own_wrapper(world)?.then_some(CALICOCTL_WRAPPER));
    all.retain(|path| world.has_file(path) != Ok(false));
    Ok(all
        .into_iter()
        .map(|path| Effect::RemoveFile(path.into()))
        .collect())
}
