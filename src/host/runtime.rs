//! The container runtime's command line, for an agent that runs outside Kubernetes.

use super::Command;

/// The name that the reactive charms gave it too, so that two can never run.
pub const CONTAINER: &str = "calico-node";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Runtime {
    /// With the path of `ctr`.
    Containerd(String),
    /// With the path of `docker`.
    Docker(String),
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
    pub fn find_image(&self, image: &str) -> Command {
        let by_name = format!("name=={}", qualified(image));
        self.command(
            &["images", "list", "--quiet", &by_name],
            &["images", "--quiet", image],
        )
    }

    /// Prints something if the agent's container exists, running or not.
    pub fn find_container(&self) -> Command {
        let (by_id, by_name) = (format!("id=={CONTAINER}"), format!("name=^/{CONTAINER}$"));
        self.command(
            &["containers", "list", "--quiet", &by_id],
            &["ps", "--all", "--quiet", "--filter", &by_name],
        )
    }

    pub fn exec(&self, id: &str, words: &[&str]) -> Command {
        let mut command = self.command(
            &["tasks", "exec", "--exec-id", id, CONTAINER],
            &["exec", CONTAINER],
        );
        command
            .args
            .extend(words.iter().map(|word| (*word).to_owned()));
        command
    }

    /// Each fails if its part is gone already.
    pub fn remove_container(&self) -> Vec<Command> {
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
            .map(|step| Command::new(self.program(), step.iter().copied().chain([CONTAINER])))
            .collect()
    }

    /// Runs it in the foreground, privileged and on the host's network.
    pub fn run(&self, image: &str, env: &[(&str, String)], folders: &[&str]) -> Command {
        let mut command = self.command(
            &["run", "--rm", "--privileged", "--net-host"],
            &[
                "run",
                "--rm",
                "--privileged",
                "--network=host",
                "--name",
                CONTAINER,
            ],
        );
        let args = &mut command.args;
        args.extend(
            env.iter()
                .map(|(name, value)| format!("--env={name}={value}")),
        );
        match self {
            Self::Containerd(_) => {
                args.extend(
                    folders
                        .iter()
                        .map(|at| format!("--mount=type=bind,src={at},dst={at},options=rbind:rw")),
                );
                args.extend([qualified(image), CONTAINER.into()]);
            }
            Self::Docker(_) => {
                args.extend(folders.iter().map(|at| format!("--volume={at}:{at}")));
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
        Command::new(
            "/bin/sh",
            [
                "-c",
                script,
                self.program(),
                &image,
                archive.unwrap_or_default(),
            ],
        )
    }
}

/// `ctr` takes no short names, where Docker and the kubelet fill in this registry.
fn qualified(image: &str) -> String {
    let has_host = image
        .split_once('/')
        .is_some_and(|(first, _)| first.contains(['.', ':']) || first == "localhost");
    if has_host {
        image.into()
    } else {
        format!("docker.io/{image}")
    }
}
