//! `support-bundle`: one archive of all that this unit can find out, with no secret in it.

mod archive;
mod cluster;
mod machine;
mod secrets;

use super::common::{Params, Results, results};
use super::{diagnose, show_state};
use crate::deadline::Phase;
use crate::juju::Bag;
use crate::words::texts;
use crate::world::{Effect, Executor};
use archive::Bundle;
use secrets::Scrubber;

const PREFIX: &str = "support-";

pub fn run(executor: &mut Executor, params: &Params) -> Results {
    let world = executor.world();
    let name = format!(
        "{PREFIX}{}-{}",
        world.unit().slug(),
        world.now().strftime("%Y%m%dT%H%M%SZ")
    );
    let mut bundle = Bundle::new(Scrubber::for_unit(world));
    // What is worth most comes first, and what takes a server last, in case size or time runs out.
    let as_text = |all: Bag| serde_yaml::to_string(&all).unwrap_or_default();
    bundle.add(
        "diagnose.yaml",
        diagnose::run(executor, params)
            .map(as_text)
            .map_err(|why| why.0),
    );
    bundle.add(
        "state.yaml",
        show_state::run(executor, params)
            .map(as_text)
            .map_err(|why| why.0),
    );
    let world = executor.world();
    bundle.add("options.yaml", secrets::options(world));
    machine::collect(world, &mut bundle);
    cluster::collect(world, &mut bundle);

    let (folder, missing) = (world.files().folder(), bundle.missing().to_vec());
    let contents = bundle
        .pack(&name, world.now())
        .map_err(|error| format!("Cannot pack the bundle: {error}"))?;
    let (path, size) = (folder.join(name + ".tar.gz"), contents.len());
    world.deadline.enter(Phase::Report);
    let mut earlier = world.list_files(&folder)?;
    earlier.retain(|name| name.starts_with(PREFIX));
    let removals = earlier
        .iter()
        .map(|name| Effect::RemoveFile(folder.join(name)));
    let write = Effect::WriteFile {
        path: path.clone(),
        contents,
        mode: 0o600,
    };
    executor.perform_all(removals.chain([write]))?;
    Ok(results([
        ("path", texts([path.display()])),
        ("bytes", texts([size])),
        ("missing", missing),
    ]))
}
