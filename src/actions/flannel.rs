//! Lets an operator confirm a new range for canal's running network.

use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::api::core::v1 as core;

use super::{Failure, Results, carry_out, require_leader, results, text};
use crate::flavor::Flavor;
use crate::handlers::{flannel, table_for};
use crate::health::Condition;
use crate::juju::Values;
use crate::kubernetes::views::Pod;
use crate::kubernetes::{Kind, Query};
use crate::reactive::converge;
use crate::world::{World, admission};
use crate::{charm, config};

pub fn change_cidr(world: &mut World, params: &Values) -> Results {
    if world.flavor() != Flavor::Canal {
        return Err(Failure("This charm has no action change-cidr".into()));
    }
    require_leader(world)?;
    let asked = world.proposed_config()?;
    let range = asked.network.ipv4_range().map_err(Condition::from)?;
    let mut confirmed = world.options()?.clone();
    confirmed.insert("cidr".into(), text(params, "cidr").into());
    let confirmed = config::parse(&confirmed, &world.unit().application, Flavor::Canal);
    let confirmed = confirmed.map_err(|problem| Failure(format!("Invalid {problem}")))?;
    if confirmed.config != asked {
        return Err(Failure(format!(
            "The cidr option is {range}; set it to the new range first, and pass the same here"
        )));
    }
    if let Some(obstacle) = obstacle(world, &asked)? {
        return Err(Failure(format!("Nothing was changed: {obstacle}")));
    }

    let (network, write) = flannel::move_network(world, range)?;
    let mut kept = world.flannel_leases()?;
    kept.retain(|lease| network.admits(lease.subnet));
    let stays = |address: IpAddr| {
        kept.iter()
            .any(|it| IpNet::V4(it.subnet).contains(&address))
    };
    // Listed first, so that nothing changes unless the operator can be told what it costs.
    let mut pods: Vec<Pod> = world.list(&Query::all(Kind::of::<core::Pod>()).everywhere())?;
    pods.retain(|pod| pod.needs_pod_network() && !pod.addresses().all(stays));
    let pods = Vec::from_iter(pods.iter().map(Pod::path));
    if world.v3_network()?.as_ref() != Some(&network) {
        carry_out(world, "change-cidr", &[write])?;
    }
    if world.v3_network()?.as_ref() != Some(&network) {
        return Err(Failure(
            "Something else is writing Flannel's network; run the action again".into(),
        ));
    }
    world.reconsider_options();
    let run = converge(world, table_for(world));
    charm::report(world, &run)?;
    let result = match pods.len() {
        0 => format!("The network is {range}, and no pod needs to be recreated"),
        _ => format!("The network is {range}. Recreate each of these pods once its unit names it"),
    };
    Ok(results([("result", vec![result]), ("pods", pods)]))
}

fn obstacle(world: &World, asked: &config::Config) -> Result<Option<String>, Failure> {
    Ok(if !world.is_adopted()? {
        Some("the takeover is not over; set cidr to the live range until it is".into())
    } else if world.has_old_flannel()? {
        Some(
            "some nodes keep their lease in etcd's v2 keyspace; attach Flannel v0.18 or later"
                .into(),
        )
    } else if let Some(overlap) = admission::overlap_anywhere(world, asked)? {
        Some(overlap.to_string())
    } else {
        admission::objection_once_confirmed(world, asked)?.map(|it| it.to_string())
    })
}
