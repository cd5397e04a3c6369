//! The container runtime's command line, for a container that runs outside Kubernetes.

use super::{Command, ReadOnly};
use crate::image::ImageName;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Runtime {
    /// With the path of `ctr`.
    Containerd(&'static str),
    /// With the path of `docker`.
    Docker(&'static str),
}

impl Runtime {
    pub fn service(&self) -> &'static str {
        match self {
            Self::Containerd(_) => "containerd.service",
            Self::Docker(_) => "docker.service",
        }
    }

    fn program(&self) -> &str {
        let (Self::Containerd(program) | Self::Docker(program)) = self;
        program
    }

    fn command(&self, ctr: &[&str], docker: &[&str]) -> Command {
        let args = if matches!(self, Self::Containerd(_)) {
            ctr
        } else {
            docker
        };
        Command::new(self.program(), args.iter().copied())
    }

    /// Prints something if the image is there.
    pub fn find_image(&self, image: &str) -> ReadOnly {
        let by_name = format!("name=={}", qualified(image));
        let ctr = ["images", "list", "--quiet", &by_name];
        ReadOnly(self.command(&ctr, &["images", "--quiet", image]))
    }

    /// Prints something if the container exists, running or not.
    pub fn find_container(&self, name: &str) -> ReadOnly {
        let (by_id, by_name) = (format!("id=={name}"), format!("name=^/{name}$"));
        let ctr = ["containers", "list", "--quiet", &by_id];
        ReadOnly(self.command(&ctr, &["ps", "--all", "--quiet", "--filter", &by_name]))
    }

    /// Runs a health check in a container, as a kubelet's probe does.
    pub fn probe(&self, name: &str, id: &str, words: &[&str]) -> ReadOnly {
        let ctr = [&["tasks", "exec", "--exec-id", id, name], words].concat();
        ReadOnly(self.command(&ctr, &[&["exec", name], words].concat()))
    }

    /// Each command fails if its part is gone already.
    pub fn remove_container(&self, name: &str) -> Vec<Command> {
        let steps: &[&[&str]] = match self {
            Self::Containerd(_) => &[
                &["tasks", "delete", "--force"],
                &["containers", "delete"],
                &["snapshots", "remove"],
            ],
            Self::Docker(_) => &[&["rm", "--force"]],
        };
        steps
            .iter()
            .map(|step| Command::new(self.program(), step.iter().copied().chain([name])))
            .collect()
    }

    /// Runs a container in the foreground, privileged and on the host's network.
    pub fn run(
        &self,
        name: &str,
        image: &str,
        env: &[(&str, String)],
        folders: &[&str],
    ) -> Command {
        let mut command = self.command(
            &["run", "--rm", "--privileged", "--net-host"],
            &[
                "run",
                "--rm",
                "--privileged",
                "--network=host",
                "--name",
                name,
            ],
        );
        let args = &mut command.args;
        args.extend(
            env.iter()
                .map(|(key, value)| format!("--env={key}={value}")),
        );
        match self {
            Self::Containerd(_) => {
                let mount =
                    |path| format!("--mount=type=bind,src={path},dst={path},options=rbind:rw");
                args.extend(folders.iter().map(mount));
                args.extend([qualified(image), name.into()]);
            }
            Self::Docker(_) => {
                args.extend(folders.iter().map(|path| format!("--volume={path}:{path}")));
                args.push(image.into());
            }
        }
        command
    }

    /// Loads `archive` if there is one, and pulls the image if that did not bring it. The script is
    /// fixed, and everything else reaches it as an argument.
    pub fn fetch(&self, image: &str, archive: Option<&str>) -> Command {
        let (script, image) = match self {
            Self::Containerd(_) => (
                r#"[ -z "$2" ] || gzip -dcf "$2" | "$0" images import -; "$0" images list --quiet | grep -qxF "$1" || "$0" images pull "$1" >/dev/null"#,
                qualified(image),
            ),
            Self::Docker(_) => (
                r#"[ -z "$2" ] || "$0" load --input "$2"; "$0" images --quiet "$1" | grep -q . || "$0" pull "$1" >/dev/null"#,
                image.into(),
            ),
        };
        let archive = archive.unwrap_or_default();
        Command::new("/bin/sh", ["-c", script, self.program(), &image, archive])
    }
}

/// `ctr` takes no short names, where Docker and the kubelet fill in this registry.
fn qualified(image: &str) -> String {
    if ImageName::parse(image).has_registry() {
        image.into()
    } else {
        format!("docker.io/{image}")
    }
}
