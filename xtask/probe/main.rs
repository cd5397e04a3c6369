//! The benchmark's program on a machine of the lab. It reaches the servers as the charm does.

mod moving;

use std::error::Error;
use std::io::{self, BufRead, Write as _};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use calico_charm::datastore::{Access, Etcd, GrpcEtcd, Write};
use calico_charm::deadline::Deadline;
use calico_charm::kubernetes::{ApiServer, Kind, KubeClient};
use calico_charm::paths;
use calico_charm::secret::Secret;
use calico_charm::world::installed_access;
use k8s_openapi::api::apps::v1::DaemonSet;
use serde_json::json;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const TIME: Duration = Duration::from_secs(600);

fn main() -> Result<()> {
    match Vec::from_iter(env::args().skip(1)).as_slice() {
        [verb] if verb == "floor" => floor(),
        [verb] if verb == "put" => put(),
        [verb, file] if verb == "meter" => meter(file),
        [verb] if verb == "kubelets" => moving::play_kubelets(),
        [verb] if verb == "locks" => moving::watch_locks(),
        _ => Err("usage: probe floor | put | meter FILE | kubelets | locks".into()),
    }
}

fn etcd_access() -> Result<Access> {
    Ok(installed_access(|path| fs::read(path).ok()).ok_or("no credentials are installed")?)
}

/// Connecting is one authenticated read.
fn connect_to_etcd() -> Result<GrpcEtcd> {
    Ok(GrpcEtcd::connect(
        &etcd_access()?,
        0,
        Deadline::start().allow(TIME),
    )?)
}

fn connect_to_api() -> Result<KubeClient> {
    let kubeconfig = Secret::new(fs::read_to_string(paths::KUBECONFIG)?);
    Ok(KubeClient::new(
        "the API server",
        &kubeconfig,
        &"floor/0".parse()?,
        Deadline::start().allow(TIME),
    )?)
}

/// The least that a hook must do to know anything: one read from each server.
fn floor() -> Result<()> {
    connect_to_etcd()?;
    let found = connect_to_api()?.get(&Kind::of::<DaemonSet>().named("calico-node"))?;
    found.map(drop).ok_or("there is no DaemonSet".into())
}

/// Creates a key for each line of standard input, which holds the key, a space and the value.
fn put() -> Result<()> {
    let etcd = connect_to_etcd()?;
    let mut writes = Vec::new();
    for line in io::stdin().lock().lines() {
        let line = line?;
        let (key, value) = line.split_once(' ').ok_or("a line has no value")?;
        writes.push(Write {
            key: key.into(),
            value: Some(value.into()),
            if_revision: 0,
        });
    }
    // A watch that is resumed misses the rest of its last revision, so each node gets one of its own.
    let is_node = |write: &Write| write.key.starts_with("/registry/minions/");
    let (nodes, others): (Vec<_>, Vec<_>) = writes.into_iter().partition(is_node);
    for some in nodes.chunks(1).chain(others.chunks(16)) {
        if !etcd.compare_and_swap(some)? {
            return Err(format!("{} exists, or a key after it", some[0].key).into());
        }
    }
    Ok(())
}

/// Runs the commands that a file lists, each with its input, and prints what they cost together.
fn meter(file: &str) -> Result<()> {
    let commands: Vec<(String, Vec<String>, String)> = serde_json::from_slice(&fs::read(file)?)?;
    let (began, mut failures) = (Instant::now(), 0);
    for (program, args, input) in commands {
        let mut command = Command::new(program);
        command.args(args).stdin(Stdio::piped());
        let mut child = command.stdout(Stdio::null()).spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            stdin.write_all(input.as_bytes())?;
        }
        failures += usize::from(!child.wait()?.success());
    }
    let (wall, usage) = (began.elapsed(), usage_of_children()?);
    let millis = |time: libc::timeval| time.tv_sec as f64 * 1e3 + time.tv_usec as f64 / 1e3;
    let cost = json!({
        "wall_ms": wall.as_secs_f64() * 1e3,
        "cpu_ms": millis(usage.ru_utime) + millis(usage.ru_stime),
        "peak_mib": usage.ru_maxrss as f64 / 1024.0,
        "failures": failures,
    });
    Ok(writeln!(io::stdout(), "{cost}")?)
}

fn usage_of_children() -> io::Result<libc::rusage> {
    // SAFETY: the struct holds only integers, and the call writes nowhere else.
    unsafe {
        let mut usage = std::mem::zeroed();
        match libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage) {
            0 => Ok(usage),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
