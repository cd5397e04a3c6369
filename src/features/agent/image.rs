//! The image of an agent that is a service. systemd fetches it, as pulling is no work for a hook.

use super::plugins::can_have_cni_plugins;
use super::spec::{finds, loose_rpf_obstacle, needs_service, runtime};
use crate::calico::stage::Stage;
use crate::cluster;
use crate::cluster::records::Fetch;
use crate::condition::{Reason, Seen};
use crate::features::registry::{self, Login};
use crate::host::fetch::LOGIN_FILE;
use crate::host::systemd::{command_line, quoted};
use crate::host::{Command, ReadOnly};
use crate::secret::Secret;
use crate::words::texts;
use crate::world::systemd::{self, SystemdUnit};
use crate::world::{Effect, Plan, World};

const FETCH_UNIT: SystemdUnit = SystemdUnit::named("calico-image-fetch.service");
const FETCH_LOG: &str = "calico-image-fetch";

fn has_image(world: &World, stage: &Stage) -> Seen<bool> {
    finds(world, &runtime(world)?.find_image(&stage.images.node))
}

/// Has systemd fetch the image of the stage that is coming, if this machine needs and lacks it.
pub fn fetch_image(world: &World) -> Seen<Plan> {
    let rollout = cluster::rollout(world)?;
    let stage = rollout.coming();
    let is_needed = needs_service(world, stage)? && !has_image(world, stage)?;
    let archive = world.image_resource(is_needed)?;
    if !is_needed {
        return Ok(Plan::of(remove_fetch(world)?));
    }
    let (files, login) = (world.files(), registry::in_force(world)?);
    let mut args = texts(["fetch-image", runtime(world)?.program(), &stage.images.node]);
    args.extend(archive.map(|(path, _)| format!("--archive={}", path.display())));
    args.extend(login.map(|_| format!("--login={}", files.login().display())));
    let fetch = command_line(&Command::new(&files.program().to_string_lossy(), args));
    let write_login = |login: &Login| {
        world.ensure_file(
            files.login().join(LOGIN_FILE),
            login.docker_config().expose(),
            0o600,
        )
    };
    // The proxy is in a file of its own, as it can hold a password.
    let proxy_file = files.proxy();
    let line = |(name, url): &(String, Secret)| format!("{name}={}\n", quoted(url.expose()));
    let proxy = String::from_iter(world.context.proxy.iter().map(line));
    let unit = format!(
        "[Unit]\nDescription=Get the image of Calico's agent\n\n\
         [Service]\nEnvironmentFile={}\nExecStart={fetch}\nSyslogIdentifier={FETCH_LOG}\n\
         Restart=on-failure\nRestartSec=30\n",
        proxy_file.display()
    );
    let plan = Plan::of(world.ensure_file(proxy_file, proxy, 0o600)?)
        .repair(login.map(write_login).transpose()?.flatten())
        .repair(FETCH_UNIT.install(world, &unit)?);
    let must_start = !plan.repairs.is_empty() || !FETCH_UNIT.is_started(world)?;
    let start = must_start.then(|| FETCH_UNIT.reload_and(&["restart"]));
    let fetching = Reason::FetchingImages.with(format!("{} on this node", stage.release));
    Ok(plan.repair(start.into_iter().flatten()).hold(fetching))
}

pub fn remove_fetch(world: &World) -> Seen<Vec<Effect>> {
    if !FETCH_UNIT.is_installed(world)? {
        return Ok(Vec::new());
    }
    let stop = FETCH_UNIT.systemctl("stop").optional();
    let files = systemd::remove([
        world.files().proxy(),
        world.files().login(),
        FETCH_UNIT.path(),
    ]);
    Ok([vec![stop, FETCH_UNIT.forget_failure()], files].concat())
}

/// Whether the service could start here at this stage. Until then no agent is stopped.
pub fn preparation(world: &World, stage: &Stage) -> Seen<Fetch> {
    let (release, image) = (stage.release, &stage.images.node);
    if let Some(obstacle) = loose_rpf_obstacle(world, release)? {
        return Ok(Fetch::Failed(obstacle));
    }
    if cluster::local_node(world)?.is_some() && !can_have_cni_plugins(world)? {
        let cure = format!("attach a calico resource with the CNI plugins of {release}");
        return Ok(Fetch::Failed(cure));
    }
    if has_image(world, stage)? {
        return Ok(Fetch::Done);
    }
    if ["", "0"].contains(&FETCH_UNIT.property(world, "ExecMainStatus")?.as_str()) {
        return Ok(Fetch::Pending);
    }
    let last_line = world.query(&ReadOnly::last_log_line(FETCH_LOG))?;
    let mut cause = last_line.unwrap_or_default();
    for (_, proxy) in &world.context.proxy {
        cause = cause.replace(proxy.expose(), "the proxy");
    }
    let cause = cause.trim().trim_start_matches("error: ");
    Ok(Fetch::Failed(format!("{image}: {cause}")))
}
