//! The one place where effects happen.

use std::path::Path;

use k8s_openapi::api::core::v1::Pod;
use log::warn;

use super::machine::file_trouble;
use super::{ClusterFacts, Effect, Fact, World, api_trouble, etcd_trouble};
use crate::datastore::Write;
use crate::health::{Reason, Seen};
use crate::host::{Command, archive};
use crate::juju::{Owner, State, Status, Subject};
use crate::kubernetes::{Change, Kind};
use crate::reactive::Performed;

const PROGRAM_MODE: u32 = 0o755;

impl World {
    pub fn carry_out(&mut self, effect: &Effect) -> Seen<Performed> {
        if effect.is_shared() && !self.is_still_leader()? {
            return Ok(Performed::Stale);
        }
        self.carry_out_on_any_unit(effect)
    }

    /// Without asking who leads: for when the application has stopped running this charm.
    pub fn carry_out_on_any_unit(&mut self, effect: &Effect) -> Seen<Performed> {
        match effect {
            Effect::WriteFile {
                path,
                contents,
                mode,
            } => self.write_file(path, contents, *mode)?,
            Effect::RemoveFile(path) => self
                .host()
                .remove(path)
                .map_err(|error| file_trouble("remove", path, &error))?,
            Effect::Unpack {
                resource,
                archive,
                to,
            } => self.unpack(resource, archive, to)?,
            Effect::CopyFile { from, to } => self.install(to, self.read_whole(from)?)?,
            Effect::Run(command) => {
                // A service that it starts may have written to etcd by the time that it returns.
                self.facts.service_probe = Fact::default();
                if let Some((_, datastore)) = self.facts.etcd.get_mut() {
                    datastore.forget_reads();
                }
                self.run(command)?;
            }
            Effect::Publish(relation, bag) => {
                self.facts.cni = Fact::default();
                self.juju()
                    .relation_set(relation, Owner::Unit(self.unit()), bag)?;
            }
            Effect::SetWorkloadVersion(version) => self.juju().application_version_set(version)?,
            Effect::DropLeaderSetting(key) => {
                self.set_leader_data(key, None);
                self.save_leader_data()?;
                if !self.is_leader()? {
                    return Ok(Performed::Stale);
                }
            }
            Effect::Save(save) => return self.write(&save.to_write(self.host().now())),
            Effect::Delete(resource) => return self.write(&resource.delete()),
            Effect::Record(write) | Effect::ReleaseLease(write) => return self.write(write),
            Effect::RunOnDatastore(command) => {
                self.datastore()?.forget_reads();
                self.run(command)?;
            }
            Effect::Migrate(command) => self.run_migration_step(command)?,
            Effect::Purge(purge) => {
                let purged = self.datastore()?.purge(purge);
                return purged.map(performed).map_err(etcd_trouble);
            }
            Effect::ShowMaintenance(message) => {
                let (state, message) = (State::Maintenance, message.to_string());
                self.juju()
                    .status_set(Subject::Unit, &Status { state, message })?;
            }
            Effect::Apply(object, _) => return self.change(&Change::Apply(object.clone())),
            Effect::LabelNode { node, label, value } => {
                return self.change(&Effect::label_change(node, label, *value));
            }
            Effect::HandOver(id, patch) => {
                return self.change(&Change::Patch(id.clone(), patch.clone()));
            }
            Effect::DeleteObject(id) => return self.change(&Change::Delete(id.clone())),
            Effect::RestartAgent(pod) => {
                return self.change(&Change::Delete(Kind::of::<Pod>().named(pod)));
            }
            Effect::Optional(effects) => {
                if let Err(failure) = effects
                    .iter()
                    .try_for_each(|effect| self.carry_out(effect).map(drop))
                {
                    warn!("going on without it: {failure}");
                }
            }
        }
        Ok(Performed::Done)
    }

    fn run(&self, command: &Command) -> Seen<()> {
        self.host()
            .run(command)
            .map(drop)
            .map_err(|failure| Reason::HostFailure.with(failure))
    }

    fn read_whole(&self, path: &Path) -> Seen<Vec<u8>> {
        self.read_file(path)?
            .ok_or_else(|| file_trouble("read", path, &std::io::ErrorKind::NotFound.into()))
    }

    fn unpack(&self, resource: &str, archive: &Path, to: &Path) -> Seen<()> {
        let (name, architecture) = (
            to.file_name().unwrap_or_default().to_string_lossy(),
            self.host().architecture(),
        );
        let refused = |refusal| {
            Reason::BadResource.with(format!("{}: {refusal}", architecture.resource(resource)))
        };
        self.install(
            to,
            archive::program(&self.read_whole(archive)?, &name, architecture).map_err(refused)?,
        )
    }

    fn install(&self, to: &Path, program: Vec<u8>) -> Seen<()> {
        match self.ensure_file(to, program, PROGRAM_MODE)? {
            Some(Effect::WriteFile {
                path,
                contents,
                mode,
            }) => self.write_file(&path, &contents, mode),
            _ => Ok(()),
        }
    }

    fn write(&self, write: &Write) -> Seen<Performed> {
        self.datastore()?
            .write(write)
            .map(performed)
            .map_err(etcd_trouble)
    }

    /// Outside of effects, only for an action's own short-lived objects.
    pub fn change(&mut self, change: &Change) -> Seen<Performed> {
        self.facts.cluster = ClusterFacts::default();
        self.kubernetes()?
            .change(change)
            .map(performed)
            .map_err(api_trouble)
    }
}

fn performed(was_written: bool) -> Performed {
    if was_written {
        Performed::Done
    } else {
        Performed::Stale
    }
}
