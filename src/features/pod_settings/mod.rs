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
