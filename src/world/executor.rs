//! The owner of the world, and the only way to write: here to Juju and the flag store.

use std::cell::RefCell;
use std::time::Duration;

use log::warn;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::etcd::ETCD;
use super::fact::Fact;
use super::juju::resource_memo;
use super::state::{LastHook, read_state};
use super::{ChooseOptions, Facts, Ports, World, installed_access};
use crate::condition::Seen;
use crate::datastore::DatastoreType;
use crate::flag::Flag;
use crate::juju::{self, Bag, Context, Juju, Recorder, Status, Subject, UnitName, Values};
use crate::metadata::{self, Archive};
use crate::paths::UnitFiles;
use crate::reactive::{Digest, Flag as _, FlagKind, Store};

pub struct Executor {
    pub(super) world: World,
    /// The flag store as it is on disk, or the bytes there that are no store.
    saved_store: Result<Store, Vec<u8>>,
}

impl Executor {
    pub fn new(
        context: Context,
        archive: Archive,
        juju: Box<dyn Juju>,
        ports: Ports,
        choose: ChooseOptions,
    ) -> Self {
        let files = UnitFiles::of(&context.unit);
        let path = files.store();
        let rebuilding =
            |cause: String| warn!("rebuilding the flag store {}: {cause}", path.display());
        let bytes = ports
            .host
            .read(&path)
            .inspect_err(|error| rebuilding(error.to_string()));
        let saved_store = match bytes {
            Ok(Some(bytes)) => Store::decode(&bytes)
                .inspect_err(|error| rebuilding(error.to_string()))
                .map_err(|_| bytes),
            Ok(None) | Err(_) => Ok(Store::default()),
        };
        let last: Option<LastHook> = read_state(ports.host.as_ref(), &files.last_hook());
        let earlier = last.map(|last| last.answers).unwrap_or_default();
        let world = World {
            context,
            archive,
            deadline: ports.deadline,
            is_between_hooks: false,
            reading_since: ports.host.now(),
            juju: Recorder::new(juju, earlier),
            host: ports.host,
            connector: ports.connector,
            choose_options: choose,
            facts: Facts::default(),
            store: RefCell::new(saved_store.clone().unwrap_or_default()),
        };
        Self { world, saved_store }
    }

    /// With Juju's answers as the last hook had them. Writes to Juju fail. `None` before any hook.
    pub fn between_hooks(ports: Ports, unit: &UnitName, choose: ChooseOptions) -> Option<Self> {
        let last: LastHook = read_state(ports.host.as_ref(), &UnitFiles::of(unit).last_hook())?;
        let (context, archive, answers) = last.into_parts(unit);
        let mut executor = Self::new(context, archive, Box::new(answers), ports, choose);
        executor.world.is_between_hooks = true;
        Some(executor)
    }

    pub fn world(&self) -> &World {
        &self.world
    }

    /// From here on the world is as the leader would see it with these options.
    pub fn dry_run(&mut self, options: Values) -> &World {
        self.world.facts = Facts {
            is_dry_run: true,
            option_values: Fact::known(options),
            is_leader: Fact::known(true),
            ..Facts::default()
        };
        &self.world
    }

    /// What `look` makes of the world with most of Juju's answers as the last hook had them.
    /// Nothing that was worked out from those is kept, so nothing can be done on their word.
    pub fn look_with_recalled_answers<T>(&mut self, look: impl FnOnce(&World) -> T) -> T {
        /// Juju's default interval of `update-status`.
        const TURN: i64 = 300;
        let turn = usize::try_from(self.world.now().as_second() / TURN);
        self.world.juju.begin_recalling(turn.unwrap_or_default());
        let found = look(&self.world);
        self.world.juju.stop_recalling();
        let kubernetes = std::mem::take(&mut self.world.facts).kubernetes;
        self.world.facts.kubernetes = kubernetes;
        found
    }

    /// Only for an action. What was read before may have changed, so all is read again.
    pub fn wait(&mut self, time: Duration) {
        self.world.sleep(time);
        self.world.reading_since = self.world.now();
        self.world.facts.leader_data = std::mem::take(&mut self.world.facts).leader_data;
    }

    /// Has the options checked again, once what spoke against them has been cleared away.
    pub fn reconsider_options(&mut self) {
        self.world.facts.in_force = Fact::default();
    }

    /// A departing unit's relations are gone before its last hooks run.
    pub fn fall_back_on_installed_credentials(&mut self) {
        let access = installed_access(|path| self.world.read_file(path).ok()?);
        if let Some(Ok(etcd)) = access.map(|access| self.world.connect(access)) {
            self.world.facts.etcd = Fact::known(etcd);
            self.world.facts.placement = Fact::default();
        }
    }

    /// Has Juju asked again for each resource, since one may have been attached.
    pub fn forget_resources(&mut self) {
        for base in metadata::RESOURCES {
            self.world.store.get_mut().forget(&resource_memo(base));
        }
    }

    /// Asks again, as leadership can be lost in the middle of a hook.
    pub fn is_still_leader(&mut self) -> Seen<bool> {
        if self.world.is_leader()? {
            self.world.facts.is_leader = Fact::default();
        }
        self.world.is_leader()
    }

    /// `None` clears the flag.
    pub fn set_flag(&mut self, flag: Flag, inputs: Option<Digest>) {
        let (name, flags) = (flag.to_string(), &mut self.world.store.get_mut().flags);
        match (flag.kind(), inputs) {
            (FlagKind::Observed, _) => {}
            (FlagKind::Leader, inputs) => {
                self.set_leader_data(&name, inputs.as_ref().map(Digest::as_str))
            }
            (FlagKind::Unit, Some(inputs)) => drop(flags.insert(name, inputs)),
            // A set flag can wait for the end of the hook. A cleared one must not outlive a kill.
            (FlagKind::Unit, None) => {
                flags.remove(&name);
                self.save_store().unwrap_or_else(|error| warn!("{error}"));
            }
        }
    }

    pub fn set_memo(&mut self, name: &str, value: &impl Serialize) {
        self.world.store.get_mut().set_memo(name, value);
    }

    pub fn take_memo<T: DeserializeOwned>(&mut self, name: &str) -> Option<T> {
        let memo = self.world.memo(name);
        self.world.store.get_mut().forget(name);
        memo
    }

    pub fn save_store(&mut self) -> Seen<()> {
        let (store, files) = (self.world.store.get_mut().clone(), self.world.files());
        match self.saved_store.clone() {
            Ok(saved) if saved == store => return Ok(()),
            Ok(_) => {}
            Err(unread) => self.write_file(&files.unread_store(), &unread, 0o600)?,
        }
        self.write_file(&files.store(), &store.encode(), 0o600)?;
        self.saved_store = Ok(store);
        Ok(())
    }

    /// Takes effect for other units at `save_leader_data`.
    pub(super) fn set_leader_data(&mut self, key: &str, value: Option<&str>) {
        if self.world.leader_data().is_ok()
            && let Some(data) = self.world.facts.leader_data.get_mut()
        {
            data.set(key, value);
        }
    }

    /// A deposed leader drops its changes: its successor finds the same facts in the cluster.
    pub fn save_leader_data(&mut self) -> Seen<()> {
        let data = self.world.facts.leader_data.get_mut();
        if !data.is_some_and(|data| data.has_changes()) {
            return Ok(());
        }
        let (is_leader, world) = (self.is_still_leader()?, &mut self.world);
        match world.facts.leader_data.get_mut() {
            Some(data) if is_leader => data.save(&world.juju, &world.context)?,
            _ => world.facts.leader_data = Fact::default(),
        }
        Ok(())
    }

    /// Leaves other secrets' contents out of the last hook's answers.
    pub fn forget_secrets_other_than(&mut self, uris: &[String]) {
        self.world
            .juju
            .answers_mut()
            .forget_secrets_other_than(uris);
    }

    pub fn save_last_hook(&mut self) -> Seen<()> {
        let mut answers = self.world.juju.answers_mut().clone();
        let (world, context) = (&self.world, &self.world.context);
        if let Some(broken) = context.relation.iter().find(|id| context.is_breaking(id)) {
            answers.forget(broken);
        }
        if world
            .facts
            .placement
            .if_known()
            .is_some_and(|now| !now.involves(DatastoreType::Etcd))
        {
            answers.forget_bags(ETCD);
        }
        let last = LastHook::new(context.clone(), world.archive, answers);
        self.perform_all(world.ensure_state(&world.files().last_hook(), &last)?)
    }

    pub fn set_status(&mut self, subject: Subject, status: &Status) -> juju::Result<()> {
        self.world.juju.status_set(subject, status)
    }

    pub fn set_action_results(&mut self, results: &Bag) -> juju::Result<()> {
        self.world.juju.action_set(results)
    }

    pub fn fail_action(&mut self, message: &str) -> juju::Result<()> {
        self.world.juju.action_fail(message)
    }
}
