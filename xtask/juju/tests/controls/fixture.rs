//! A model with a subordinate `sub` beside the principals `boss/0` and `worker/0`, and a two-unit `db`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};

use juju_standin::{DirectoryMachine, Endpoint, Interface, Model, Refresh, Run, Version};
use tempfile::TempDir;
use zip::write::SimpleFileOptions;

pub const METADATA: &str = "
name: sub
subordinate: true
requires:
  host: {interface: host, scope: container}
  db: db
resources:
  blob: {type: file, filename: blob.tgz}
";
pub const PEERS: &str = "peers: {ring: ring}";
pub const CONFIG: &str = "
options:
  text: {type: string, default: a<b}
  count: {type: int}
  flag: {type: boolean, default: false}
";
const ACTIONS: &str = "
act:
  params:
    force: {type: boolean, default: false}
    mode: {type: string, enum: [fast, slow]}
strict:
  additionalProperties: false
  params: {name: {type: string}}
  required: [name]
unlocked: {parallel: true}
";
/// Runs whatever [`World::on`] has left for this hook or action.
const DISPATCH: &str = "#!/bin/sh\nscript=on-${JUJU_DISPATCH_PATH#*/}\nif [ -e \"$script\" ]; then . \"./$script\"; fi\n";

#[derive(Clone)]
pub enum Entry {
    File(u32, String),
    Link(&'static str),
    Directory,
}

#[derive(Clone)]
pub struct Charm(BTreeMap<&'static str, Entry>);

impl Charm {
    pub fn new() -> Self {
        Self(BTreeMap::new())
            .entry("dispatch", Entry::File(0o755, DISPATCH.into()))
            .file("metadata.yaml", &format!("{METADATA}{PEERS}"))
            .file("manifest.yaml", "bases: [{name: ubuntu, channel: '22.04'}]")
            .file("config.yaml", CONFIG)
            .file("actions.yaml", ACTIONS)
    }

    pub fn file(self, name: &'static str, text: &str) -> Self {
        self.entry(name, Entry::File(0o644, text.into()))
    }

    pub fn entry(mut self, name: &'static str, entry: Entry) -> Self {
        self.0.insert(name, entry);
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.0.remove(name);
        self
    }
}

pub struct World {
    model: Model,
    pub dir: TempDir,
}

impl Deref for World {
    type Target = Model;

    fn deref(&self) -> &Model {
        &self.model
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.model.shutdown();
    }
}

impl World {
    /// The principals and the database, with nothing deployed beside them.
    pub fn empty(version: Version) -> Self {
        let world = Self {
            model: Model::new("test", version, &client()),
            dir: TempDir::new().unwrap(),
        };
        for (number, app) in ["boss", "worker"].into_iter().enumerate() {
            let addresses = vec![format!("10.0.{number}.5/24").parse().unwrap()];
            let interface = Interface {
                name: "eth0".into(),
                mac_address: "02:00:00:00:00:01".into(),
                addresses,
            };
            let machine = DirectoryMachine {
                root: world.root(number),
                interfaces: vec![interface],
            };
            let machine = world.add_machine(Arc::new(machine), "22.04").unwrap();
            world
                .add_application(
                    app,
                    &[Endpoint::provides("host", "host").container_scoped()],
                )
                .unwrap();
            world.add_unit(app, Some(machine)).unwrap();
        }
        world
            .add_application("db", &[Endpoint::provides("db", "db")])
            .unwrap();
        world.add_unit("db", None).unwrap();
        world.add_unit("db", None).unwrap();
        world
    }

    /// Deployed and related, with no hook run yet.
    pub fn deployed(version: Version, charm: &Charm) -> Self {
        let world = Self::empty(version);
        world.deploy("sub", &world.pack(charm)).unwrap();
        for other in ["boss", "worker", "db"] {
            world.relate("sub", other).unwrap();
        }
        world
    }

    pub fn settled(version: Version) -> Self {
        let world = Self::deployed(version, &Charm::new());
        world.settle().unwrap();
        world
    }

    pub fn root(&self, machine: usize) -> PathBuf {
        self.dir.path().join(format!("m{machine}"))
    }

    pub fn pack(&self, charm: &Charm) -> PathBuf {
        let path = self.dir.path().join("sub.charm");
        let mut zip = zip::ZipWriter::new(File::create(&path).unwrap());
        let options = SimpleFileOptions::default();
        for (name, entry) in &charm.0 {
            match entry {
                Entry::File(mode, text) => {
                    zip.start_file(name, options.unix_permissions(*mode))
                        .unwrap();
                    zip.write_all(text.as_bytes()).unwrap();
                }
                Entry::Link(target) => zip.add_symlink(name, target, options).unwrap(),
                Entry::Directory => zip.add_directory(*name, options).unwrap(),
            }
        }
        zip.finish().unwrap();
        path
    }

    pub fn refresh_to(&self, charm: &Charm) -> anyhow::Result<()> {
        self.refresh("sub", &self.pack(charm), &Refresh::default())
    }

    /// Makes a unit run `script` in a hook or an action.
    pub fn on(&self, unit: &str, hook: &str, script: &str) {
        fs::write(
            self.charm_dir(unit).unwrap().join(format!("on-{hook}")),
            script,
        )
        .unwrap();
    }

    /// The output of a script that must succeed.
    pub fn sh(&self, unit: &str, script: &str) -> String {
        let run = self.exec(unit, &format!("set -e; {script}")).unwrap();
        assert_eq!(run.failure, None, "{script}: {}", run.stderr);
        run.stdout.trim_end().to_owned()
    }

    /// The exit code and the error of a script, as `2 ERROR text`.
    pub fn error_of(&self, unit: &str, script: &str) -> String {
        let run = self.exec(unit, script).unwrap();
        format!("{} {}", run.exit_code.unwrap(), run.stderr.trim_end())
    }

    /// Settles the model, and returns what one unit ran.
    pub fn hooks(&self, unit: &str) -> Vec<String> {
        names(&self.settle().unwrap(), unit)
    }

    /// Settles the model, and returns what one unit's hooks printed.
    pub fn printed(&self, unit: &str) -> Vec<String> {
        let runs = self.settle().unwrap();
        runs.iter()
            .filter(|run| run.unit == unit)
            .flat_map(|run| run.stdout.lines())
            .map(String::from)
            .collect()
    }
}

/// Each hook's name, with its remote unit if it has one.
pub fn names(runs: &[Run], unit: &str) -> Vec<String> {
    let name = |run: &Run| {
        let remote = run.env.get("JUJU_REMOTE_UNIT").map_or("", String::as_str);
        format!("{} {remote}", run.name.replace("-relation", ""))
            .trim_end()
            .to_owned()
    };
    runs.iter()
        .filter(|run| run.unit == unit)
        .map(name)
        .collect()
}

#[track_caller]
pub fn assert_refused<T>(result: anyhow::Result<T>, reason: &str) {
    let Err(error) = result else {
        panic!("accepted, instead of: {reason}")
    };
    assert!(format!("{error:#}").contains(reason), "{error:#}");
}

#[track_caller]
pub fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out");
        thread::sleep(Duration::from_millis(10));
    }
}

/// `cargo test` builds the examples beside the directory of this executable.
fn client() -> PathBuf {
    let client = env::current_exe()
        .unwrap()
        .parent()
        .unwrap()
        .with_file_name("examples")
        .join("jujuc");
    assert!(
        client.exists(),
        "run `cargo build -p juju-standin --example jujuc`, or `cargo test` without `--test`"
    );
    client
}
