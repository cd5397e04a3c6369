//! Stand-ins for systemd and for containerd's `ctr`, outside Kubernetes.
//!
//! A unit's commands are read from its file. Its container starts a step later, as a pod does.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::machine::{CONTAINERD_SOCKET, Machine};
use super::programs::Exit;
use super::workloads::Pod;
use super::{State, Unit, flannel};

pub const CTR: &str = "/usr/bin/ctr";
/// What stands for the owner of a container that is no pod.
pub const HOST: &str = "Host/calico-node";
const CONTAINER: &str = "calico-node";
/// In order of precedence.
const UNIT_FOLDERS: [&str; 2] = ["/etc/systemd/system", "/lib/systemd/system"];

#[derive(Clone, Default)]
pub struct Services {
    /// Unit files as systemd last read them.
    loaded: BTreeMap<String, String>,
    pub enabled: BTreeSet<String>,
    /// The images in containerd's default namespace, which the kubelet does not share.
    pub images: BTreeSet<String>,
    pub container: Option<Pod>,
    /// The arguments of `ctr run`'s `--env`.
    container_env: BTreeMap<String, String>,
    /// The last words of each unit whose last run failed.
    failures: BTreeMap<String, String>,
}

fn commands<'a>(unit: &'a str, key: &'a str) -> impl Iterator<Item = Vec<&'a str>> {
    let lines = unit.lines().filter_map(|line| line.split_once('='));
    lines.filter(move |line| line.0 == key).map(|(_, line)| {
        let words = line.trim_start_matches('-').split(' ');
        words.map(|word| word.trim_matches('"')).collect()
    })
}

impl Machine {
    fn unit_file(&self, name: &str) -> Option<String> {
        let mut folders = UNIT_FOLDERS.iter();
        folders.find_map(|folder| self.text(format!("{folder}/{name}")))
    }

    fn load(&mut self, name: &str) -> Result<String, String> {
        let known = self.services.loaded.get(name).cloned();
        let text = known.or_else(|| self.unit_file(name));
        let text = text.ok_or(format!("Unit {name} not found."))?;
        self.services.loaded.insert(name.into(), text.clone());
        Ok(text)
    }

    pub(super) fn fail_service(&mut self, name: &str, last_words: &str) {
        let failures = &mut self.services.failures;
        failures.insert(name.into(), last_words.into());
    }

    fn reload(&mut self) {
        for name in std::mem::take(&mut self.services.loaded).keys() {
            drop(self.load(name));
        }
    }
}

impl State {
    pub fn systemctl(&mut self, unit: Unit, args: &[&str]) -> Exit {
        let now = args.contains(&"--now");
        let words = Vec::from_iter(args.iter().copied().filter(|arg| !arg.starts_with('-')));
        let machine = self.machine(unit);
        let is_active = |name: &str| match name {
            "containerd.service" => machine.file(CONTAINERD_SOCKET).is_some(),
            _ => machine.active_services.contains(name),
        };
        match words[..] {
            ["daemon-reload"] => machine.reload(),
            ["reset-failed", _] => {}
            ["is-active", name] if is_active(name) => {}
            ["is-active", _] => return Err("inactive".into()),
            ["show", property, name] => {
                let has_failed = machine.services.failures.contains_key(name);
                let value = match property {
                    "ActiveState" if !is_active(name) => "inactive",
                    "ActiveState" if has_failed => "activating",
                    "ActiveState" => "active",
                    "LoadState" => "loaded",
                    "ExecMainStatus" if has_failed => "1",
                    "ExecMainStatus" => "0",
                    _ => panic!("the stand-in lacks {property}"),
                };
                return Ok(format!("{property}={value}\n"));
            }
            [verb, ref names @ ..] => {
                for name in names {
                    self.control(unit, verb, now, name)?;
                    if verb.ends_with("start") && !args.contains(&"--no-block") {
                        self.await_notice(unit, name)?;
                    }
                }
            }
            [] => return Err("Too few arguments.".into()),
        }
        Ok(String::new())
    }

    fn control(&mut self, unit: Unit, verb: &str, now: bool, name: &str) -> Result<(), String> {
        let machine = self.machine(unit);
        let text = machine.load(name)?;
        match verb {
            "enable" | "reenable" => drop(machine.services.enabled.insert(name.into())),
            "disable" => drop(machine.services.enabled.remove(name)),
            "start" | "stop" | "restart" => {}
            _ => panic!("the stand-in lacks {verb}"),
        }
        let stops = matches!((verb, now), ("stop" | "restart", _) | ("disable", true));
        let starts = matches!((verb, now), ("start" | "restart", _) | ("enable", true));
        // A container is containerd's child, so only a command of the unit's ends it.
        if stops && machine.active_services.remove(name) {
            machine.services.failures.remove(name);
            machine.flanneld.take_if(|daemon| daemon.service == name);
            commands(&text, "ExecStop").for_each(|words| self.execute(unit, name, &words));
        }
        if starts && self.machine(unit).active_services.insert(name.into()) {
            self.launch(unit, name, &text);
        }
        Ok(())
    }

    /// The start of a service that notifies lasts until flanneld has its lease.
    fn await_notice(&mut self, unit: Unit, name: &str) -> Result<(), String> {
        if !self.machine(unit).load(name)?.contains("Type=notify") {
            return Ok(());
        }
        self.run_flanneld(unit);
        let lease = self.lease_of(unit);
        lease.map(drop).ok_or("did not end in time".into())
    }

    pub(super) fn main_process_ended(&mut self, unit: Unit, name: &str, cleanly: bool) {
        let text = self.machine(unit).load(name).unwrap_or_default();
        match commands(&text, "Restart").last().as_deref() {
            Some(["always"]) => self.launch(unit, name, &text),
            Some(["on-failure"]) if !cleanly => self.launch(unit, name, &text),
            _ => drop(self.machine(unit).active_services.remove(name)),
        }
    }

    fn launch(&mut self, unit: Unit, name: &str, text: &str) {
        let all = commands(text, "ExecStartPre").chain(commands(text, "ExecStart"));
        all.for_each(|words| self.execute(unit, name, &words));
    }

    fn execute(&mut self, unit: Unit, service: &str, words: &[&str]) {
        let (now, machine) = (self.now, self.machine(unit));
        match words {
            ["/bin/rm", "-rf", path] => machine.remove(path),
            ["/bin/mkdir", "-p", paths @ ..] => {
                for path in paths {
                    machine.folders.entry(path.into()).or_insert(now);
                }
            }
            [CTR, args @ ..] => drop(self.ctr(unit, args)),
            [program, ..] if program.ends_with("/flanneld") => {
                self.start_flanneld(unit, service, words);
            }
            // The driver does the work of the charm's timer.
            [_, "wake", _] => drop(machine.active_services.remove(service)),
            // A script runs in the background.
            _ => {}
        }
    }

    pub(super) fn ctr(&mut self, unit: Unit, args: &[&str]) -> Exit {
        let serial = self.pods.made.len() + 1;
        let container = self.machines[&unit].services.container.as_ref();
        let felix_is_ready =
            container.is_some_and(|at| at.env.is_some() && self.felix_is_ready(at));
        let has_pod = self.agent_on(unit).is_some() && container.is_none();
        let services = &mut self.machine(unit).services;
        let listed = |is_there: bool, name: &str| Ok(format!("{name}\n").repeat(is_there.into()));
        match *args {
            ["images", "list", "--quiet", filter] => {
                let name = filter.strip_prefix("name==").expect("a filter by name");
                listed(services.images.contains(name), name)
            }
            ["containers", "list", "--quiet", "id==calico-node"] => {
                listed(services.container.is_some(), CONTAINER)
            }
            [
                "--namespace",
                "k8s.io",
                "containers",
                "list",
                "--quiet",
                filter,
            ] => {
                assert!(
                    filter.contains("^calico-node-"),
                    "the stand-in lacks this filter"
                );
                listed(has_pod, "0f3a")
            }
            ["tasks", "exec", "--exec-id", _, CONTAINER, ref probe @ ..] => {
                match &services.container {
                    Some(container) if !container.runs_bird() && probe.contains(&"-bird-ready") => {
                        Err("calico/node is not ready: BIRD is not ready".into())
                    }
                    Some(container) if container.ready => Ok(String::new()),
                    Some(container)
                        if container.runs_bird()
                            && probe[1..] == ["-felix-ready"]
                            && felix_is_ready =>
                    {
                        Ok(String::new())
                    }
                    Some(_) => Err("calico/node is not ready".into()),
                    None => Err("container \"calico-node\": not found".into()),
                }
            }
            ["tasks", "delete", "--force", CONTAINER] => {
                let container = services.container.as_mut().ok_or("not found")?;
                (container.env, container.ready) = (None, false);
                services.container_env.clear();
                Ok(String::new())
            }
            ["containers", "delete", CONTAINER] if !services.container_env.is_empty() => {
                Err("cannot delete a non stopped container".into())
            }
            ["containers", "delete", CONTAINER] => {
                services.container.take().ok_or("not found")?;
                Ok(String::new())
            }
            ["snapshots", "remove", CONTAINER] => Err("snapshot does not exist".into()),
            ["run", ..] if services.container.is_some() => Err("already exists".into()),
            ["run", .., image, CONTAINER] if !services.images.contains(image) => {
                Err(format!("image {image:?}: not found"))
            }
            ["run", ref flags @ .., image, CONTAINER] => {
                let env = flags.iter().filter_map(|at| at.strip_prefix("--env="));
                let env = env.filter_map(|at| at.split_once('='));
                services.container_env = env.map(|(a, b)| (a.into(), b.into())).collect();
                let template = json!({"spec": {"containers": [{"image": image}]}});
                services.container = Some(Pod::new(HOST, unit, &template, serial));
                self.pods.made.push(HOST.into());
                Ok(String::new())
            }
            _ => panic!("the stand-in lacks ctr {args:?}"),
        }
    }

    pub(super) fn journalctl(&mut self, unit: Unit, args: &[&str]) -> Exit {
        if args[0].starts_with("--unit=") {
            return Ok("-- No entries --\n".into());
        }
        let ["--identifier", name, ..] = args else {
            panic!("the stand-in lacks journalctl {args:?}");
        };
        let failures = &self.machine(unit).services.failures;
        let said = failures.get(&format!("{name}.service"));
        Ok(said.cloned().unwrap_or_default())
    }

    /// Reboots what systemd runs on a machine. Pods are left as they are.
    pub fn reboot(&mut self, unit: Unit) {
        let machine = self.machine(unit);
        machine.remove("/run");
        machine.put(CONTAINERD_SOCKET, b"", 0o660);
        machine.remove(flannel::DEVICE);
        machine.flanneld = None;
        machine.active_services.clear();
        machine.reload();
        drop(self.ctr(unit, &["tasks", "delete", "--force", CONTAINER]));
        for name in self.machine(unit).services.enabled.clone() {
            drop(self.control(unit, "start", false, &name));
        }
    }

    /// Says whether anything moved.
    pub(super) fn run_services(&mut self) -> bool {
        let mut moved = false;
        let up = self.machines.iter().filter(|(_, machine)| machine.up);
        for unit in Vec::from_iter(up.map(|(unit, _)| *unit)) {
            moved |= self.run_scripts(unit) | self.run_flanneld(unit) | self.run_container(unit);
        }
        moved
    }

    /// Plays the charm's command that gets an image, from an archive or the registry. An archive here
    /// holds the name of its image.
    fn run_scripts(&mut self, unit: Unit) -> bool {
        let mut moved = false;
        for name in self.machine(unit).active_services.clone() {
            let text = self.machine(unit).load(&name).unwrap_or_default();
            let words = commands(&text, "ExecStart").next().unwrap_or_default();
            let [_, "fetch-image", _, image, ref flags @ ..] = words[..] else {
                continue;
            };
            let flag = |name| flags.iter().find_map(|flag| flag.strip_prefix(name));
            let login = flag("--login=")
                .and_then(|folder| self.machines[&unit].text(format!("{folder}/config.json")));
            let can_pull = self.can_pull(unit, image, login.as_slice());
            let archive = flag("--archive=").unwrap_or_default();
            let machine = self.machine(unit);
            if can_pull || machine.text(archive).as_deref() == Some(image) {
                machine.services.images.insert(image.into());
                machine.services.failures.remove(&name);
                moved |= machine.active_services.remove(&name);
            } else {
                let cause = format!("ctr: failed to resolve reference {image:?}: not found\n");
                moved |= machine.services.failures.insert(name, cause).is_none();
            }
        }
        moved
    }

    fn run_container(&mut self, unit: Unit) -> bool {
        let machine = &self.machines[&unit];
        let env = machine.services.container_env.clone();
        let container = machine.services.container.clone();
        let Some(mut container) = container.filter(|_| !env.is_empty()) else {
            return false;
        };
        let before = (container.env.is_some(), container.ready);
        let works = !self.crashes(&container);
        if works && !before.0 {
            container.env = Some(env);
            let certificate = machine.text(container.var("ETCD_CERT_FILE"));
            container.certificate = certificate.unwrap_or_default();
            self.connect(&mut container);
        }
        container.ready = works && before.0 && self.probe(&container);
        let moved = before != (container.env.is_some(), container.ready);
        self.machine(unit).services.container = Some(container);
        moved
    }
}
