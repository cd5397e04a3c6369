//! Stand-ins for the programs on a machine: calico-upgrade, and the way to the rest.

use std::path::Path;

use calico_charm::calico::Release;
use calico_charm::host::{Command, Failure};
use serde_json::{Value, json};

use super::effect::{Effect, Run};
use super::flannel::DEVICE;
use super::machine::NFT;
use super::network::Traffic;
use super::recording::record;
use super::{State, Unit};

/// How `calico-upgrade complete` behaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    Works,
    /// Reports success and does nothing.
    FalseSuccess,
    Fails,
}

/// What a program printed, with exit status 0 or 1.
pub(super) type Exit = Result<String, String>;

type Program = fn(&mut State, Unit, &Command) -> Exit;

impl Run {
    pub(super) fn run_program(&self, command: &Command) -> Result<String, Failure> {
        record(|| {
            let prefix = if only_reads(command) { "read " } else { "" };
            let details = json!({
                "args": command.args,
                "env": command.env,
                "stdin": command.stdin.as_deref().map(String::from_utf8_lossy),
                "seconds": command.patience.as_secs_f64(),
                "stderr": command.with_stderr,
            });
            format!("{prefix}run {command} = {details}")
        });
        let failure = |exit_code, cause: &str| Failure {
            program: command.program.clone(),
            exit_code,
            timeout: None,
            cause: cause.into(),
        };
        let is_installed = self.on_machine(|machine| {
            let file = machine.file(&command.program);
            file.is_some_and(|at| at.mode & 0o100 != 0)
        });
        let program: Program = match command.program.rsplit('/').next() {
            Some("systemctl") => |state, unit, command| state.systemctl(unit, &args(command)),
            Some("journalctl") => |state, unit, command| state.journalctl(unit, &args(command)),
            Some("ctr") if is_installed => |state, unit, command| state.ctr(unit, &args(command)),
            Some("ip") => |state, unit, command| state.ip(unit, &args(command)),
            Some("flanneld") if is_installed => {
                |state, unit, command| state.flanneld_version(unit, &command.program)
            }
            Some("iptables-legacy-save" | "iptables-nft-save") => State::iptables_save,
            Some("iptables-legacy-restore" | "iptables-nft-restore") => State::iptables_restore,
            Some("nft") if self.on_machine(|machine| machine.file(NFT).is_some()) => State::nft,
            Some("iptables-nft") => |state, unit, _| {
                let drops = state.machines[&unit].drops.contains(&Traffic::Forwarded);
                Ok(format!(
                    "-P FORWARD {}\n",
                    if drops { "DROP" } else { "ACCEPT" }
                ))
            },
            Some("ss") => |state, unit, command| {
                let port = command
                    .args
                    .last()
                    .and_then(|at| at.rsplit(':').next()?.parse().ok());
                let holder = state.machines[&unit]
                    .listeners
                    .get(&port.unwrap_or_default());
                Ok(String::from_iter(holder.map(|name| {
                    format!("LISTEN users:(({name:?},pid=4242,fd=3))\n")
                })))
            },
            Some("tail") => |state, unit, command| {
                let text = state.machines[&unit].text(&command.args[1]);
                text.ok_or("No such file or directory".into())
            },
            Some("sysctl") => |state, unit, command| {
                assert_eq!(
                    command.args,
                    ["net.ipv4.ip_forward=1"],
                    "the stand-in lacks this"
                );
                state.machine(unit).forwards = true;
                Ok(String::new())
            },
            Some("chmod") => |state, unit, command| {
                let file = state
                    .machine(unit)
                    .files
                    .get_mut(Path::new(&command.args[1]));
                file.ok_or("No such file or directory")?.mode =
                    u32::from_str_radix(&command.args[0], 8).unwrap();
                Ok(String::new())
            },
            Some("calico") if is_installed => State::plugin_version,
            Some("calico-upgrade") if is_installed => State::calico_upgrade,
            _ => return Err(failure(None, "No such file or directory (os error 2)")),
        };
        let name = command.program.rsplit('/').next().unwrap_or_default();
        let subject = format!("{name} {}", command.args.first().map_or("", String::as_str));
        if !command.is_exempt {
            let waited = self.wait(&subject, self.delay_of(name));
            waited.map_err(|timeout| Failure {
                timeout: Some(timeout),
                ..failure(None, &timeout.to_string())
            })?;
        }
        let run = |state: &mut State| program(state, self.unit, command);
        let exit = match only_reads(command) {
            true => Some(run(&mut self.model.edit())),
            false => self.perform(Effect::Command(command.to_string()), run),
        };
        let exit = exit.ok_or_else(|| failure(None, "did not end in time"))?;
        exit.map_err(|cause| failure(Some(1), &cause))
    }
}

fn only_reads(command: &Command) -> bool {
    match words(command).as_slice() {
        _ if command.stdin.is_some() => false,
        []
        | ["filter" | "mangle"]
        | ["FORWARD", _]
        | ["rule" | "route" | "address", "show", ..]
        | ["list", "table", ..]
        | ["k8s.io", "containers", "list", ..]
        | ["route", "get", _]
        | ["list", "tables"] => true,
        ["is-active" | "show", ..]
        | ["images" | "containers", "list", ..]
        | ["tasks", "exec", ..] => true,
        _ => {
            ["journalctl", "ss", "tail"].contains(&&*command.program)
                || command.program.ends_with("/flanneld")
        }
    }
}

fn args(command: &Command) -> Vec<&str> {
    command.args.iter().map(String::as_str).collect()
}

fn words(command: &Command) -> Vec<&str> {
    let args = command.args.iter().map(String::as_str);
    args.filter(|arg| !arg.starts_with('-')).collect()
}

fn has_flag(command: &Command, flag: &str) -> bool {
    command.args.iter().any(|arg| arg == flag)
}

impl State {
    fn etcd_from_env(&self, unit: Unit, command: &Command) -> Result<usize, String> {
        let var = |name: &str| {
            let mut env = command.env.iter().flatten();
            let found = env.find(|(key, _)| key == name);
            found.map_or("", |(_, value)| value.as_str())
        };
        self.etcd_from(unit, var("ETCD_ENDPOINTS"), var("ETCD_CERT_FILE"))
    }

    fn etcd_from(&self, unit: Unit, endpoints: &str, cert_file: &str) -> Result<usize, String> {
        let certificate = self.machines[&unit].text(cert_file).unwrap_or_default();
        let etcd = self.dial(endpoints, &certificate);
        etcd.map_err(|fault| fault.to_string())
    }

    fn ip(&mut self, unit: Unit, args: &[&str]) -> Exit {
        if args.ends_with(&["rule", "show"]) {
            return Ok("32766: from all lookup main\n".into());
        } else if args.contains(&"show") {
            // Its agents make no route or device that `ip` would list.
            return Ok(String::new());
        } else if let ["link", "delete", name @ "wireguard.cali"] = args {
            self.machine(unit).remove(format!("/sys/class/net/{name}"));
            return Ok(String::new());
        }
        if let ["route", "get", to] = args {
            return Ok(format!(
                "{to} dev {}\n",
                self.device_for(unit, to.parse().unwrap())
            ));
        }
        let ["link", "delete", .., "flannel.1"] = args else {
            panic!("the stand-in lacks ip {args:?}");
        };
        let device = self.machine(unit).file(format!("{DEVICE}/address"));
        device.ok_or("Cannot find device \"flannel.1\"")?;
        self.lose_flannel_device(unit);
        Ok(String::new())
    }

    /// A program's release is the last word in its file, if that is one.
    fn release_of(&self, unit: Unit, program: &str) -> Option<Release> {
        self.machines[&unit]
            .text(program)?
            .rsplit(' ')
            .next()?
            .parse()
            .ok()
    }

    fn plugin_version(&mut self, unit: Unit, command: &Command) -> Exit {
        assert_eq!(command.args, ["-v"], "the stand-in lacks this");
        let release = self.release_of(unit, &command.program);
        Ok(release.map_or("dev\n".into(), |release| format!("{release}\n")))
    }

    /// `complete` checks no precondition: it lifts any lock.
    fn calico_upgrade(&mut self, unit: Unit, command: &Command) -> Exit {
        let subcommand = words(command)[0];
        assert!(
            !has_flag(command, "--ignore-v3-data"),
            "it would overwrite live data"
        );
        if subcommand != "dry-run" && !has_flag(command, "--no-prompts") {
            return Err("User cancelled.".into());
        }
        let mut args = command.args.iter().flat_map(|arg| arg.splitn(2, '='));
        let path = args.find(|arg| *arg == "--apiconfigv3").and(args.next());
        let etcd = match path.and_then(|path| self.machines[&unit].text(path)) {
            Some(text) => {
                let config: Value = serde_yaml::from_str(&text).map_err(|at| at.to_string())?;
                let field = |name: &str| config["spec"][name].as_str().unwrap_or_default();
                self.etcd_from(unit, field("etcdEndpoints"), field("etcdCertFile"))?
            }
            None => self.etcd_from_env(unit, command)?,
        };
        if subcommand != "complete" {
            return self.migrate(etcd, subcommand);
        }
        match self.completion {
            Completion::Works => self.etcds[etcd].complete_upgrade(),
            Completion::FalseSuccess => {}
            Completion::Fails => return Err("Failed to complete the upgrade.".into()),
        }
        Ok("Successfully completed the upgrade process.\n".into())
    }
}
