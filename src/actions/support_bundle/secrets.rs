//! Keeps secrets out of a bundle. No file that is meant to hold one goes in, but a log may quote anything.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use regex::Regex;
use serde_json::Value;

use crate::calico::cni;
use crate::charm::options::{self, Config};
use crate::condition::Seen;
use crate::config::text::hints_at_password;
use crate::juju::Values;
use crate::paths;
use crate::world::World;

const MARK: &str = "[removed]";
/// Shorter text is too likely to be part of something else, so it counts only as a whole word.
const SHORT: usize = 8;

/// What secrets look like, for those that have been replaced since or were never the charm's. The
/// first group of each stays.
const SHAPES: [&str; 6] = [
    r"()-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.)*?-----END [A-Z ]*PRIVATE KEY-----",
    // PEM or a JSON web token in base64, and such a token itself.
    r"()(?:LS0tLS1CRUdJTi|ZXlKaGJH)[A-Za-z0-9+/=]+",
    r"()eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,}",
    r"(://)[^/\s@]+@",
    r"((?i:bearer|basic) )[\w+/=.:-]{12,}",
    r#"((?i:password|passwd|token)\\?["']?(?: ?[:=] ?| ))\\?["'][^"'\n]+["']"#,
];

pub struct Scrubber {
    /// The longest first, so that none leaves a part of another.
    known: Vec<String>,
    shapes: Vec<Regex>,
}

impl Scrubber {
    pub fn for_unit(world: &World) -> Self {
        Self::new(known_secrets(world))
    }

    pub fn new(secrets: Vec<String>) -> Self {
        let mut known = Vec::from_iter(BTreeSet::from_iter(
            secrets.iter().flat_map(|secret| spellings(secret)),
        ));
        known.sort_by_key(|text| std::cmp::Reverse(text.len()));
        let shape = |pattern| Regex::new(pattern).ok();
        Self {
            known,
            shapes: SHAPES.into_iter().filter_map(shape).collect(),
        }
    }

    pub fn scrub(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for secret in &self.known {
            text = without(&text, secret);
        }
        for shape in &self.shapes {
            text = shape.replace_all(&text, format!("${{1}}{MARK}")).into();
        }
        text
    }
}

fn without(text: &str, secret: &str) -> String {
    let (mut kept, mut from) = (String::new(), 0);
    for (at, _) in text.match_indices(secret) {
        let (before, after) = (&text[..at], &text[at + secret.len()..]);
        let is_part =
            before.ends_with(char::is_alphanumeric) || after.starts_with(char::is_alphanumeric);
        if secret.len() >= SHORT || !is_part {
            kept.extend([&text[from..at], MARK]);
            from = at + secret.len();
        }
    }
    kept + &text[from..]
}

/// Each line by itself, as logs and JSON break lines in their own ways, and the whole in base64.
fn spellings(secret: &str) -> Vec<String> {
    let lines = secret
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with("-----"));
    let in_json = |line: &str| line.replace('\\', "\\\\").replace('"', "\\\"");
    let in_yaml = |line: &str| line.replace('\'', "''");
    // An option's YAML is quoted again in the file of all options.
    let quoted = |line: &str| {
        [
            line.into(),
            in_json(line),
            in_json(&in_json(line)),
            in_yaml(line),
            in_yaml(&in_yaml(line)),
        ]
    };
    let mut all = Vec::from_iter(lines.flat_map(quoted));
    // A registry's login is base64 inside a Secret's base64.
    for once in in_base64(secret.trim()) {
        all.extend(in_base64(&once));
        all.push(once);
    }
    all
}

/// Inside a longer text it begins at any of three places in a group, and shares its first and last
/// characters with its neighbours.
fn in_base64(secret: &str) -> Vec<String> {
    let mut all =
        Vec::from_iter((!secret.is_empty()).then(|| BASE64_STANDARD_NO_PAD.encode(secret)));
    for offset in 0..3 {
        let bytes = [&[0; 2][..offset], secret.as_bytes()].concat();
        let encoded = BASE64_STANDARD_NO_PAD.encode(&bytes);
        let own = encoded
            .get((offset * 4).div_ceil(3)..bytes.len() * 4 / 3)
            .unwrap_or_default();
        all.extend((own.len() >= SHORT).then(|| own.into()));
    }
    all
}

/// All that the machine and Juju can tell.
fn known_secrets(world: &World) -> Vec<String> {
    let read = |path: &str| world.read_text(path).ok().flatten();
    let installed_key = format!("{}/etcd-key", cni::TLS_DIR);
    let mut all = Vec::from_iter(
        [paths::ETCD_KEY, &installed_key]
            .into_iter()
            .filter_map(read),
    );
    all.extend(world.etcd_access().map(|access| access.key.expose().into()));
    for kubeconfig in [paths::KUBECONFIG, cni::KUBECONFIG]
        .into_iter()
        .filter_map(read)
    {
        let kubeconfig: Value = serde_yaml::from_str(&kubeconfig).unwrap_or_default();
        let users = kubeconfig["users"].as_array().into_iter().flatten();
        let values = users.flat_map(|user| {
            ["token", "password", "client-key-data"].map(|key| user["user"][key].as_str())
        });
        all.extend(values.flatten().map(String::from));
    }
    let logins = world
        .context
        .proxy
        .iter()
        .filter_map(|(_, url)| url.expose().rsplit_once('@')?.0.rsplit(':').next());
    all.extend(logins.map(String::from));

    let proposed = read_options(world).ok().and_then(|(_, config)| config);
    for config in proposed.iter().chain(world.options::<Config>()) {
        for contents in config
            .secret_uris()
            .iter()
            .flat_map(|uri| world.secret(uri))
        {
            let values = contents
                .iter()
                .filter(|(key, _)| !["registry", "username"].contains(&key.as_str()));
            all.extend(values.map(|(_, value)| value.expose().into()));
        }
        let free = config
            .pods
            .free_texts()
            .filter(|(name, value)| seems_secret(name, value));
        all.extend(free.map(|(_, value)| value.clone()));
    }
    all
}

fn seems_secret(name: &str, value: &str) -> bool {
    hints_at_password(name) || name.to_lowercase().ends_with("key") || hints_at_password(value)
}

/// A pod that has not had its turn still has what an earlier `pod-settings` said.
pub fn blank_free_texts(object: &mut Value) {
    let blank = |name: &str, value: &mut Value| {
        if value.as_str().is_some_and(|text| seems_secret(name, text)) {
            *value = MARK.into();
        }
    };
    for (key, inner) in object.as_object_mut().into_iter().flatten() {
        match (key.as_str(), inner) {
            ("annotations", Value::Object(all)) => {
                all.iter_mut().for_each(|(name, value)| blank(name, value))
            }
            ("env", Value::Array(all)) => {
                for variable in all {
                    let name = variable["name"].as_str().unwrap_or_default().to_owned();
                    variable
                        .get_mut("value")
                        .into_iter()
                        .for_each(|value| blank(&name, value));
                }
            }
            (_, Value::Array(all)) => all.iter_mut().for_each(blank_free_texts),
            (_, inner) => blank_free_texts(inner),
        }
    }
}

pub fn options(world: &World) -> Seen<String> {
    let (shown, _) = read_options(world)?;
    Ok(serde_yaml::to_string(&shown).unwrap_or_default())
}

/// Juju's options as they may be shown, and what the valid ones mean. A value that does not parse
/// may be a password in the wrong place, and is left out.
fn read_options(world: &World) -> Seen<(Values, Option<Config>)> {
    let mut shown = world.option_values()?.clone();
    let mut rest = shown.clone();
    loop {
        let option = match options::parse(&rest, world.application(), world.flavor()) {
            Ok(parsed) => return Ok((shown, Some(parsed.config))),
            Err(problem) => problem.option,
        };
        match rest.remove(&option) {
            Some(value) if value.is_string() => {
                shown.insert(option, format!("{MARK}, as it is not valid").into());
            }
            Some(_) => {}
            // An option that is unset is at fault, and the others after it are unread.
            None => {
                shown.retain(|_, value| !value.is_string());
                return Ok((shown, None));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;

    use super::*;

    #[test]
    fn a_known_secret_goes_in_plain_in_json_and_anywhere_in_base64() {
        let secret = "correct \"horse\" battery";
        let scrubber = Scrubber::new(vec![secret.into(), "abc".into()]);
        let texts = ["", "u:", "robot:", "x"]
            .map(|before| BASE64_STANDARD.encode(format!("{before}{secret}!")));
        for text in texts
            .iter()
            .chain(&[secret.into(), serde_json::json!(secret).to_string()])
        {
            let scrubbed = scrubber.scrub(text);
            assert!(
                scrubbed.contains(MARK) && scrubbed.len() < MARK.len() + 13,
                "{scrubbed}"
            );
        }
        assert!(
            scrubber
                .scrub(&BASE64_STANDARD.encode(format!("auth:{}", texts[2])))
                .contains(MARK)
        );
        assert_eq!(
            scrubber.scrub("abc 0abcd YWJj"),
            "[removed] 0abcd [removed]"
        );
    }

    #[test]
    fn an_unknown_one_goes_by_its_shape() {
        let scrubber = Scrubber::new(Vec::new());
        assert_eq!(scrubber.shapes.len(), SHAPES.len());
        for (text, scrubbed) in [
            (
                r"key=-----BEGIN RSA PRIVATE KEY-----\nMIIE\n-----END RSA PRIVATE KEY-----;",
                "key=[removed];",
            ),
            ("data: LS0tLS1CRUdJTiBSU0E= end", "data: [removed] end"),
            (
                "eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJhIn0.c2lnbmF0dXJl.",
                "[removed].",
            ),
            (
                "via http://me:pw@proxy:3128/",
                "via http://[removed]proxy:3128/",
            ),
            (
                "Authorization: Bearer admin::0123456789",
                "Authorization: Bearer [removed]",
            ),
            (
                r#"  password "old one"; {"token":"t"}"#,
                r#"  password [removed]; {"token":[removed]}"#,
            ),
            (
                r#"{"password":{"secretKeyRef":{}}}"#,
                r#"{"password":{"secretKeyRef":{}}}"#,
            ),
        ] {
            assert_eq!(scrubber.scrub(text), scrubbed);
        }
    }
}
