//! Gets an image for a container that runs outside Kubernetes. It takes as long as it takes, so
//! systemd runs it and no hook does.

use std::fs;
use std::path::Path;

use duct::{Expression, cmd};
use serde_json::Value;

use super::cri;
use super::runtime::{Runtime, qualified};
use crate::image::{ImageName, login_key};

/// In a folder of its own, as Docker wants it.
pub const LOGIN_FILE: &str = "config.json";

/// Loads `archive` if there is one, and pulls the image if that did not bring it. `login` is the
/// folder of a `LOGIN_FILE`, so that no password is in an argument.
pub fn fetch(
    runtime: &Runtime,
    image: &str,
    archive: Option<&Path>,
    login: Option<&Path>,
) -> Result<(), String> {
    let program = runtime.program();
    let load = |archive| match runtime {
        Runtime::Containerd(_) => {
            cmd!("gzip", "-dcf", archive).pipe(cmd!(program, "images", "import", "-"))
        }
        Runtime::Docker(_) => cmd!(program, "load", "--input", archive),
    };
    if let Some(Err(cause)) = archive.map(load).map(run) {
        eprintln!("cannot load the resource: {cause}");
    }
    let find = runtime.find_image(image);
    if !run(cmd(program, &find.command().args))?.trim().is_empty() {
        return Ok(());
    }
    match (runtime, login) {
        (Runtime::Containerd(ctr), _) => pull_with_containerd(ctr, &qualified(image), login),
        (Runtime::Docker(_), Some(folder)) => {
            run(cmd!(program, "--config", folder, "pull", image)).map(drop)
        }
        (Runtime::Docker(_), None) => run(cmd!(program, "pull", image)).map(drop),
    }
}

fn pull_with_containerd(ctr: &str, image: &str, login: Option<&Path>) -> Result<(), String> {
    let name = ImageName::parse(image);
    let config = login
        .map(|folder| fs::read(folder.join(LOGIN_FILE)))
        .transpose();
    let config = config.map_err(|error| format!("cannot read the login: {error}"))?;
    let config: Value = serde_json::from_slice(&config.unwrap_or_default()).unwrap_or_default();
    let auth = config["auths"][login_key(name.host())]["auth"].as_str();
    // The plugin drops the tag of an image that has a digest.
    let stored = name.digest.map_or(image.into(), |digest| {
        format!("{}@{digest}", name.repository)
    });
    // The kubelet deletes images that no pod uses, so the service needs a copy in its own namespace.
    let copy = |()| {
        let export = cmd!(
            ctr,
            "--namespace",
            cri::NAMESPACE,
            "images",
            "export",
            "-",
            &stored
        );
        run(export.pipe(cmd!(ctr, "images", "import", "-")))?;
        match stored == image {
            true => Ok(()),
            false => run(cmd!(ctr, "images", "tag", "--force", &stored, image)).map(drop),
        }
    };
    // `ctr` works where the plugin is off, and goes through the model's proxy where containerd has none.
    cri::pull(image, auth).and_then(copy).or_else(|first| {
        let pulled = run(cmd!(ctr, "images", "pull", image).stdout_null());
        pulled
            .map(drop)
            .map_err(|second| format!("{first}; and without containerd's settings, {second}"))
    })
}

/// What the programs printed, or their complaint. In a pipe that of the first `ctr` causes the second's.
fn run(programs: Expression) -> Result<String, String> {
    let output = programs.stdout_capture().stderr_capture().unchecked().run();
    let output = output.map_err(|error| error.to_string())?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into()),
        false => Err((complaint.lines().find(|line| line.starts_with("ctr: ")))
            .or(complaint.lines().last())
            .map_or(output.status.to_string(), String::from)),
    }
}
