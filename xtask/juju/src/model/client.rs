//! The `juju` command line, as far as a charm's manual needs it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use serde_json::{Map, Value};

use super::{Model, Refresh};
use crate::Version;
use crate::charm::Charm;

/// A stand-in for Juju's client, with a few of its commands
#[derive(Parser)]
#[command(name = "juju", no_binary_name = true)]
enum Command {
    Status,
    Deploy {
        archive: String,
        application: Option<String>,
        #[arg(long)]
        base: Option<String>,
        #[command(flatten)]
        given: Given,
    },
    #[command(alias = "relate")]
    Integrate {
        one: String,
        other: String,
    },
    Refresh {
        application: String,
        #[arg(long)]
        path: String,
        #[arg(long)]
        force_units: bool,
        #[command(flatten)]
        given: Given,
    },
    AttachResource {
        application: String,
        #[arg(value_parser = pair)]
        resource: (String, String),
    },
    Config {
        application: String,
        #[arg(value_parser = pair)]
        options: Vec<(String, String)>,
        #[arg(long, value_delimiter = ',')]
        reset: Vec<String>,
    },
    Run {
        unit: String,
        action: String,
        #[arg(value_parser = pair)]
        params: Vec<(String, String)>,
        #[arg(long)]
        string_args: bool,
        #[arg(long)]
        wait: Option<String>,
    },
    AddSecret {
        name: String,
        #[arg(value_parser = pair)]
        content: Vec<(String, String)>,
    },
    GrantSecret {
        secret: String,
        application: String,
    },
    RemoveRelation {
        one: String,
        other: String,
    },
    RemoveApplication {
        application: String,
        #[arg(long)]
        no_prompt: bool,
    },
}

#[derive(clap::Args)]
struct Given {
    #[arg(long, value_parser = pair)]
    config: Vec<(String, String)>,
    #[arg(long, value_parser = pair)]
    resource: Vec<(String, String)>,
}

impl Given {
    fn resources(&self, cwd: &Path) -> Vec<(String, PathBuf)> {
        let resources = self.resource.iter();
        Vec::from_iter(resources.map(|(name, file)| (name.clone(), cwd.join(file))))
    }
}

fn pair(word: &str) -> Result<(String, String)> {
    let (key, value) = word.split_once('=').context("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

fn borrowed(pairs: &[(String, String)]) -> Vec<(&str, &str)> {
    Vec::from_iter(pairs.iter().map(|(key, value)| (&**key, &**value)))
}

/// Any other word is the name of a charm in the store.
fn local_archive(cwd: &Path, path: &str) -> Result<PathBuf> {
    ensure!(
        path.starts_with(['.', '/']),
        "the charm or bundle {path:?} is ambiguous: to deploy a local one, begin with ./"
    );
    Ok(cwd.join(path))
}

impl Model {
    /// `juju ARGS`, typed in the folder `cwd`. Gives what it prints.
    pub fn client(&self, args: &[String], cwd: &Path) -> Result<String> {
        match Command::try_parse_from(args)? {
            Command::Status => return Ok(self.status_table()),
            Command::Deploy {
                archive,
                application,
                base,
                given,
            } => {
                let archive = local_archive(cwd, &archive)?;
                let charm = Charm::load(&archive, self.version())?;
                let base = match base {
                    Some(base) => Some(base.trim_start_matches("ubuntu@").into()),
                    None => charm
                        .newest_base()
                        .filter(|_| self.version() >= Version::V4_0),
                };
                let resources = given.resources(cwd);
                for (name, file) in &resources {
                    charm.read_resource(name, file)?;
                }
                charm.options.parse(&given.config)?;
                let app = application.unwrap_or(charm.metadata.name);
                self.deploy(&app, &archive)?;
                self.change(|state| state.app_mut(&app).map(|it| it.base = base))?;
                self.set_config(&app, &borrowed(&given.config))?;
                for (name, file) in &resources {
                    self.attach_resource(&app, name, file)?;
                }
            }
            Command::Integrate { one, other } => drop(self.relate(&one, &other)?),
            Command::Refresh {
                application,
                path,
                force_units,
                given,
            } => {
                let options = Refresh {
                    force_units,
                    resources: given.resources(cwd),
                    config: given.config,
                    ..Refresh::default()
                };
                self.refresh(&application, &local_archive(cwd, &path)?, &options)?;
            }
            Command::AttachResource {
                application,
                resource: (name, file),
            } => self.attach_resource(&application, &name, &cwd.join(file))?,
            Command::Config {
                application,
                options,
                reset,
            } => {
                self.set_config(&application, &borrowed(&options))?;
                self.reset_config(&application, &Vec::from_iter(reset.iter().map(|it| &**it)))?;
            }
            Command::Run {
                unit,
                action,
                params,
                string_args,
                ..
            } => {
                let params = match string_args {
                    true => params.into_iter().collect(),
                    false => action_params(&borrowed(&params))?,
                };
                let result = self.run_action(&unit, &action, params)?;
                if let Some(failure) = result.failure {
                    bail!("the action failed: {failure}");
                }
                return Ok(serde_yaml::to_string(&result.results)?);
            }
            Command::AddSecret { name, mut content } => {
                for (key, value) in &mut content {
                    if let Some(plain) = key.strip_suffix("#file") {
                        (*key, *value) = (plain.into(), fs::read_to_string(cwd.join(&*value))?);
                    }
                }
                return Ok(self.add_secret(&name, &borrowed(&content))? + "\n");
            }
            Command::GrantSecret {
                secret,
                application,
            } => self.grant_secret(&secret, &application)?,
            Command::RemoveRelation { one, other } => {
                self.remove_relation(self.relation_between(&one, &other)?)?
            }
            Command::RemoveApplication { application, .. } => {
                self.remove_application(&application)?
            }
        }
        Ok(String::new())
    }
}

/// As `juju run` reads `KEY=VALUE` words: each value is YAML, of which it cannot send a map.
pub fn action_params(pairs: &[(&str, &str)]) -> Result<Value> {
    let mut values = Map::new();
    for (key, text) in pairs {
        let value: Value =
            serde_yaml::from_str(text).with_context(|| format!("{key} is not YAML"))?;
        ensure!(
            !value.is_object(),
            "json: unsupported type: map[interface {{}}]interface {{}}"
        );
        values.insert((*key).into(), value);
    }
    Ok(values.into())
}
