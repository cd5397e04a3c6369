//! The container runtime's command line, for a container that runs outside Kubernetes.

use super::{Command, ReadOnly, cri};
use crate::image::ImageName;

pub const CTR: [&str; 2] = ["/usr/bin/ctr", "/usr/local/bin/ctr"];
pub const DOCKER: &str = "/usr/bin/docker";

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

    /// The one whose command line is at this path.
    pub fn at(path: &str) -> Option<Self> {
        let mut all = CTR
            .map(Self::Containerd)
            .into_iter()
            .chain([Self::Docker(DOCKER)]);
        all.find(|runtime| runtime.program() == path)
    }

    pub fn program(&self) -> &str {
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

    /// Prints something while the kubelet has a container, running or not, of a pod in this
    /// namespace whose name begins so.
    pub fn find_pod_containers(&self, namespace: &str, pod: &str) -> ReadOnly {
        let by_labels = format!(
            r#"labels."io.kubernetes.pod.namespace"=={namespace},labels."io.kubernetes.pod.name"~="^{pod}",labels."io.cri-containerd.kind"==container"#
        );
        let ctr = [
            "--namespace",
            cri::NAMESPACE,
            "containers",
            "list",
            "--quiet",
            &by_labels,
        ];
        let by_name = format!("name=_{pod}[^_]*_{namespace}_");
        ReadOnly(self.command(&ctr, &["ps", "--quiet", "--filter", &by_name]))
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
}

/// `ctr` takes no short names, where Docker and the kubelet fill in this registry.
pub(super) fn qualified(image: &str) -> String {
    if ImageName::parse(image).has_registry() {
        image.into()
    } else {
        format!("docker.io/{image}")
    }
}
