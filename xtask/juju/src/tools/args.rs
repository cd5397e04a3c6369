//! Command lines as Juju's flag parser reads them: flags may follow positionals, until `--`.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;

use crate::Bag;

/// Bad flags or arguments, as opposed to a failure while running.
#[derive(Debug)]
pub struct UsageError(String);

impl fmt::Display for UsageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

pub fn usage(message: impl Into<String>) -> anyhow::Error {
    UsageError(message.into()).into()
}

#[derive(Default)]
pub struct Args {
    /// By the first spelling of each flag.
    flags: BTreeMap<&'static str, String>,
    pub positional: Vec<String>,
}

impl Args {
    pub fn parse(known: &[&'static str], argv: &[String]) -> Result<Self> {
        let mut args = Self::default();
        let mut argv = argv.iter();
        while let Some(arg) = argv.next() {
            if arg == "--" {
                args.positional.extend(argv.by_ref().cloned());
            } else if let Some((name, attached)) = split_flag(arg) {
                let (spec, canonical) = find_flag(known, name)
                    .ok_or_else(|| usage(format!("option provided but not defined: {arg}")))?;
                let value = match attached {
                    Some(value) => value,
                    None if spec.ends_with('=') => argv
                        .next()
                        .ok_or_else(|| usage(format!("option needs an argument: {arg}")))?,
                    None => "true",
                };
                args.flags.insert(canonical, value.to_owned());
            } else {
                args.positional.push(arg.clone());
            }
        }
        Ok(args)
    }

    pub fn value(&self, flag: &str) -> Option<&str> {
        self.flags.get(flag).map(String::as_str)
    }

    pub fn is_set(&self, flag: &str) -> bool {
        self.value(flag)
            .is_some_and(|value| !matches!(value, "false" | "False" | "FALSE" | "f" | "F" | "0"))
    }

    /// The positionals, of which there may be fewer than `N` but not more.
    pub fn at_most<const N: usize>(&self) -> Result<[Option<String>; N]> {
        match self.positional.get(N..) {
            Some(extra @ [_, ..]) => Err(usage(format!("unrecognized args: {extra:?}"))),
            _ => Ok(std::array::from_fn(|index| {
                self.positional.get(index).cloned()
            })),
        }
    }

    /// The only positional.
    pub fn one(&self, what: &str) -> Result<String> {
        let [value] = self.at_most()?;
        value.ok_or_else(|| usage(format!("no {what} specified")))
    }

    /// The positionals as `key=value`, both trimmed, over the YAML map in `file`, which is not trimmed.
    pub fn settings(&self, file: &str) -> Result<Bag> {
        let mut given = Bag::new();
        for pair in &self.positional {
            let split = pair
                .split_once('=')
                .map(|(key, value)| (key.trim(), value.trim()));
            let (key, value) = split
                .filter(|(key, _)| !key.is_empty())
                .ok_or_else(|| usage(format!("expected \"key=value\", got {pair:?}")))?;
            if given.insert(key.to_owned(), value.to_owned()).is_some() {
                return Err(usage(format!("key {key:?} specified more than once")));
            }
        }
        let from_file: Option<BTreeMap<String, Option<String>>> = serde_yaml::from_str(file)?;
        let from_file = from_file
            .into_iter()
            .flatten()
            .map(|(key, value)| (key, value.unwrap_or_default()));
        Ok(from_file.chain(given).collect())
    }
}

/// A flag's name and the value attached to it: `--name`, `--name=value`, `-n` or `-nvalue`.
fn split_flag(arg: &str) -> Option<(&str, Option<&str>)> {
    if let Some(long) = arg.strip_prefix("--") {
        return Some(
            long.split_once('=')
                .map_or((long, None), |(name, value)| (name, Some(value))),
        );
    }
    let short = arg.strip_prefix('-')?;
    let (name, value) = short.split_at(short.chars().next()?.len_utf8());
    Some((name, Some(value).filter(|value| !value.is_empty())))
}

fn find_flag(known: &[&'static str], name: &str) -> Option<(&'static str, &'static str)> {
    known.iter().find_map(|spec| {
        let mut spellings = spec.trim_end_matches('=').split('|');
        let canonical = spellings.clone().next()?;
        spellings
            .any(|spelling| spelling == name)
            .then_some((*spec, canonical))
    })
}
