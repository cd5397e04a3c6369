//! The configuration in force: the options if they are good, and else the last that were.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1 as core;

use super::{World, admission};
use crate::calico::bgp::PASSWORD_SECRET;
use crate::calico::manifests::Manifests;
use crate::calico::network::Family;
use crate::calico::pools::Pool;
use crate::calico::resource::Kind;
use crate::calico::steps::Stage;
use crate::calico::{bgp, felix};
use crate::config::{self, Config, Parsed};
use crate::datastore::records::{self, LastGood, Rollout};
use crate::health::{Condition, Reason, Seen};
use crate::host::paths;
use crate::juju::Values;
use crate::kubernetes;
use crate::secret::Secret;

/// What TCP's MD5 signatures allow.
const MAX_PASSWORD: usize = 80;

pub struct Settings {
    pub config: Config,
    /// Whether `config` is what the options say now.
    pub is_current: bool,
    /// Why the options were refused, or what is doubtful in them.
    pub remarks: Vec<Condition>,
}

impl World {
    pub fn options(&self) -> Seen<&Values> {
        self.facts.options.get(|| Ok(self.juju().config_get()?))
    }

    pub fn config(&self) -> Seen<&Config> {
        Ok(&self.settings()?.config)
    }

    fn parse(&self, options: &Values) -> Result<Parsed, config::Problem> {
        config::parse(options, &self.unit().application, self.flavor())
    }

    /// What the options say, whether or not this cluster can take it.
    pub fn proposed_config(&self) -> Seen<Config> {
        Ok(self.parse(self.options()?)?.config)
    }

    /// For when what spoke against the options has been cleared away.
    pub fn reconsider_options(&mut self) {
        self.facts.settings = super::Fact::default();
    }

    pub fn settings(&self) -> Seen<&Settings> {
        self.facts.settings.get(|| {
            let proposed = self.parse(self.options()?);
            let meant = proposed.as_ref().ok().map(|parsed| parsed.config.clone());
            let last_good = self.last_good();
            let verdict = match proposed {
                Ok(parsed) => self
                    .vet(&parsed.config, &last_good)?
                    .map_or(Ok(parsed), Err),
                Err(problem) => Err(Reason::InvalidConfig.with(problem)),
            };
            match verdict {
                Ok(Parsed { config, warnings }) => {
                    let remarks = warnings
                        .iter()
                        .map(|warning| Reason::ConfigWarning.with(warning))
                        .collect();
                    Ok(Settings {
                        config,
                        is_current: true,
                        remarks,
                    })
                }
                Err(refusal) => {
                    let is_other = |accepted: &Config| Some(accepted) != meant.as_ref();
                    let config = last_good.ok().flatten().filter(is_other).ok_or(&refusal)?;
                    Ok(Settings {
                        config,
                        is_current: false,
                        remarks: vec![refusal],
                    })
                }
            }
        })
    }

    pub fn last_good(&self) -> Seen<Option<Config>> {
        let stored = self.record_at::<LastGood>(records::LAST_GOOD)?.contents;
        let Some(Parsed { mut config, .. }) = stored.and_then(|at| self.parse(&at.options).ok())
        else {
            return Ok(None);
        };
        // An unset registry means the one in use, so unsetting that one is no change.
        if config.images.registry.is_some()
            && self
                .proposed_config()
                .is_ok_and(|now| now.images.registry.is_none())
            && config.images.registry == self.finished_registry()?
        {
            config.images.registry = None;
        }
        Ok(Some(config))
    }

    /// What speaks against well-formed options in this cluster.
    fn vet(&self, config: &Config, last_good: &Seen<Option<Config>>) -> Seen<Option<Condition>> {
        match last_good {
            // Until the first pool is made, a unit that reports late can still show an overlap.
            Ok(Some(accepted))
                if accepted == config
                    && !(config.network.manage_pools && self.pools()?.is_empty()) =>
            {
                Ok(None)
            }
            Ok(_) => admission::objection(self, config),
            // The principal waits for the pod range, so a unit that has never reached etcd goes by
            // what it can see from here.
            Err(_) if !self.has_file(paths::ETCD_KEY)? => {
                Ok(admission::local_overlap(self, config).map(|at| Reason::InvalidConfig.with(at)))
            }
            Err(unknown) => Err(unknown.into()),
        }
    }

    pub fn routed_families(&self) -> Seen<BTreeSet<Family>> {
        Ok(self
            .config()?
            .network
            .families()
            .into_iter()
            .chain(self.pools()?.iter().map(Pool::family))
            .collect())
    }

    /// For the stage that agents are started at.
    pub fn manifests(&self) -> Seen<Manifests<'_>> {
        self.manifests_at(|rollout| rollout.active)
    }

    /// The controller follows the agents, so that a release which fails on one node leaves it alone.
    pub fn controller_manifests(&self) -> Seen<Manifests<'_>> {
        self.manifests_at(|rollout| rollout.finished.unwrap_or(rollout.active))
    }

    fn manifests_at(&self, pick: fn(Rollout) -> Stage) -> Seen<Manifests<'_>> {
        let (config, rollout) = (self.config()?, self.rollout()?);
        let cni_network = rollout.cni_network.clone();
        let has_reactive_agents = rollout
            .finished
            .as_ref()
            .is_some_and(|it| !self.uses_daemon_set(it.release));
        let goal = if self.is_imagined() {
            self.stages_ahead(config)?.pop()
        } else {
            None
        };
        let Stage { release, images } = goal.unwrap_or_else(|| pick(rollout));
        // As Felix's settings are about to be, so that a change restarts the agents once.
        let mut felix_settings = self.calico_global(Kind::FelixConfiguration)?;
        felix_settings.manage(config.felix.0.clone());
        Ok(Manifests {
            flavor: self.flavor(),
            application: &self.unit().application,
            release,
            images,
            cni_network,
            has_reactive_agents,
            may_go_back: has_reactive_agents && self.context.is_for_takeover,
            etcd: self.etcd_access()?,
            assigned: config.network.families(),
            routed: self.routed_families()?,
            pod_mtu: config.network.pod_mtu,
            bpf: felix::uses_bpf(&felix_settings),
        })
    }

    /// The contents of the Juju secret in force.
    pub fn bgp_passwords(&self) -> Seen<&BTreeMap<String, Secret>> {
        self.facts.bgp_passwords.get(|| {
            self.read_bgp_passwords(&self.config()?.bgp)?
                .map_err(|cause| Reason::BadBgpSecret.with(cause))
        })
    }

    /// The inner error says what is wrong with a secret that Juju did give.
    pub(super) fn read_bgp_passwords(
        &self,
        settings: &bgp::Settings,
    ) -> Seen<Result<BTreeMap<String, Secret>, String>> {
        let Some(uri) = &settings.password_secret else {
            return Ok(Ok(BTreeMap::new()));
        };
        if self.context.juju_major < 3 {
            return Ok(Err("Juju 2.9 has no secrets; clear the option".into()));
        }
        let cure = format!("run juju grant-secret {uri} {}", self.unit().application);
        let unreadable = |error| Reason::SecretUnreadable.with(format!("{error}; {cure}"));
        let secret = self.juju().secret_get(uri).map_err(unreadable)?;
        Ok(Self::passwords_in(secret, settings))
    }

    fn passwords_in(
        mut passwords: BTreeMap<String, Secret>,
        settings: &bgp::Settings,
    ) -> Result<BTreeMap<String, Secret>, String> {
        let named: BTreeSet<&str> = settings
            .all_peers()
            .filter_map(|peer| peer.password_key.as_deref())
            .collect();
        if let Some(missing) = named.iter().position(|key| !passwords.contains_key(*key)) {
            // By place and not by name, in case somebody has put a password where its name belongs.
            let key = named.iter().nth(missing).copied();
            let peer = settings
                .all_peers()
                .find(|peer| peer.password_key.as_deref() == key);
            let address = peer
                .map(|peer| peer.address.to_string())
                .unwrap_or_default();
            return Err(format!(
                "the secret lacks the password-key of peer {address}; add it"
            ));
        }
        passwords.retain(|key, _| {
            named.contains(key.as_str())
                || [bgp::DEFAULT_PASSWORD, bgp::NODES_PASSWORD].contains(&key.as_str())
        });
        if passwords.is_empty() {
            return Err(format!(
                "the secret has no key {} or {}; add one",
                bgp::DEFAULT_PASSWORD,
                bgp::NODES_PASSWORD
            ));
        }
        for (key, password) in &mut passwords {
            // A password read from a file brings its line end along.
            *password = Secret::new(password.expose().trim_end_matches(['\r', '\n']));
            // Calico pastes it between quotes in BIRD's configuration.
            let is_safe = |c: char| (c.is_ascii_graphic() || c == ' ') && !"\"\\".contains(c);
            if !(1..=MAX_PASSWORD).contains(&password.expose().len())
                || !password.expose().chars().all(is_safe)
            {
                return Err(format!(
                    "key {key} must have 1 to {MAX_PASSWORD} ASCII characters, and no \" or \\"
                ));
            }
        }
        Ok(passwords)
    }

    /// The keys that peers can refer to. Calico drops the password of a peer whose key is missing,
    /// so these are the ones in the cluster, not the ones in Juju.
    pub fn installed_password_keys(&self) -> Seen<BTreeSet<String>> {
        let settings = &self.config()?.bgp;
        if settings.password_secret.is_none() || self.is_imagined() {
            return Ok(self.bgp_passwords()?.keys().cloned().collect());
        }
        let secret = self.object(&kubernetes::Kind::of::<core::Secret>().named(PASSWORD_SECRET))?;
        let data = secret
            .as_ref()
            .and_then(|secret| secret["data"].as_object());
        let keys: BTreeSet<String> = data
            .into_iter()
            .flat_map(|data| data.keys().cloned())
            .collect();
        let mut named = settings
            .all_peers()
            .filter_map(|peer| peer.password_key.as_ref());
        if keys.is_empty() || named.any(|key| !keys.contains(key)) {
            return Err(Reason::NoBgpPasswords.into());
        }
        Ok(keys)
    }
}
