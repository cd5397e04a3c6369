//! `calicoctl` on every machine, set up to reach the datastore.

use crate::condition::Seen;
use crate::metadata::CALICO_RESOURCE;
use crate::paths::{self, CALICOCTL, CALICOCTL_ENV, CALICOCTL_WRAPPER};
use crate::world::{ENDPOINTS_VARIABLE, Effect, Plan, World};

/// What calicoctl needs in order to reach the datastore with the credentials on this machine.
pub fn calicoctl_env(world: &World) -> Seen<Vec<(String, String)>> {
    let owned = |(name, value): (&str, &str)| (name.into(), value.into());
    let Some(etcd) = world.agents_etcd()? else {
        let env = [
            ("DATASTORE_TYPE", "kubernetes"),
            ("KUBECONFIG", paths::KUBECONFIG),
        ];
        return Ok(env.map(owned).into());
    };
    let endpoints = etcd.connection_string();
    let env = [
        ("DATASTORE_TYPE", "etcdv3"),
        ("ETCD_CA_CERT_FILE", paths::ETCD_CA),
        ("ETCD_CERT_FILE", paths::ETCD_CERT),
        (ENDPOINTS_VARIABLE, &endpoints),
        ("ETCD_KEY_FILE", paths::ETCD_KEY),
    ];
    Ok(env.map(owned).into())
}

/// With no Juju resource, whatever is installed stays.
pub fn install_calicoctl(world: &World) -> Seen<Plan> {
    let Some((archive, stat)) = world.juju_resource(CALICO_RESOURCE)? else {
        return Ok(Plan::default());
    };
    let unpack = Effect::Unpack {
        resource: CALICO_RESOURCE,
        archive,
        to: CALICOCTL.into(),
    };
    let wrapper = format!("#!/bin/sh\nset -eu\n. {CALICOCTL_ENV}\nexec {CALICOCTL} \"$@\"\n");
    let is_operators = world.has_file(CALICOCTL_WRAPPER)? && !has_own_wrapper(world)?;
    let wrapper = world.ensure_file(CALICOCTL_WRAPPER, wrapper, 0o755)?;
    Ok(Plan::for_inputs(&stat)
        .repair((!world.has_file(CALICOCTL)?).then(|| unpack.clone()))
        .repair(wrapper.filter(|_| !is_operators))
        .once([unpack]))
}

/// An operator may have put a calicoctl of their own in the wrapper's place.
pub fn has_own_wrapper(world: &World) -> Seen<bool> {
    let stat = world.stat(CALICOCTL_WRAPPER)?;
    let text = match stat.is_some_and(|stat| stat.size < 1024) {
        true => world.read_text(CALICOCTL_WRAPPER)?,
        false => None,
    };
    Ok(text.is_some_and(|text| text.contains(CALICOCTL_ENV)))
}
