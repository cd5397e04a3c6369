//! Performs effects, and drops the cached reads that each makes stale.

use std::path::Path;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use log::warn;
use serde_json::{Value, json};

use super::etcd::etcd_condition;
use super::fact::{AnyFacts, Fact};
use super::host::file_failure;
use super::kubernetes::{api_condition, change_condition};
use super::{Effect, Executor, PLACEMENT, Scope, World};
use crate::condition::{Reason, Seen};
use crate::datastore::{DatastoreType, Write};
use crate::host::Command;
use crate::juju::{Juju, Owner, State, Status, Subject};
use crate::kubernetes::{Change, Kind, ObjectId};
use crate::reactive::Performed;

impl Executor {
    /// A unit that no longer leads changes nothing that the cluster shares. What it planned as the
    /// leader may be about other nodes, so it plans any write to a server again.
    pub fn perform(&mut self, effect: &Effect) -> Seen<Performed> {
        let takes_leader = effect.scope() == Scope::Cluster
            || (effect.is_on_a_server() && self.world.is_leader() == Ok(true));
        if takes_leader && !self.is_still_leader()? {
            return Ok(Performed::Stale);
        }
        self.perform_on_any_unit(effect)
    }

    /// Stops at the first failure, and goes on past an effect that is stale.
    pub fn perform_all(&mut self, effects: impl IntoIterator<Item = Effect>) -> Seen<()> {
        let mut effects = effects.into_iter();
        effects.try_for_each(|effect| self.perform(&effect).map(drop))
    }

    /// Plans against the world as it is now, and performs that.
    pub fn carry_out<E>(&mut self, plan: impl FnOnce(&World) -> Seen<E>) -> Seen<()>
    where
        E: IntoIterator<Item = Effect>,
    {
        self.perform_all(plan(&self.world)?)
    }

    /// Performs without asking who leads, for a unit that clears up after itself.
    pub fn perform_on_any_unit(&mut self, effect: &Effect) -> Seen<Performed> {
        let performed = self.bring_about(effect);
        self.world.forget_passing_reads();
        performed
    }

    fn bring_about(&mut self, effect: &Effect) -> Seen<Performed> {
        use Effect::*;
        let world = &mut self.world;
        if matches!(effect, Run(_) | Unpack { .. } | CopyFile { .. }) {
            world.facts.until_command_runs = AnyFacts::default();
        }
        match effect {
            WriteFile {
                path,
                contents,
                mode,
            } => self.write_file(path, contents, *mode)?,
            RemoveFile(path) => world
                .host
                .remove(path)
                .map_err(file_failure("remove", path))?,
            Unpack {
                resource,
                archive,
                to,
            } => self.unpack(resource, archive, to)?,
            CopyFile { from, to } => self.copy_program(from, to)?,
            Run(command) => {
                // A service that the command starts may have written to etcd by its end.
                world.forget_datastore_reads();
                self.run(command)?;
            }
            RenewToken {
                account,
                kubeconfig,
            } => self.renew_token(account, kubeconfig)?,

            Publish(relation, bag) => {
                world.facts.cni = Fact::default();
                let owner = Owner::Unit(world.unit());
                world.juju.relation_set(relation, owner, bag)?;
            }
            SetWorkloadVersion(version) => world.juju.application_version_set(version)?,
            ShowMaintenance(message) => {
                let (state, message) = (State::Maintenance, message.to_string());
                self.set_status(Subject::Unit, &Status { state, message })?;
            }
            SetLeaderSetting(key, value) => {
                self.set_leader_data(key, value.as_deref());
                self.save_leader_data()?;
                return self.world.is_leader().map(performed);
            }

            Save(save) => return self.write(&save.to_write(self.world.now())),
            Delete(resource) => return self.write(&resource.delete()),
            Record(_, write) | ReleaseLease(write) => return self.write(write),
            WriteTo(datastore, writes) => return self.write_to(*datastore, writes),
            RunOnDatastore(command) => {
                world.forget_datastore_reads();
                self.run(command)?;
            }
            Migrate(command) => self.migrate(command)?,
            Purge(purge) => {
                world.forget_datastore_reads();
                let purged = world.etcd()?.client.purge(purge);
                return purged.map(performed).map_err(etcd_condition);
            }

            Apply(object, _) => return self.change(Change::Apply(object.clone())),
            LabelNode { node, label, value } => {
                let patch = json!({"metadata": {"labels": {*label: value}}});
                return self.change(Change::Patch(Kind::of::<Node>().named(node), patch));
            }
            MarkNetworkAvailable(node) => {
                let now = world.now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
                let condition = json!({
                    "type": "NetworkUnavailable", "status": "False", "reason": "CalicoIsUp",
                    "message": "Calico's agent runs as a service on this node",
                    "lastHeartbeatTime": now, "lastTransitionTime": now,
                });
                return self.change(Change::SetCondition(
                    Kind::of::<Node>().named(node),
                    condition,
                ));
            }
            DropNetworkCondition(node) => {
                let deletion = json!({"type": "NetworkUnavailable", "$patch": "delete"});
                return self.change(Change::SetCondition(
                    Kind::of::<Node>().named(node),
                    deletion,
                ));
            }
            UnannotateNode(node, names) => {
                let nulls = Value::from_iter(names.iter().map(|name| (name.clone(), Value::Null)));
                let patch = json!({"metadata": {"annotations": nulls}});
                return self.change(Change::Patch(Kind::of::<Node>().named(node), patch));
            }
            Adopt(mark) => return self.change(Change::Mark(mark.clone())),
            AdoptFields(id, patch) => return self.change(Change::Patch(id.clone(), patch.clone())),
            DeleteObject(id) => return self.change(Change::Delete(id.clone())),
            DeleteAll(ids) => return self.delete_all(ids),
            RestartAgent(pod) => return self.change(Change::Delete(Kind::of::<Pod>().named(pod))),
            Temporary(change) => return self.change(change.clone()),

            Optional(effects) => {
                if let Err(failure) = self.perform_all(effects.clone()) {
                    warn!("going on without it: {failure}");
                }
            }
        }
        Ok(Performed::Done)
    }

    pub(super) fn write_file(&mut self, path: &Path, mut contents: &[u8], mode: u32) -> Seen<()> {
        let written = self.world.host.write(path, &mut contents, mode);
        self.world.forget_passing_reads();
        written.map_err(file_failure("write", path))
    }

    fn run(&mut self, command: &Command) -> Seen<String> {
        let printed = self.world.run(command)?;
        printed.map_err(|failure| Reason::HostFailure.with(failure))
    }

    fn renew_token(&mut self, account: &ObjectId, path: &Path) -> Seen<()> {
        /// As long as Calico's own, which the agent replaces several times a day.
        const LIFETIME: Duration = Duration::from_hours(24);
        let text = self.world.read_text(path)?.unwrap_or_default();
        let mut kubeconfig: Value = serde_yaml::from_str(&text).unwrap_or_default();
        let no_user = || Reason::HostFailure.with(format!("{} names no user", path.display()));
        let user = kubeconfig
            .pointer_mut("/users/0/user")
            .ok_or_else(no_user)?;
        let token = self.world.kubernetes()?.new_token(account, LIFETIME);
        *user = json!({"token": token.map_err(|fault| change_condition(account, fault))?.expose()});
        self.write_file(path, format!("{kubeconfig:#}\n").as_bytes(), 0o600)
    }

    fn migrate(&mut self, command: &Command) -> Seen<()> {
        self.world.forget_datastore_reads();
        self.world.host.run(command).map(drop).map_err(|failure| {
            warn!("{failure}");
            // The tool prints its progress first, and a status has no room for that.
            let cause = &failure.cause[failure.cause.rfind("Failed to ").unwrap_or_default()..];
            let step = command.args.first().map_or("", String::as_str);
            Reason::CannotMigrate.with(format!("calico-upgrade {step}: {cause}"))
        })
    }

    fn write(&mut self, write: &Write) -> Seen<Performed> {
        self.write_to(self.world.datastore_type()?, std::slice::from_ref(write))
    }

    /// Asked between two batches, which only a leader has. The rest then count as out of date.
    fn must_stop(&mut self) -> Seen<bool> {
        Ok(self.world.deadline.is_near() || !self.is_still_leader()?)
    }

    fn write_to(&mut self, datastore: DatastoreType, writes: &[Write]) -> Seen<Performed> {
        const BATCH: usize = 128;
        if writes.iter().any(|write| write.key == PLACEMENT) {
            self.world.facts.placement = Fact::default();
        }
        let mut are_all_made = true;
        for (done, batch) in writes.chunks(BATCH).enumerate() {
            if done > 0 && self.must_stop()? {
                return Ok(Performed::Stale);
            }
            are_all_made &= self.world.ask(datastore, |store| store.write(batch))?;
        }
        Ok(performed(are_all_made))
    }

    fn delete_all(&mut self, ids: &[ObjectId]) -> Seen<Performed> {
        const BATCH: usize = 50;
        self.world.facts.until_kubernetes_changes = AnyFacts::default();
        for (done, batch) in ids.chunks(BATCH).enumerate() {
            if done > 0 && self.must_stop()? {
                return Ok(Performed::Stale);
            }
            let changes = Vec::from_iter(batch.iter().cloned().map(Change::Delete));
            self.world
                .kubernetes()?
                .change_all(&changes)
                .map_err(api_condition)?;
        }
        Ok(Performed::Done)
    }

    fn change(&mut self, change: Change) -> Seen<Performed> {
        self.world.facts.until_kubernetes_changes = AnyFacts::default();
        let changed = self.world.kubernetes()?.change(&change);
        changed
            .map(performed)
            .map_err(|fault| change_condition(change.id(), fault))
    }
}

fn performed(was_written: bool) -> Performed {
    match was_written {
        true => Performed::Done,
        false => Performed::Stale,
    }
}
