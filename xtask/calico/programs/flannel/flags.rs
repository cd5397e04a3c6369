//! flanneld's flags, read as Go reads them, and then from `FLANNELD_*` variables.

use std::collections::BTreeMap;
use std::env;
use std::time::Duration;

use anyhow::{Context, Result, bail};

/// With their defaults. Those that default to a truth value take no separate argument.
const KNOWN: [(&str, &str); 17] = [
    ("etcd-cafile", ""),
    ("etcd-certfile", ""),
    ("etcd-endpoints", ""),
    ("etcd-keyfile", ""),
    ("etcd-prefix", "/coreos.com/network"),
    ("healthz-ip", "0.0.0.0"),
    ("healthz-port", "0"),
    ("iface", ""),
    ("ip-masq", "false"),
    ("iptables-forward-rules", "true"),
    ("iptables-resync", "5"),
    ("public-ip", ""),
    ("subnet-file", "/run/flannel/subnet.env"),
    ("subnet-lease-renew-margin", "60"),
    ("v", "0"),
    ("version", "false"),
    ("vmodule", ""),
];

#[derive(Debug, Default)]
pub struct Flags(BTreeMap<String, Vec<String>>);

impl Flags {
    pub fn parse(args: &[String]) -> Result<Self> {
        let mut flags = Self::default();
        let mut args = args.iter();
        // The first word that is no flag ends them.
        while let Some(flag) = args.next().and_then(|arg| arg.strip_prefix('-')) {
            let flag = flag.strip_prefix('-').unwrap_or(flag);
            let (name, given) = flag
                .split_once('=')
                .map_or((flag, None), |(a, b)| (a, Some(b)));
            let value = match (default_of(name), given) {
                (None, _) => bail!("flag provided but not defined: -{name}"),
                (_, Some(value)) => value,
                (Some("true" | "false"), None) => "true",
                _ => (args.next()).with_context(|| format!("flag needs an argument: -{name}"))?,
            };
            flags.0.entry(name.into()).or_default().push(value.into());
        }
        for (name, _) in KNOWN {
            let variable = format!("FLANNELD_{}", name.to_uppercase().replace('-', "_"));
            if let Some(value) = env::var(variable).ok().filter(|value| !value.is_empty()) {
                flags.0.entry(name.into()).or_insert(vec![value]);
            }
        }
        Ok(flags)
    }

    pub fn all(&self, name: &str) -> &[String] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn get(&self, name: &str) -> &str {
        let given = self.all(name).last().map(String::as_str);
        given.or(default_of(name)).unwrap_or_default()
    }

    pub fn is_on(&self, name: &str) -> bool {
        ["1", "t", "true"].contains(&self.get(name).to_lowercase().as_str())
    }

    pub fn renewal_margin(&self) -> Result<Duration> {
        match self.get("subnet-lease-renew-margin").parse() {
            Ok(minutes @ 1..1440) => Ok(Duration::from_mins(minutes)),
            _ => bail!("Invalid subnet-lease-renew-margin option, out of acceptable range"),
        }
    }

    pub fn health_address(&self) -> Option<String> {
        let port = self.get("healthz-port");
        (port != "0").then(|| format!("{}:{port}", self.get("healthz-ip")))
    }
}

fn default_of(name: &str) -> Option<&'static str> {
    let found = KNOWN.iter().find(|(known, _)| *known == name);
    found.map(|(_, default)| *default)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Flags> {
        Flags::parse(&Vec::from_iter(line.split(' ').map(String::from)))
    }

    #[test]
    fn flags_are_spelled_as_in_go() {
        let flags =
            parse("-iface=a --iface b --ip-masq -public-ip 10.0.0.1 stop -version").unwrap();
        assert_eq!(flags.all("iface"), ["a", "b"]);
        assert_eq!(flags.get("public-ip"), "10.0.0.1");
        assert_eq!(flags.get("subnet-file"), "/run/flannel/subnet.env");
        assert!(flags.is_on("ip-masq") && !flags.is_on("version"));
        assert!(parse("-interface=a").is_err() && parse("-iface").is_err());
    }
}
