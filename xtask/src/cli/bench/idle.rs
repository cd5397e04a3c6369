//! The requests of an idle node, counted by the servers over a real hour.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use xtask::lab::{Lab, PROBE_NAMESPACE, Workload};

use super::ROLES;

/// Long enough to have one of each unit's hourly proofs in it.
const LENGTH: Duration = Duration::from_mins(61);

/// Juju runs `update-status` every five minutes meanwhile.
pub fn run(labs: &[(&str, &Lab)]) -> Result<()> {
    let begin = |(_, lab): &(&str, &Lab)| {
        let earlier = (lab.etcd().clients()?, lab.kubernetes().audit_mark()?);
        Ok((earlier, lab.juju().run_unattended()?))
    };
    let begun = labs.iter().map(begin).collect::<Result<Vec<_>>>()?;
    thread::sleep(LENGTH);

    println!("\nRequests in {} idle minutes\n", LENGTH.as_secs() / 60);
    println!("| | etcd | API server | Throwaway pods |\n|---|---|---|---|");
    for ((charm, lab), ((earlier, mark), _hooks)) in labs.iter().zip(begun) {
        ensure!(lab.are_all(Workload::Active)?, "{}", lab.diagnosis());
        // Calico's agent and controller keep their connections. The charm and the CNI plugin do not.
        let mut of_etcd = lab.etcd().clients()?.split_off(earlier.len());
        let kept = BTreeSet::from_iter(&earlier[earlier.len().saturating_sub(1000)..]);
        of_etcd.retain(|client| !kept.contains(client));
        let mut of_api = mark.events()?;
        of_api.retain(|it| it.user.username == "admin" || it.object.namespace == PROBE_NAMESPACE);
        for (role, machine) in ROLES {
            let address = IpAddr::from(lab.machine(machine).address());
            let etcd = of_etcd.iter().filter(|it| it.ip() == address).count();
            let api = Vec::from_iter(of_api.iter().filter(|it| it.sources.contains(&address)));
            let made = api
                .iter()
                .filter(|it| it.object.resource == "pods" && it.response.code == 201);
            println!(
                "| {charm}, {role} | {etcd} | {} | {} |",
                api.len(),
                made.count()
            );
        }
    }
    Ok(())
}
