//! From the text of the options to validated types. Nothing else in the charm parses an option.

mod bgp;
mod canal;
mod felix;
mod grace;
mod images;
mod network;
mod selector;
mod text;
mod yaml;

use std::cell::RefCell;
use std::fmt;

use serde_json::Value;

pub use canal::{Flannel, Nagios, nagios_name};
pub use felix::FelixSettings;
pub use images::{ImageOptions, ImageSources, Registry};
pub use network::Network;

use crate::calico::rollout::{Pace, Pause};
use crate::calico::{self, Release};
use crate::flavor::Flavor;
use crate::juju::Values;

/// Room for five thousand units with two routers each.
const MAX_OPTION_BYTES: usize = 512 << 10;
/// As the last good configuration, the options must fit in one etcd value, of 1.5 MiB.
const MAX_TOTAL_BYTES: usize = 1 << 20;
/// Of pools, of ranges, or of peers in one list.
const MAX_ITEMS: usize = 1000;
/// For each option. More would say nothing new, and drown the others.
const MAX_WARNINGS: usize = 3;

/// What the options mean. Equal meanings are equal values, however they were spelled.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub network: Network,
    pub bgp: calico::bgp::Settings,
    pub felix: FelixSettings,
    pub images: ImageOptions,
    /// `None` leaves the choice to the charm.
    pub release: Option<Release>,
    pub ignore_loose_rpf: bool,
    pub disable_vxlan_checksum: bool,
    pub pace: Pace,
    pub flannel: Flannel,
    pub nagios: Nagios,
}

impl Config {
    /// A pinned image of the agent pins its release too, or the manifests would be another's.
    pub fn asked_release(&self) -> Option<Release> {
        self.release.or_else(|| {
            Release::of_image(self.images.node.as_ref()?).filter(|it| it.is_supported())
        })
    }
}

/// Something wrong with an option: where in it, what, and the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub option: String,
    pub text: String,
}

impl Problem {
    pub fn new(option: &str, text: impl Into<String>) -> Self {
        Self {
            option: option.into(),
            text: text.into(),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.option, self.text)
    }
}

#[derive(Clone, Debug)]
pub struct Parsed {
    pub config: Config,
    /// What was applied, but may not be what was meant.
    pub warnings: Vec<Problem>,
}

/// A missing option has its default, since the last good options may be older than it.
pub fn parse(values: &Values, application: &str, flavor: Flavor) -> Result<Parsed, Problem> {
    check_sizes(values)?;
    let options = Options {
        values,
        application,
        flavor,
        warnings: RefCell::default(),
    };
    options.read(GRACE_PERIOD, grace::read)?;
    let release = options.read("release", images::release)?;
    let felix = options.read("felix-settings", |text| {
        felix::read(text, release.unwrap_or(flavor.default_release()))
    })?;
    let network = network::read(&options, &felix)?;
    let config = Config {
        bgp: bgp::read(&options, &network)?,
        felix,
        images: images::read(&options)?,
        pace: Pace {
            pause: options.read("pause-after-unit-refresh", pause)?,
            batch: options.read_or("refresh-batch-size", "1", |text| {
                text::number(text, 1..=1000)
            })?,
        },
        ignore_loose_rpf: options.switch("ignore-loose-rpf", false)?,
        disable_vxlan_checksum: options.switch("disable-vxlan-tx-checksumming", true)?,
        flannel: canal::flannel(&options)?,
        nagios: canal::nagios(&options)?,
        network,
        release,
    };
    Ok(Parsed {
        config,
        warnings: options.warnings.into_inner(),
    })
}

const GRACE_PERIOD: &str = "grace-period";

/// Apart from the other options, as it is needed most when they cannot be checked against the cluster.
pub fn grace_period(values: &Values, flavor: Flavor) -> jiff::SignedDuration {
    let options = Options {
        values,
        application: "",
        flavor,
        warnings: RefCell::default(),
    };
    options
        .read(GRACE_PERIOD, grace::read)
        .unwrap_or(grace::DEFAULT)
}

fn pause(text: &str) -> Result<Pause, String> {
    match text::fold(text).as_str() {
        "none" | "" => Ok(Pause::None),
        "first" => Ok(Pause::First),
        "all" => Ok(Pause::All),
        _ => Err(format!(
            "{} is not a choice; use none, first or all",
            text::quote(text)
        )),
    }
}

fn check_sizes(values: &Values) -> Result<(), Problem> {
    let texts = values
        .iter()
        .filter_map(|(name, value)| Some((name, value.as_str()?)));
    let Some((longest, text)) = texts.max_by_key(|(_, text)| text.len()) else {
        return Ok(());
    };
    let stored_size = || serde_json::to_vec(values).map_or(0, |json| json.len());
    let cause = if text.len() > MAX_OPTION_BYTES {
        format!(
            "it has {} bytes; keep it within {MAX_OPTION_BYTES}",
            text.len()
        )
    } else if stored_size() > MAX_TOTAL_BYTES {
        format!("the options together have over {MAX_TOTAL_BYTES} bytes; shorten this one")
    } else {
        return Ok(());
    };
    Err(Problem::new(longest, cause))
}

/// Reads options proposed for the `plan` action: a YAML map, or `name=value` words as `juju config`
/// takes them.
pub fn proposal(text: &str) -> Result<Values, String> {
    if text.len() > MAX_OPTION_BYTES {
        return Err(format!(
            "it has {} bytes; keep it within {MAX_OPTION_BYTES}",
            text.len()
        ));
    }
    let text = text::tidy(text);
    let is_name = |name: &str| {
        name.chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_ \"'".contains(c))
    };
    let pairs: Result<Vec<_>, String> =
        if text.split_once('=').is_some_and(|(name, _)| is_name(name)) {
            let words = shlex::split(&text).ok_or("a quote is not closed; close it")?;
            let pair = |(word, place): (String, usize)| match word.split_once('=') {
                Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
                None => Err(format!(
                    "word {place} is not NAME=VALUE; quote a value that has spaces"
                )),
            };
            words.into_iter().zip(1..).map(pair).collect()
        } else {
            let pair = |(name, value): &(yaml::Node, yaml::Node)| {
                Ok((name.text()?.to_owned(), value.to_text()))
            };
            yaml::parse(&text)?.entries()?.iter().map(pair).collect()
        };
    let mut values = Values::new();
    for (name, value) in pairs? {
        let name = name.to_lowercase().replace('_', "-");
        // The one family of names that has an underscore.
        let name = name.replace("nagios-", "nagios_");
        if values.insert(name.clone(), value.into()).is_some() {
            return Err(format!("{} is given twice; keep one", text::quote(&name)));
        }
    }
    Ok(values)
}

/// The items of a plain list in an action's parameter.
pub fn words(list: &str) -> Result<Vec<String>, String> {
    text::items(&text::tidy(list))
}

/// The names of all of a charm's options.
pub fn names(flavor: Flavor) -> Vec<String> {
    let text = match flavor {
        Flavor::Calico => include_str!("../../config.yaml"),
        Flavor::Canal => include_str!("../../canal/config.yaml"),
    };
    let declared: Value = serde_yaml::from_str(text).unwrap_or_default();
    declared["options"]
        .as_object()
        .into_iter()
        .flat_map(|options| options.keys().cloned())
        .collect()
}

struct Options<'a> {
    values: &'a Values,
    application: &'a str,
    flavor: Flavor,
    warnings: RefCell<Vec<Problem>>,
}

impl Options<'_> {
    /// Hands the tidied text to `read`, and puts the option's name on its error.
    fn read_or<T>(
        &self,
        name: &str,
        default: &str,
        read: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, Problem> {
        let raw = match self.values.get(name) {
            None | Some(Value::Null) => default.into(),
            Some(Value::String(text)) => text.clone(),
            Some(other) => other.to_string(),
        };
        if text::has_typographic_quotes(&raw) {
            self.warn(
                name,
                "typographic quotes were read as plain ones; remove them",
            );
        }
        let text = text::tidy(&raw);
        read(if text::is_nothing(&text) { "" } else { &text })
            .map_err(|text| Problem::new(name, text))
    }

    fn read<T>(
        &self,
        name: &str,
        read: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, Problem> {
        self.read_or(name, "", read)
    }

    /// For an option to which empty means something else than unset.
    fn read_if_set<T>(
        &self,
        name: &str,
        read: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Problem> {
        let is_set = self.values.get(name).is_some_and(|value| !value.is_null());
        is_set.then(|| self.read(name, read)).transpose()
    }

    fn switch(&self, name: &str, default: bool) -> Result<bool, Problem> {
        self.read_or(name, &default.to_string(), text::boolean)
    }

    fn warn(&self, name: &str, text: impl Into<String>) {
        let (warning, mut warnings) = (Problem::new(name, text), self.warnings.borrow_mut());
        let so_far = warnings.iter().filter(|other| other.option == name).count();
        if so_far < MAX_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
}
