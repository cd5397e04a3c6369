//! Holds `src/` to the layers that `docs/architecture.md` draws.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// From the top. A module may use only those in the rows below its own.
const MODULES: &[&[&str]] = &[
    &["cli"],
    &["dispatch"],
    &["actions"],
    &["charm"],
    &["features"],
    &["cluster"],
    &["world"],
    &["condition"],
    &["config"],
    &["calico"],
    &["flag", "metadata", "paths"],
    &["datastore", "kubernetes"],
    &["juju"],
    &["host", "reactive"],
    &[
        "cache",
        "difference",
        "flavor",
        "image",
        "remote",
        "secret",
        "versioned",
        "words",
    ],
    &["deadline"],
];

/// The folders of `src/features/`, by the same rule.
const FEATURES: &[&[&str]] = &[
    &["legacy", "uninstall"],
    &["move_datastore", "pools", "proof", "report"],
    &["cni", "flannel", "rollout"],
    &["agent", "dataplane", "monitoring", "node", "restore"],
    &[
        "bgp",
        "controller",
        "backup",
        "datastore",
        "typha",
        "felix",
        "lock",
        "nrpe",
        "timer",
    ],
    &["pod_settings", "registry"],
];

type Module = Vec<String>;

/// One file, without its unit tests.
#[derive(Default)]
struct Source {
    module: Module,
    /// The paths that it names with `crate` or `super`, from the crate's root.
    uses: Vec<Module>,
    words: BTreeSet<String>,
}

impl Source {
    fn parse(module: Module, text: &str) -> Self {
        let mut source = Self {
            module,
            ..Self::default()
        };
        source.scan(text.parse().unwrap());
        source
    }

    fn scan(&mut self, stream: TokenStream) {
        let tokens = Vec::from_iter(stream);
        for (index, token) in tokens.iter().enumerate() {
            let follows = |word| matches!(tokens[..index].last(), Some(TokenTree::Ident(last)) if last == word);
            match token {
                // The unit tests, and `pub(super)`.
                TokenTree::Group(_) if follows("tests") || follows("pub") => {}
                TokenTree::Group(group) => self.scan(group.stream()),
                // The second `super` of a path was read with the first.
                TokenTree::Ident(word) if word == "super" && is_after_super(&tokens[..index]) => {}
                TokenTree::Ident(word) if word == "crate" || word == "super" => {
                    self.follow(self.module.clone(), &tokens[index..])
                }
                TokenTree::Ident(word) => drop(self.words.insert(word.to_string())),
                _ => {}
            }
        }
    }

    /// Reads one path, which may branch as a `use` does.
    fn follow(&mut self, mut path: Module, tokens: &[TokenTree]) {
        let is = |token: &TokenTree, mark| matches!(token, TokenTree::Punct(punct) if punct.as_char() == mark);
        match tokens.first() {
            Some(TokenTree::Ident(word)) if word == "crate" => path.clear(),
            Some(TokenTree::Ident(word)) if word == "super" => drop(path.pop()),
            Some(TokenTree::Ident(word)) if word == "self" => {}
            Some(TokenTree::Ident(word)) => path.push(word.to_string()),
            Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Brace => {
                for branch in Vec::from_iter(group.stream()).split(|token| is(token, ',')) {
                    if !branch.is_empty() {
                        self.follow(path.clone(), branch);
                    }
                }
                return;
            }
            _ => {}
        }
        match tokens {
            [_, a, b, rest @ ..] if is(a, ':') && is(b, ':') => self.follow(path, rest),
            _ => self.uses.push(path),
        }
    }
}

fn is_after_super(before: &[TokenTree]) -> bool {
    matches!(before, [.., TokenTree::Ident(word), _, _] if word == "super")
}

fn read(folder: &Path, module: &[String]) -> Vec<Source> {
    let sources = |entry: fs::DirEntry| {
        let path = entry.path();
        let name = path.file_stem().unwrap().to_string_lossy().into_owned();
        let child = [module, std::slice::from_ref(&name)].concat();
        let parse = |module| vec![Source::parse(module, &fs::read_to_string(&path).unwrap())];
        match name.as_str() {
            _ if path.is_dir() => read(&path, &child),
            _ if path.extension().is_none_or(|end| end != "rs") => Vec::new(),
            "tests" => Vec::new(),
            "lib" | "main" | "mod" => parse(module.to_vec()),
            _ => parse(child),
        }
    };
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries.flat_map(sources).collect()
}

fn sources() -> Vec<Source> {
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[])
}

/// For each child of `parent`, the other children that it uses.
fn graph<'a>(sources: &'a [Source], parent: &[String]) -> BTreeMap<&'a str, BTreeSet<&'a str>> {
    let child = |path: &'a Module| Some(path.strip_prefix(parent)?.first()?.as_str());
    let children = BTreeSet::from_iter(sources.iter().filter_map(|file| child(&file.module)));
    let uses_of = |name: &'a str| {
        let files = sources
            .iter()
            .filter(|file| child(&file.module) == Some(name));
        let used = files.flat_map(|file| file.uses.iter().filter_map(child));
        let others = used.filter(|used| *used != name && children.contains(used));
        (name, others.collect())
    };
    children.iter().copied().map(uses_of).collect()
}

fn breaches(sources: &[Source], parent: &[String], rows: &[&[&str]]) -> Vec<String> {
    let row = |name: &str| rows.iter().position(|row| row.contains(&name));
    let mut breaches = Vec::new();
    for (user, used) in graph(sources, parent) {
        breaches.extend(row(user).is_none().then(|| format!("{user} is in no row")));
        let not_below = used.into_iter().filter(|used| row(used) <= row(user));
        breaches.extend(not_below.map(|used| format!("{user} uses {used}")));
    }
    breaches
}

/// Imports through which later code could name anything unseen: of a folder that holds the file,
/// whole or by `*`, and of a name that the root or `features` passes on.
fn hidden_imports(sources: &[Source]) -> Vec<String> {
    let is_in = |rows: &[&[&str]], name: &str| rows.concat().contains(&name);
    let names_a_row = |path: &Module| match &path[..] {
        [features, name, ..] if features == "features" => is_in(FEATURES, name),
        [name, ..] => name != "features" && is_in(MODULES, name),
        [] => false,
    };
    let imports = sources
        .iter()
        .flat_map(|file| file.uses.iter().map(move |path| (&file.module, path)));
    let hidden = imports.filter(|(module, path)| module.starts_with(path) || !names_a_row(path));
    hidden
        .map(|(module, path)| format!("{module:?} imports {path:?}"))
        .collect()
}

#[test]
fn every_import_says_which_module_it_is_from() {
    assert_eq!(hidden_imports(&sources()), [""; 0]);
}

#[test]
fn each_module_uses_only_those_below_it() {
    assert_eq!(breaches(&sources(), &[], MODULES), [""; 0]);
}

#[test]
fn each_feature_uses_only_those_below_it() {
    assert_eq!(
        breaches(&sources(), &["features".into()], FEATURES),
        [""; 0]
    );
}

#[test]
fn the_files_of_a_folder_import_each_other_in_no_cycle() {
    let sources = sources();
    for Source { module, .. } in &sources {
        let mut left = graph(&sources, module);
        let is_leaf = |left: &BTreeMap<_, BTreeSet<_>>, name| {
            left[name].iter().all(|used| !left.contains_key(used))
        };
        while let Some(leaf) = left.keys().copied().find(|name| is_leaf(&left, *name)) {
            left.remove(leaf);
        }
        assert!(left.is_empty(), "a cycle in {module:?}: {left:?}");
    }
}

fn file(path: &str, text: &str) -> Source {
    Source::parse(path.split('/').map(Into::into).collect(), text)
}

#[test]
fn an_import_that_would_hide_one_is_found() {
    for text in [
        "use crate::*;",
        "use crate as root;",
        "use crate::features;",
        "use crate::{features::{self}};",
        "use super::*;",
        "use super::super::*;",
        "use crate::passed_on::hook;",
    ] {
        assert_eq!(
            hidden_imports(&[file("features/lock/tool", text)]).len(),
            1,
            "{text}"
        );
    }
}

#[test]
fn an_upward_import_is_found() {
    for text in [
        "use crate::charm::hook;",
        "use crate::{words, charm::{hook, table}};",
        "use super::super::charm;",
        "#[cfg(test)]\nmod tests {}\nuse crate::charm;",
        "fn f() { println!(\"{}\", crate::charm::NAME) }",
    ] {
        let sources = [file("world/etcd", text), file("charm", "")];
        assert_eq!(
            breaches(&sources, &[], MODULES),
            ["world uses charm"],
            "{text}"
        );
    }
}

/// `World` offers no write, and these are the ways round it.
#[test]
fn no_feature_names_a_way_to_write() {
    let real_ports = ["LocalHost", "HookTools", "GrpcEtcd", "KubeClient"];
    let writers = [
        "Executor",
        "Ports",
        "Host",
        "fs",
        "process",
        "duct",
        "TcpStream",
        "UdpSocket",
        "UnixStream",
    ];
    for Source { module, words, .. } in sources() {
        let forbidden = match module.first().map_or("", String::as_str) {
            "cli" | "host" | "juju" | "datastore" | "kubernetes" => Vec::new(),
            "features" | "cluster" | "calico" | "config" => [&real_ports[..], &writers].concat(),
            _ => real_ports.into(),
        };
        let found = forbidden.into_iter().find(|word| words.contains(*word));
        assert_eq!(found, None, "in {module:?}");
    }
}
