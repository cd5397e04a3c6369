//! What each unit puts on its machine and tells its principal.

use super::Plan;
use crate::calico::Release;
use crate::calico::cni;
use crate::calico::manifests::AGENT;
use crate::flannel;
use crate::health::Seen;
use crate::host::paths;
use crate::juju::Bag;
use crate::world::{CALICO_RESOURCE, Effect, World};

pub(super) const UPGRADE_RESOURCE: &str = "calico-upgrade";

/// The resources that the charm reads.
pub const RESOURCES: [&str; 4] = [
    flannel::service::RESOURCE,
    CALICO_RESOURCE,
    UPGRADE_RESOURCE,
    super::agent::IMAGE_RESOURCE,
];

/// The principal writes no kubeconfig until it has these, so they wait for nothing else.
pub fn configure_cni(world: &World) -> Seen<Plan> {
    let cidr = world.config()?.network.cluster_cidr();
    let bag = Bag::from([
        ("cidr".into(), cidr),
        (
            "cni-conf-file".into(),
            cni::conf_file(world.flavor()).into(),
        ),
    ]);
    let relations = world.cni_relations()?.iter();
    Ok(Plan::for_inputs(&bag).repair(relations.filter_map(|relation| relation.publish(&bag))))
}

pub fn install_credentials(world: &World) -> Seen<Plan> {
    let access = world.etcd_access()?;
    // `Access` lets no quote into an endpoint.
    let env: String = world
        .calicoctl_env()?
        .iter()
        .map(|(name, value)| format!("export {name}='{value}'\n"))
        .collect();
    let files = [
        (paths::ETCD_CA, access.ca.as_str(), 0o600),
        (paths::ETCD_CERT, &access.certificate, 0o600),
        (paths::ETCD_KEY, access.key.expose(), 0o600),
        (paths::CALICOCTL_ENV, &env, 0o644),
    ];
    let writes = files
        .iter()
        .map(|(path, text, mode)| world.ensure_file(path, *text, *mode));
    Ok(Plan::for_inputs(&files).repair(writes.collect::<Seen<Vec<_>>>()?.into_iter().flatten()))
}

/// With no resource, whatever is installed stays.
pub fn install_calicoctl(world: &World) -> Seen<Plan> {
    let Some((archive, stat)) = world.resource(CALICO_RESOURCE)? else {
        return Ok(Plan::default());
    };
    let unpack = Effect::Unpack {
        resource: CALICO_RESOURCE.into(),
        archive,
        to: paths::CALICOCTL.into(),
    };
    let wrapper = format!(
        "#!/bin/sh\nset -eu\n. {}\nexec {} \"$@\"\n",
        paths::CALICOCTL_ENV,
        paths::CALICOCTL
    );
    let plan = Plan::for_inputs(&stat)
        .repair((!world.has_file(paths::CALICOCTL)?).then(|| unpack.clone()));
    Ok(plan
        .repair(world.ensure_file(paths::CALICOCTL_WRAPPER, wrapper, 0o755)?)
        .once([unpack]))
}

/// The version that runs here, which during a rollout is not yet the one asked for.
pub fn publish_version(world: &World) -> Seen<Plan> {
    let running = match world.agent_service()? {
        Some(service) => service.release(),
        None => world
            .own_agent()?
            .and_then(|pod| Release::of_image(pod.image_of(AGENT)?)),
    };
    let release = match running {
        Some(release) => release,
        None => world.manifests()?.release,
    };
    let flanneld = match world.flavor().is_calico() {
        true => None,
        false => world.flanneld_at(flannel::service::PROGRAM)?,
    };
    let version = match flanneld {
        Some((flannel, _)) => format!("{flannel}/{}", release.to_string().trim_start_matches('v')),
        None => release.to_string(),
    };
    Ok(Plan::for_inputs(&version).once([Effect::SetWorkloadVersion(version)]))
}
