//! `juju-exec` on a machine, by which the timer enters the charm.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread::{self, sleep};
use std::time::Duration;

use juju_standin::Refresh;
use rustix::process::{Pid, Signal, kill_process_group};
use xtask::lab::Juju;
use xtask::small_charm::SmallCharm;

use crate::on_machines::{OnMachines, charm, metadata, wait_until};
use crate::subject::{APPLICATION, FOLLOWER, LEADER, Subject};

/// Far longer than Juju needs to queue a command.
const A_WHILE: Duration = Duration::from_secs(2);

fn command(juju: &OnMachines, args: &[&str]) -> Command {
    let mut command = juju.exec_command(FOLLOWER);
    command.args(args).stdout(Stdio::piped()).process_group(0);
    command
}

fn start(juju: &OnMachines, args: &[&str]) -> Child {
    command(juju, args).spawn().unwrap()
}

/// With all its processes: in a lab, the client is the child of what enters the machine.
fn kill(client: &mut Child) {
    kill_process_group(Pid::from_child(client), Signal::KILL).unwrap();
    client.wait().unwrap();
}

/// A file of the follower's machine: as this process reaches it, and as the machine does.
fn file(juju: &OnMachines, name: &str) -> (PathBuf, String) {
    let (machine, path) = (juju.machine(FOLLOWER), format!("var/lib/juju/{name}"));
    let inside = machine.root_inside().join(&path);
    (machine.root().join(path), inside.display().to_string())
}

/// Runs `act` while the machine's lock is held, as by a long hook of the principal's.
fn while_locked<T>(juju: &OnMachines, act: impl FnOnce() -> T) -> T {
    let (held, inside) = file(juju, "held");
    let script = format!("touch {inside}; while [ -e {inside} ]; do sleep 0.05; done");
    let mut holder = start(juju, &["--no-context", &script]);
    wait_until("the lock is held", || held.exists());
    let result = act();
    fs::remove_file(held).unwrap();
    assert!(holder.wait().unwrap().success());
    result
}

pub fn it_runs_in_the_charms_folder_and_gives_the_exit_code(juju: &OnMachines) {
    let mut client = start(juju, &["-u", "calico/1", "ls dispatch; exit 7"]);
    let said = BufReader::new(client.stdout.take().unwrap()).lines().next();
    assert_eq!(said.unwrap().unwrap(), "dispatch");
    assert_eq!(client.wait().unwrap().code(), Some(7));
    let elsewhere = start(juju, &["-u", "calico/0", "true"]).wait();
    assert_eq!(elsewhere.unwrap().code(), Some(1));

    let program = juju.exec_command(LEADER);
    let program = program.get_args().last().unwrap_or(program.get_program());
    let nested = juju
        .exec("calico/0", &format!("{} calico/0 true", program.display()))
        .unwrap();
    assert!(
        nested
            .stderr
            .contains("cannot be called from within a hook"),
        "{}",
        nested.stderr
    );
}

/// One that needs no context waits for the lock in the client, and so goes with it.
pub fn a_queued_command_outlives_its_client(juju: &OnMachines) {
    let [(queued, in_context), (waiting, without)] = ["queued", "waiting"].map(|it| file(juju, it));
    while_locked(juju, || {
        let clients = [
            start(juju, &["-u", "calico/1", &format!("touch {in_context}")]),
            start(juju, &["--no-context", &format!("touch {without}")]),
        ];
        sleep(A_WHILE);
        for mut client in clients {
            assert_eq!(client.try_wait().unwrap(), None);
            kill(&mut client);
        }
        assert!(!queued.exists());
    });
    wait_until("the queued command has run", || queued.exists());
    assert!(
        start(juju, &["--no-context", "true"])
            .wait()
            .unwrap()
            .success()
    );
    assert!(!waiting.exists());
}

pub fn a_command_that_comes_while_a_charm_is_unpacked_is_lost(juju: &OnMachines) {
    // So many files that unpacking them outlasts the start of a client.
    let filled = |charm: SmallCharm, number| charm.with(&format!("filler/{number}"), "");
    let large = (0..10_000).fold(charm(&metadata()), filled);
    let (filler, _) = file(juju, "agents/unit-calico-1/charm/filler");
    let (ran, inside) = file(juju, "lost");
    // The command is made first: a stand-in answers no question while it unpacks.
    let mut touch = command(juju, &["-u", "calico/1", &format!("touch {inside}")]);
    let mut client = thread::scope(|scope| {
        let (model, archive): (&Juju, _) = (juju, juju.pack(&large));
        scope.spawn(move || {
            model
                .refresh(APPLICATION, &archive, &Refresh::default())
                .unwrap();
            model.settle().unwrap();
        });
        wait_until("the charm is being unpacked", || filler.exists());
        touch.spawn().unwrap()
    });
    wait_until("the charm is upgraded", || {
        Subject::settle(juju)
            .of(FOLLOWER)
            .contains(&"upgrade-charm")
    });
    assert_eq!(juju.sh(FOLLOWER, "echo later"), "later");
    assert_eq!((client.try_wait().unwrap(), ran.exists()), (None, false));
    kill(&mut client);
}
