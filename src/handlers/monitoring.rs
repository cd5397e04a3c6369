//! The `cos-agent` relation, and what serves the metrics that it names.

use super::Plan;
use crate::calico::resource::{Fields, Kind, Resource, fields};
use crate::health::{Reason, Seen};
use crate::host::Command;
use crate::host::systemd::unit_path;
use crate::juju::{Bag, Owner};
use crate::monitoring::{self, ADDRESS};
use crate::world::{Effect, World};

const KEY: &str = "config";

const ENABLED: &str = "prometheusMetricsEnabled";
const HOST: &str = "prometheusMetricsHost";
const PORT: &str = "prometheusMetricsPort";
const FELIX_PORT: u16 = 9091;
const LOOPBACK: &str = "127.0.0.1";

pub fn configure(world: &World) -> Seen<Plan> {
    if world.collectors()?.is_empty() {
        return Ok(Plan::default().repair(uninstall(world)?));
    }
    // First, so that the collector raises an alert if the socket does not come up.
    let offers = publish(world)?;
    if !offers.is_empty() {
        return Ok(Plan::default().repair(offers));
    }
    let [socket, service] = unit_names(world);
    let unit = world.unit();
    // With a trigger limit, a burst of connections would stop the socket for good.
    let socket_text = format!(
        "[Unit]\nDescription=Metrics of the Juju unit {unit}\n\n\
         [Socket]\nListenStream={ADDRESS}\nAccept=yes\nMaxConnections=8\nTriggerLimitIntervalSec=0\n\n\
         [Install]\nWantedBy=sockets.target\n"
    );
    let service_text = format!(
        "[Unit]\nDescription=A scrape of the Juju unit {unit}\nCollectMode=inactive-or-failed\n\n\
         [Service]\nExecStart={} metrics {unit}\nStandardInput=socket\nStandardError=journal\n\
         RuntimeMaxSec=30\nLogLevelMax=notice\nSyslogLevel=warning\n",
        world.files().program().display()
    );
    let start = [
        Effect::systemctl(["daemon-reload"]),
        Effect::systemctl(["enable", &socket]),
        Effect::systemctl(["restart", &socket]),
    ];
    let plan = Plan::for_inputs(&(&socket_text, &service_text))
        .repair(world.ensure_file(unit_path(&service), service_text, 0o644)?)
        .repair(world.ensure_file(unit_path(&socket), socket_text, 0o644)?);
    let is_active = Command::new("systemctl", ["is-active", "--quiet", &socket]);
    Ok(match world.host().run(&is_active) {
        Ok(_) => plan.once(start),
        Err(_) => plan.repair(start),
    })
}

fn unit_names(world: &World) -> [String; 2] {
    [".socket", "@.service"].map(|end| format!("calico-charm-{}-metrics{end}", world.unit().slug()))
}

fn publish(world: &World) -> Seen<Vec<Effect>> {
    let felix = felix_target(world);
    let offer = monitoring::offer(&world.context, felix.clone().unwrap_or_default().as_deref())
        .map_err(|cause| {
            Reason::HostFailure.with(format!("the charm's binary is damaged: {cause}"))
        })?;
    let mut effects = Vec::new();
    for relation in world.collectors()? {
        let ours = world
            .juju()
            .relation_get(relation, Owner::Unit(world.unit()))?;
        // An outage of etcd is no time to drop Felix's job.
        if ours
            .get(KEY)
            .is_none_or(|published| felix.is_ok() && *published != offer)
        {
            let bag = Bag::from([(KEY.into(), offer.clone())]);
            effects.push(Effect::Publish(relation.clone(), bag));
        }
    }
    Ok(effects)
}

/// By Felix's settings as they are about to be, since no hook follows the leader's write.
fn felix_target(world: &World) -> Seen<Option<String>> {
    let mut felix = world.calico_global(Kind::FelixConfiguration)?;
    let mut wanted = felix_fields(world)?;
    wanted.extend(world.config()?.felix.0.clone());
    felix.manage(wanted);
    let port = felix.get(PORT).unwrap_or(FELIX_PORT);
    let host: String = felix.get(HOST).unwrap_or_default();
    let target = match host.as_str() {
        "" | "0.0.0.0" | "::" => format!("{LOOPBACK}:{port}"),
        _ if host.contains(':') => format!("[{host}]:{port}"),
        _ => format!("{host}:{port}"),
    };
    Ok((felix.get(ENABLED) == Some(true)).then_some(target))
}

/// Defaults, which the operator's own Felix settings override.
pub fn felix_fields(world: &World) -> Seen<Fields> {
    if world.collectors()?.is_empty() {
        return Ok(Fields::new());
    }
    let felix = world.calico_global(Kind::FelixConfiguration)?;
    // Whoever turned the metrics on may be scraping them from another machine.
    if is_operators(&felix, ENABLED) || world.config()?.felix.0.contains_key(ENABLED) {
        return Ok(Fields::new());
    }
    let mut defaults = fields([(ENABLED, true.into()), (HOST, LOOPBACK.into())]);
    defaults.retain(|name, _| !is_operators(&felix, name));
    Ok(defaults)
}

fn is_operators(felix: &Resource, field: &str) -> bool {
    felix.has(field) && !felix.managed_fields().iter().any(|ours| ours == field)
}

pub fn uninstall(world: &World) -> Seen<Vec<Effect>> {
    let [socket, service] = unit_names(world);
    // The service's file is the first to come and the last to go.
    if !world.has_file(unit_path(&service))? {
        return Ok(Vec::new());
    }
    let stop = world
        .has_file(unit_path(&socket))?
        .then(|| Effect::systemctl(["disable", "--now", &socket]));
    let remove = [socket, service].map(|name| Effect::RemoveFile(unit_path(&name)));
    let reload = Effect::systemctl(["daemon-reload"]);
    Ok(stop.into_iter().chain(remove).chain([reload]).collect())
}
