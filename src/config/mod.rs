//! From the text of the options to validated types. Nothing else in the charm parses an option.

mod bgp;
mod felix;
mod images;
mod network;
mod text;
mod yaml;

use std::cell::RefCell;
use std::fmt;

use serde_json::Value;

pub use felix::FelixSettings;
pub use images::ImageSources;
pub use network::Network;
pub use text::tidy;

use crate::calico::{self, Release};
use crate::juju::Values;

/// Room for five thousand units with two routers each. The options must also fit in one etcd value,
/// as the last good configuration.
const MAX_OPTION_BYTES: usize = 512 << 10;

/// What the options mean. Equal meanings are equal values, however they were spelled.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub network: Network,
    pub bgp: calico::bgp::Settings,
    pub felix: FelixSettings,
    pub images: ImageSources,
    /// `None` leaves the choice to the charm.
    pub release: Option<Release>,
    pub ignore_loose_rpf: bool,
    pub disable_vxlan_checksum: bool,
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
pub fn parse(values: &Values, application: &str) -> Result<Parsed, Problem> {
    let options = Options {
        values,
        application,
        warnings: RefCell::default(),
    };
    let network = network::read(&options)?;
    let release = options.read("release", images::release)?;
    let config = Config {
        bgp: bgp::read(&options, &network)?,
        felix: options.read("felix-settings", |text| felix::read(text, release))?,
        images: images::read(&options)?,
        ignore_loose_rpf: options.switch("ignore-loose-rpf", false)?,
        disable_vxlan_checksum: options.switch("disable-vxlan-tx-checksumming", true)?,
        network,
        release,
    };
    Ok(Parsed {
        config,
        warnings: options.warnings.into_inner(),
    })
}

/// Reads options proposed for the `plan` action: a YAML map, or `name=value` words as `juju config`
/// takes them.
pub fn proposal(text: &str) -> Result<Values, String> {
    let text = text::tidy(text);
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let pairs = if text.split_once('=').is_some_and(|(name, _)| is_name(name)) {
        let words = shlex::split(&text).ok_or("a quote is not closed")?;
        let pair = |word: String| match word.split_once('=') {
            Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
            None => Err(format!(
                "{} is not NAME=VALUE; quote a value that has spaces",
                text::quote(&word)
            )),
        };
        words
            .into_iter()
            .map(pair)
            .collect::<Result<Vec<_>, String>>()?
    } else {
        let pair = |(name, value): &(yaml::Node, yaml::Node)| {
            Ok((name.text()?.to_owned(), value.to_text()))
        };
        yaml::parse(&text)?
            .entries()?
            .iter()
            .map(pair)
            .collect::<Result<Vec<_>, String>>()?
    };
    Ok(pairs
        .into_iter()
        .map(|(name, value)| (name.to_lowercase(), value.into()))
        .collect())
}

/// The names of all options.
pub fn names() -> Vec<String> {
    let declared: Value =
        serde_yaml::from_str(include_str!("../../config.yaml")).unwrap_or_default();
    declared["options"]
        .as_object()
        .into_iter()
        .flat_map(|options| options.keys().cloned())
        .collect()
}

struct Options<'a> {
    values: &'a Values,
    application: &'a str,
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
            Some(Value::String(text)) if text.len() > MAX_OPTION_BYTES => {
                let text = format!(
                    "it has {} bytes; keep it within {MAX_OPTION_BYTES}",
                    text.len()
                );
                return Err(Problem::new(name, text));
            }
            Some(Value::String(text)) => text.clone(),
            Some(other) => other.to_string(),
        };
        if text::has_typographic_quotes(&raw) {
            self.warn(
                name,
                "typographic quotes were read as plain ones; remove them",
            );
        }
        read(&text::tidy(&raw)).map_err(|text| Problem::new(name, text))
    }

    fn read<T>(
        &self,
        name: &str,
        read: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, Problem> {
        self.read_or(name, "", read)
    }

    fn switch(&self, name: &str, default: bool) -> Result<bool, Problem> {
        self.read_or(name, &default.to_string(), text::boolean)
    }

    fn warn(&self, name: &str, text: impl Into<String>) {
        self.warnings.borrow_mut().push(Problem::new(name, text));
    }
}
