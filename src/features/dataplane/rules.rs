//! Takes a program's rules out of the kernel, and leaves everybody else's.

use crate::condition::{Reason, Seen};
use crate::host::{Command, ReadOnly};
use crate::world::{Effect, World};

/// How a program's rules are known in iptables.
pub struct Marks {
    /// How the names of its chains begin.
    pub chain: &'static str,
    /// How the comments begin on its rules in other chains.
    pub comment: &'static str,
}

pub const FELIX: Marks = Marks {
    chain: "cali-",
    comment: "cali:",
};
pub const FLANNEL: Marks = Marks {
    chain: "FLANNEL-",
    comment: "flanneld ",
};

/// Each backend and family, as the programs that print and that change its rules.
pub const IPTABLES: [(&str, &str); 4] = [
    ("iptables-nft-save", "iptables-nft-restore"),
    ("iptables-legacy-save", "iptables-legacy-restore"),
    ("ip6tables-nft-save", "ip6tables-nft-restore"),
    ("ip6tables-legacy-save", "ip6tables-legacy-restore"),
];

/// What a program printed. `None` if the machine lacks it, or the kernel what it asks about.
pub fn listing(world: &World, query: &ReadOnly) -> Seen<Option<String>> {
    const ABSENT: [&str; 3] = ["No such file", "not supported", "does not exist"];
    match world.query(query)? {
        Ok(printed) => Ok(Some(printed)),
        Err(failure) if ABSENT.iter().any(|words| failure.cause.contains(words)) => Ok(None),
        Err(failure) => Err(Reason::HostFailure.with(failure)),
    }
}

/// Empty if there are no such rules.
pub fn remove_from_iptables(world: &World, marks: &Marks) -> Seen<Vec<Effect>> {
    let mut effects = Vec::new();
    for (save, restore) in IPTABLES {
        let script = removal(
            &listing(world, &ReadOnly::all_iptables_rules(save))?.unwrap_or_default(),
            marks,
        );
        let command = Command::new(restore, ["--noflush", "--wait"]).with_stdin(&script);
        effects.extend((!script.is_empty()).then_some(Effect::Run(command)));
    }
    Ok(effects)
}

/// From what `iptables-save` printed to a script for `iptables-restore`, which changes each table in
/// one step. A chain can go only once it is empty and nothing jumps to it.
fn removal(saved: &str, marks: &Marks) -> String {
    let is_marked = |rule: &str| {
        let words = Vec::from_iter(rule.split(' '));
        let jumps = words
            .windows(2)
            .any(|pair| ["-j", "-g"].contains(&pair[0]) && pair[1].starts_with(marks.chain));
        let mut comments = rule.split("--comment ").skip(1);
        jumps || comments.any(|comment| comment.trim_start_matches('"').starts_with(marks.comment))
    };
    let (mut script, mut table, mut chains, mut rules) =
        (String::new(), "", Vec::new(), Vec::new());
    for line in saved.lines() {
        if line.starts_with('*') {
            table = line;
        } else if let Some(chain) = line
            .strip_prefix(':')
            .filter(|chain| chain.starts_with(marks.chain))
        {
            chains.extend(chain.split(' ').next());
        } else if let Some(rule) = line.strip_prefix("-A ") {
            rules.extend((!rule.starts_with(marks.chain) && is_marked(rule)).then_some(rule));
        } else if line == "COMMIT" && chains.len() + rules.len() > 0 {
            script += &format!("{table}\n");
            for (verb, subjects) in [("-D", &rules), ("-F", &chains), ("-X", &chains)] {
                script.extend(subjects.iter().map(|subject| format!("{verb} {subject}\n")));
            }
            script += "COMMIT\n";
            (chains, rules) = Default::default();
        }
    }
    script
}

/// Removes Felix's tables. Empty if there are none, and `None` on a machine with no `nft`.
pub fn remove_from_nftables(world: &World) -> Seen<Option<Vec<Effect>>> {
    let delete = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        ["table", family, name @ ("calico" | "calico-arp")] => Some(Effect::Run(Command::new(
            "nft",
            ["delete", "table", family, name],
        ))),
        _ => None,
    };
    let tables = listing(world, &ReadOnly::nftables_tables())?;
    Ok(tables.map(|tables| tables.lines().filter_map(delete).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_marked_rules_and_chains_go() {
        let saved = r#"*raw
:PREROUTING ACCEPT [0:0]
COMMIT
*filter
:FORWARD ACCEPT [0:0]
:KUBE-FORWARD - [0:0]
:cali-FORWARD - [0:0]
-A FORWARD -m comment --comment "cali:wUHhoiAYhphO9Mso" -j cali-FORWARD
-A FORWARD -m comment --comment "kubernetes forwarding rules" -j KUBE-FORWARD
-A FORWARD -i cali+ -m comment --comment "mine, beside cali: rules" -j LOG
-A FORWARD -m comment --comment "cali:S93hcgKJrXEqnTfs" -m mark --mark 0x10000/0x10000 -j ACCEPT
-A KUBE-FORWARD -g cali-FORWARD
-A cali-FORWARD -m comment --comment "cali:vjrMJCRpqwy5oRoX" -j MARK --set-xmark 0x0/0xe0000
COMMIT
"#;
        let script = r#"*filter
-D FORWARD -m comment --comment "cali:wUHhoiAYhphO9Mso" -j cali-FORWARD
-D FORWARD -m comment --comment "cali:S93hcgKJrXEqnTfs" -m mark --mark 0x10000/0x10000 -j ACCEPT
-D KUBE-FORWARD -g cali-FORWARD
-F cali-FORWARD
-X cali-FORWARD
COMMIT
"#;
        assert_eq!(removal(saved, &FELIX), script);
        assert_eq!(removal(saved, &FLANNEL), "");
    }
}
