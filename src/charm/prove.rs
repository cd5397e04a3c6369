//! The timer's gathering of evidence. It holds no lock of Juju's, and no hook waits for it.

use std::time::Duration;

use log::warn;

use super::checks;
use crate::calico::Readiness;
use crate::cluster;
use crate::condition::{Reason, Seen};
use crate::features::proof::trial::{self, Step};
use crate::features::proof::{self, Evidence};
use crate::features::{cni, uninstall};
use crate::world::Executor;

const POLL: Duration = Duration::from_millis(500);
/// A pod that takes longer is looked at again in the next round, so that the status follows other
/// things meanwhile.
const STAY: Duration = Duration::from_secs(12);
/// For the probes, if none is answered, and the stay.
const TIME: Duration = Duration::from_secs(25);

/// Says whether it has waited, so that what the executor has read is no longer fresh.
pub fn gather_evidence(executor: &mut Executor) -> bool {
    let (world, deadline) = (executor.world(), executor.world().deadline.clone());
    if uninstall::phase(world).is_some() {
        return false;
    }
    cluster::read_ahead(world);
    // Nothing may hold up the end of a lock, or the news of one.
    if cluster::readiness(world) == Ok(Readiness::Ready) && cni::other_owner(world).is_none() {
        let mut evidence = Evidence::read(executor.world());
        let gathered = deadline.aside(TIME, || gather(executor, &mut evidence));
        let saved = executor.carry_out(|world| evidence.save(world));
        gathered
            .and(saved)
            .unwrap_or_else(|failure| warn!("no new evidence: {failure}"));
    }
    deadline.elapsed() >= POLL
}

fn gather(executor: &mut Executor, evidence: &mut Evidence) -> Seen<()> {
    let world = executor.world();
    let may_try = proof::observe(world, evidence, checks::is_worth_trying(world))?;
    executor.carry_out(|world| trial::clear_up(world, evidence, may_try))?;
    let until = executor.world().deadline.elapsed() + STAY;
    while may_try && executor.world().deadline.elapsed() < until {
        match trial::next_step(executor.world(), evidence)? {
            Step::Start(make) => match executor.perform(&make) {
                Err(why)
                    if [Reason::ObjectRefused, Reason::ObjectNotTaken].contains(&why.reason) =>
                {
                    trial::refused(executor.world(), evidence, &why.detail);
                    break;
                }
                made => drop(made?),
            },
            Step::Remove(removal) => drop(executor.perform(&removal)?),
            Step::Wait => executor.world().sleep(POLL),
            Step::Rest => break,
        }
    }
    Ok(())
}
