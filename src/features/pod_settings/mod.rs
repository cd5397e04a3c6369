//! `pod-settings`: what an operator adds to the pods of the charm's workloads.

mod environment;
mod options;
mod quantity;
mod scheduling;
mod template;
mod validate;

pub use options::Options;
pub use validate::{idle_settings, objections};

use crate::condition::Seen;
use crate::difference::{self, Difference, Dropped};
use crate::kubernetes::Object;
use crate::world::World;

/// These objects, each workload among them with its settings.
pub fn apply(world: &World, objects: Vec<Object>) -> Seen<Vec<Object>> {
    let options = world.options::<Options>()?;
    let tailored = |object: Object| match options.0.get(&*object.id.name) {
        Some(settings) if object.is_workload() => template::tailor(object, settings),
        _ => object,
    };
    Ok(objects.into_iter().map(tailored).collect())
}

/// What the settings `before` gave a workload's pods, and it no longer has. The live object does not
/// tell that from what others have added, which stays.
pub fn taken_out(before: &Options, workload: &Object) -> Vec<Difference> {
    let mut with_them = workload.body.clone();
    if let Some(settings) = before
        .0
        .get(&*workload.id.name)
        .filter(|_| workload.is_workload())
    {
        template::write_into(&mut with_them["spec"]["template"], settings);
    }
    let mut gone = difference::between(&with_them, &workload.body, Dropped::Count);
    gone.retain(|change| change.after.is_null());
    gone
}
