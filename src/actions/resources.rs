//! The ops charm's actions on Kubernetes objects, with its parameters and result keys.

use std::collections::{BTreeMap, BTreeSet};

use super::{Failure, Results, carry_out, results};
use crate::calico::manifests::{AGENT, APPLICATION_LABEL, PULLER, ownership_selector};
use crate::handlers::{TABLE, workloads};
use crate::health::{Condition, Reason};
use crate::kubernetes::views::Named;
use crate::kubernetes::{Kind, Object, ObjectId, Query};
use crate::reactive::{Outcome, survey};
use crate::world::{Effect, World};
use crate::{charm, config};

struct Scope {
    kinds: BTreeSet<Kind>,
    expected: Vec<Object>,
}

/// `filter` names kinds, in any case and in the singular or the plural. None means all.
fn scope(world: &World, filter: &str) -> Result<Scope, Failure> {
    let mut expected = workloads::expected(world)?;
    let optional = world.manifests()?.bgp_passwords(&BTreeMap::new());
    let known: BTreeSet<Kind> = expected
        .iter()
        .chain(&optional)
        .map(|object| object.id.kind)
        .collect();
    let look_up = |word: &str| {
        let found = known.iter().find(|kind| {
            [kind.name, kind.plural]
                .iter()
                .any(|name| name.eq_ignore_ascii_case(word))
        });
        found.copied().ok_or_else(|| {
            let kinds = Vec::from_iter(known.iter().map(|kind| kind.name)).join(", ");
            Failure(format!(
                "The charm has no objects of kind {word:?}; its kinds are {kinds}"
            ))
        })
    };
    let named: BTreeSet<Kind> = config::words(filter)
        .map_err(Failure)?
        .iter()
        .map(|word| look_up(word))
        .collect::<Result<_, _>>()?;
    let kinds = if named.is_empty() { known } else { named };
    expected.retain(|object| kinds.contains(&object.id.kind));
    Ok(Scope { kinds, expected })
}

/// Objects that bear this application's labels and are not expected.
fn extra(world: &World, scope: &Scope) -> Result<Vec<ObjectId>, Failure> {
    let mut extra = Vec::new();
    for kind in &scope.kinds {
        let labelled = world.list::<Named>(
            &Query::all(*kind).labelled(ownership_selector(&world.unit().application)),
        )?;
        let ids = labelled
            .iter()
            .map(|object| kind.named(&object.metadata.name));
        extra.extend(ids.filter(|id| scope.expected.iter().all(|object| object.id != *id)));
    }
    extra.retain(|id| {
        id.name != PULLER && (id.name != AGENT || world.agents().is_ok_and(<[_]>::is_empty))
    });
    Ok(extra)
}

pub fn list(world: &World, filter: &str) -> Results {
    let scope = scope(world, filter)?;
    let mut lists: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for object in &scope.expected {
        let key = match world.object(&object.id)? {
            None => "calico-missing",
            Some(live)
                if live["metadata"]["labels"][APPLICATION_LABEL] != world.unit().application =>
            {
                "calico-conflicting"
            }
            Some(live) if object.is_realised_by(&live) => "calico-correct",
            Some(_) => "calico-changed",
        };
        lists.entry(key).or_default().push(object.id.to_string());
    }
    lists.insert(
        "calico-extra",
        extra(world, &scope)?
            .iter()
            .map(ToString::to_string)
            .collect(),
    );
    lists.values_mut().for_each(|lines| lines.sort());
    Ok(results(lists))
}

pub fn sync(world: &mut World, filter: &str) -> Results {
    if !world.is_adopted()? {
        return Err(Failure(
            "The takeover from the earlier charm is not finished; see the status".into(),
        ));
    }
    if world.migration_is_pending()? {
        return Err(Condition::from(Reason::MigrationUnfinished).into());
    }
    let repairs = workloads::repairs(world, &scope(world, filter)?.expected)?;
    change(world, "sync-resources", &repairs, filter)
}

pub fn scrub(world: &mut World, filter: &str) -> Results {
    let deletions = Vec::from_iter(
        extra(world, &scope(world, filter)?)?
            .into_iter()
            .map(Effect::DeleteObject),
    );
    change(world, "scrub-resources", &deletions, filter)
}

/// The handlers are only surveyed, as running them would reach past the filter.
fn change(world: &mut World, action: &str, effects: &[Effect], filter: &str) -> Results {
    carry_out(world, action, effects)?;
    let run = survey(world, TABLE);
    // Work that is due may be work that fails, and only a hook that tries it can tell.
    if !run
        .outcomes
        .iter()
        .any(|(_, outcome)| matches!(outcome, Outcome::Due(..)))
    {
        charm::report(world, &run)?;
    }
    list(world, filter)
}
