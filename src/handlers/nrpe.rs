//! The `nrpe-external-master` relation, and the files of its checks.

use super::Plan;
use crate::config::nagios_name;
use crate::health::Seen;
use crate::host::systemd::unit_path;
use crate::juju::Bag;
use crate::nrpe::{self, CHECKS, Check, Names, SERVICE, TIMER};
use crate::world::{Effect, LocalRelation, World};

pub fn configure(world: &World) -> Seen<Plan> {
    let relations = world.nrpe_relations()?;
    // The nrpe charm makes the folder as it installs NRPE.
    if relations.is_empty() || !world.has_file(nrpe::CHECKS_DIR)? {
        return Ok(Plan::default().repair(uninstall(world)?));
    }
    let names = names(world, &relations)?;
    let mut files = vec![
        (nrpe::PLUGIN.into(), nrpe::PLUGIN_SCRIPT.into(), 0o755),
        (
            unit_path(SERVICE),
            nrpe::service_unit(&world.files().program()),
            0o644,
        ),
        (unit_path(TIMER), nrpe::TIMER_UNIT.into(), 0o644),
    ];
    let mut repairs = Vec::new();
    for check in &CHECKS {
        repairs.extend(remove_export(world, check, Some(&names.host))?);
        files.push((check.command_file(), check.command(&names), 0o644));
        if world.has_file(nrpe::EXPORT_DIR)? {
            files.push((check.export_file(&names.host), check.export(&names), 0o644));
        }
    }
    for (path, text, mode) in &files {
        repairs.extend(world.ensure_file(path, text.as_str(), *mode)?);
    }
    let bag = Bag::from([
        ("monitors".into(), nrpe::monitors()),
        ("primary".into(), "False".into()),
    ]);
    repairs.extend(relations.iter().filter_map(|it| it.publish(&bag)));
    let start = [
        Effect::systemctl(["daemon-reload"]),
        Effect::systemctl(["enable", "--now", TIMER]),
    ];
    let plan = Plan::for_inputs(&files)
        .repair(repairs)
        .once([restart_server()]);
    Ok(match world.is_unit_started(TIMER) {
        true => plan.once(start),
        false => plan.repair(start),
    })
}

/// It is the nrpe charm's, so that a failure is no fault of this one.
fn restart_server() -> Effect {
    Effect::Optional(vec![Effect::systemctl(["restart", nrpe::SERVER])])
}

fn names(world: &World, relations: &[LocalRelation]) -> Seen<Names> {
    let (options, unit) = (&world.config()?.nagios, world.unit());
    let told = |key: &str| {
        let value = relations.iter().find_map(|it| it.theirs.get(key))?;
        nagios_name(value).ok().filter(|name| !name.is_empty())
    };
    let by_options = || format!("{}-{}", options.context, unit.slug());
    Ok(Names {
        host: told("nagios_hostname").unwrap_or_else(by_options),
        unit: told("nagios_host_context").map_or(unit.to_string(), |it| format!("{it}:{unit}")),
        service_groups: match options.service_groups.is_empty() {
            true => options.context.clone(),
            false => options.service_groups.join(","),
        },
    })
}

/// Of a check that was exported for another host than `kept`.
fn remove_export(world: &World, check: &Check, kept: Option<&str>) -> Seen<Vec<Effect>> {
    let command = world.read_text(check.command_file())?;
    let host = command.as_deref().and_then(nrpe::host_in);
    let host = host.filter(|host| Some(*host) != kept);
    world.removals(host.map(|host| check.export_file(host)))
}

/// The plugin goes last, since it is what shows that there is anything to remove.
pub fn uninstall(world: &World) -> Seen<Vec<Effect>> {
    if !world.has_file(nrpe::PLUGIN)? {
        return Ok(Vec::new());
    }
    let stop = Effect::systemctl(["disable", "--now", TIMER]);
    let mut effects = vec![Effect::Optional(vec![stop])];
    for check in &CHECKS {
        effects.extend(remove_export(world, check, None)?);
        // After a refresh back, the earlier charm has written its own checks under the same names.
        let command = world.read_text(check.command_file())?;
        let is_ours = command.is_some_and(|text| text.contains(nrpe::PLUGIN));
        effects.extend(is_ours.then(|| Effect::RemoveFile(check.command_file())));
    }
    effects.extend(world.removals([unit_path(TIMER), unit_path(SERVICE), nrpe::ANSWER.into()])?);
    effects.extend([
        Effect::systemctl(["daemon-reload"]),
        restart_server(),
        Effect::RemoveFile(nrpe::PLUGIN.into()),
    ]);
    Ok(effects)
}
