//! The ops charm's actions on Kubernetes objects, with its parameters and result keys.

use std::collections::{BTreeMap, BTreeSet};

use super::common::{ActionFailure, Params, Results, perform_as_leader, results};
use crate::calico::manifests::{AGENT, PULLER, ownership_selector, settings};
use crate::charm::hook;
use crate::charm::table::TABLE;
use crate::cluster::{self, Operation};
use crate::condition::{Condition, Reason, Seen};
use crate::config::text;
use crate::features::bgp::passwords;
use crate::features::{agent, controller, registry, typha};
use crate::kubernetes::views::Named;
use crate::kubernetes::{APPLICATION_LABEL, Kind, Object, ObjectId, Query};
use crate::reactive::survey;
use crate::words::{join, texts};
use crate::world::{Effect, Executor, World};

/// The kinds that an action is about, and the objects of those kinds that the cluster should have.
struct Selection {
    kinds: BTreeSet<Kind>,
    expected: Vec<Object>,
}

/// The parameter names kinds, in any case and in the singular or the plural. None means all.
fn select(world: &World, params: &Params) -> Result<Selection, ActionFailure> {
    let (manifests, in_force) = (cluster::manifests(world)?, passwords::in_force(world)?);
    let for_passwords = passwords::objects(&manifests, in_force);
    let mut known = BTreeSet::from_iter(for_passwords.iter().map(|object| object.id.kind));
    let mut expected = settings::objects(&manifests);
    expected.extend(for_passwords.into_iter().filter(|_| !in_force.is_empty()));
    expected.extend(registry::secret(world)?);
    expected.extend(agent::objects(world)?);
    expected.extend(controller::objects(world)?);
    expected.extend(controller::disruption_budget(world)?);
    known.extend(expected.iter().map(|object| object.id.kind));

    let look_up = |word: &String| {
        let is_meant = |name: &str| name.eq_ignore_ascii_case(word);
        let found = known
            .iter()
            .find(|kind| is_meant(kind.name) || is_meant(kind.plural));
        let kinds = join(known.iter().map(|kind| kind.name), ", ");
        let unknown = format!("The charm has no objects of kind {word:?}; its kinds are {kinds}");
        found.copied().ok_or(unknown)
    };
    let words = text::words(params.text("resources"))?;
    let named: BTreeSet<Kind> = words.iter().map(look_up).collect::<Result<_, _>>()?;
    let kinds = if named.is_empty() { known } else { named };
    expected.retain(|object| kinds.contains(&object.id.kind));
    Ok(Selection { kinds, expected })
}

/// Objects that bear this application's labels and are not expected.
fn extra(world: &World, selection: &Selection) -> Seen<Vec<ObjectId>> {
    let mut ours = Vec::new();
    for kind in &selection.kinds {
        let query = Query::all(*kind).labelled(ownership_selector(world.application()));
        let labelled = world.list::<Named>(&query)?.into_iter();
        ours.extend(labelled.map(|object| kind.named(&object.metadata.name)));
    }
    ours.retain(|id| selection.expected.iter().all(|object| object.id != *id));
    let has_no_agent_pods = || cluster::agent_pods(world).is_ok_and(Vec::is_empty);
    ours.retain(|id| {
        id.name != PULLER && !typha::is_own(id) && (id.name != AGENT || has_no_agent_pods())
    });
    Ok(ours)
}

pub fn list(executor: &mut Executor, params: &Params) -> Results {
    let world = executor.world();
    let selection = select(world, params)?;
    let mut lists: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for object in &selection.expected {
        let key = match world.object(&object.id)? {
            None => "calico-missing",
            Some(live) if live["metadata"]["labels"][APPLICATION_LABEL] != world.application() => {
                "calico-conflicting"
            }
            Some(live) if object.is_realised_by(&live) => "calico-correct",
            Some(_) => "calico-changed",
        };
        lists.entry(key).or_default().push(object.id.to_string());
    }
    lists.insert("calico-extra", texts(extra(world, &selection)?));
    lists.values_mut().for_each(|lines| lines.sort());
    Ok(results(lists))
}

pub fn sync(executor: &mut Executor, params: &Params) -> Results {
    let world = executor.world();
    if Operation::Takeover.is_under_way(world)? {
        return Err("The takeover from the earlier charm is not finished; see the status".into());
    }
    if Operation::Migration.is_under_way(world)? {
        return Err(Condition::from(Reason::MigrationUnfinished).into());
    }
    let expected = select(world, params)?.expected;
    let marks = cluster::adopt(world, &expected)?;
    perform_as_leader(executor, "sync-resources", marks)?;
    let repairs = agent::apply(executor.world(), &expected)?;
    perform_as_leader(executor, "sync-resources", repairs)?;
    report_and_list(executor, params)
}

pub fn scrub(executor: &mut Executor, params: &Params) -> Results {
    let extra = extra(executor.world(), &select(executor.world(), params)?)?;
    let deletions = extra.into_iter().map(Effect::DeleteObject);
    perform_as_leader(executor, "scrub-resources", deletions)?;
    report_and_list(executor, params)
}

/// The handlers are only surveyed, as running them would reach past the kinds that were named.
fn report_and_list(executor: &mut Executor, params: &Params) -> Results {
    let run = survey(executor.world(), TABLE);
    // Work that is due may be work that fails, and only a hook that tries it can tell.
    if run.due().is_empty() {
        hook::report(executor, &run)?;
    }
    list(executor, params)
}
