//! etcd's credentials, on the machine and in the cluster.

use super::calicoctl::calicoctl_env;
use crate::calico::manifests::settings;
use crate::cluster;
use crate::condition::{Reason, Seen};
use crate::datastore::Validity;
use crate::paths;
use crate::words::minute;
use crate::world::{Plan, World};

pub fn install_credentials(world: &World) -> Seen<Plan> {
    let access = world.etcd_access()?;
    // `Access` lets no quote into an endpoint.
    let export = |(name, value)| format!("export {name}='{value}'\n");
    let env = String::from_iter(calicoctl_env(world)?.into_iter().map(export));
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

/// The Secret and the ConfigMap through which pods reach etcd.
pub fn deploy_settings(world: &World) -> Seen<Plan> {
    let objects = settings::objects(&cluster::manifests(world)?);
    Ok(cluster::plan_for(&objects).repair(cluster::apply(world, &objects)?))
}

pub fn check_certificates(world: &World) -> Seen<String> {
    let Some(validity @ Validity { subject, until, .. }) = world.etcd_access()?.validity() else {
        return Ok("etcd accepts them; their dates cannot be read".into());
    };
    let end = format!("{subject} expires at {}", minute(until));
    match validity.is_near_end(world.now()) {
        true => Err(Reason::CertificateEnding.with(end)),
        false => Ok(end),
    }
}
