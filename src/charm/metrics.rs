//! A unit's metrics, from the same verdict as its status.

use super::verdict::Assessment;
use crate::condition::Condition;
use crate::features::monitoring::metrics;
use crate::world::World;

pub fn render(world: &World) -> String {
    let assessment = Assessment::of(world);
    let verdict = assessment.whole();
    let row = |condition: &Condition| {
        let since = verdict.since(condition.reason);
        (condition.reason, verdict.state_of(condition), since)
    };
    let conditions = Vec::from_iter(verdict.ranked().into_iter().map(row));
    metrics::render(world, verdict.health.is_ok(), &conditions)
}
