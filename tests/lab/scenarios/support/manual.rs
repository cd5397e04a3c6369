//! The manual's `juju` commands, run as they are written.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xtask::lab::{FLANNEL_RELEASE, Lab, Version};
use xtask::workspace;

/// A block of commands: the first `sh` block after a heading of a page.
#[derive(Clone, Copy)]
pub struct Block(pub &'static str, pub &'static str);

impl Block {
    pub fn commands(self) -> Result<Vec<Vec<String>>> {
        let Self(page, heading) = self;
        let text = fs::read_to_string(workspace::root().join(page))?;
        let missing = || format!("{page} has no commands under {heading:?}");
        let (_, section) = text
            .split_once(&format!("# {heading}\n"))
            .with_context(missing)?;
        let block = section.split("```sh\n").nth(1).with_context(missing)?;
        let block = block.split("```").next().unwrap_or_default();
        // A block in a numbered step is indented.
        let indent = &block[..block.len() - block.trim_start_matches(' ').len()];
        let (mut commands, mut command) = (Vec::new(), String::new());
        for line in block.replace("\\\n", "").lines() {
            command += line.strip_prefix(indent).unwrap_or(line);
            command += "\n";
            // A quoted value goes on in the next line.
            if let Some(words) = shlex::split(&command) {
                commands.extend(words.strip_prefix(&["juju".to_owned()]).map(Vec::from));
                command.clear();
            }
        }
        ensure!(!commands.is_empty(), missing());
        Ok(commands)
    }

    pub fn run(self, lab: &Lab) -> Result<()> {
        self.run_with(lab, &[])
    }

    /// With more arguments for its first command.
    pub fn run_with(self, lab: &Lab, more: &[&str]) -> Result<()> {
        let mut commands = self.commands()?;
        commands[0].extend(more.iter().map(ToString::to_string));
        run(lab, commands).map(drop)
    }

    /// With the lab's values for the page's examples. Returns what the last command printed.
    pub fn run_replacing(self, lab: &Lab, examples: &[(&str, &str)]) -> Result<String> {
        let mut commands = self.commands()?;
        for (example, value) in examples {
            let words = Vec::from_iter(
                commands
                    .iter_mut()
                    .flatten()
                    .filter(|word| word.contains(example)),
            );
            ensure!(!words.is_empty(), "{} does not say {example}", self.0);
            words
                .into_iter()
                .for_each(|word| *word = word.replace(example, value));
        }
        run(lab, commands)
    }
}

/// How the manual writes what `add-secret` has just printed.
const SECRET: &str = "secret:cs9tq0nmp25c77uq0mbg";

fn run(lab: &Lab, commands: Vec<Vec<String>>) -> Result<String> {
    let (mut printed, mut secret) = (String::new(), SECRET.to_owned());
    for mut command in commands {
        command
            .iter_mut()
            .for_each(|word| *word = word.replace(SECRET, &secret));
        if lab.juju().version() == Version::V2_9 {
            command.iter_mut().for_each(as_on_juju_2_9);
        }
        println!("juju {}", command.join(" "));
        printed = lab.juju().client(&command, &folder(lab)?)?;
        if command[0] == "add-secret" {
            secret = printed.trim().into();
        }
    }
    Ok(printed)
}

/// The README gives these spellings.
fn as_on_juju_2_9(word: &mut String) {
    for (new, old) in [
        ("integrate", "relate"),
        ("--base", "--series"),
        ("ubuntu@22.04", "jammy"),
    ] {
        if word == new {
            *word = old.into();
        }
    }
}

/// Where the operator stands. `dist` is what `cargo xtask pack` wrote.
fn folder(lab: &Lab) -> Result<PathBuf> {
    let folder = lab.path("operator");
    if !folder.exists() {
        fs::create_dir(&folder)?;
        let dist = lab.charm().archive()?.parent().context("no folder")?;
        symlink(dist, folder.join("dist"))?;
    }
    Ok(folder)
}

/// Gives the operator a file that the manual takes for granted.
pub fn provide(lab: &Lab, name: &str, file: &Path) -> Result<()> {
    let path = folder(lab)?.join(name);
    fs::create_dir_all(path.parent().context("no folder")?)?;
    fs::copy(file, path)?;
    Ok(())
}

/// The two resources that the manual has the operator make, with Calico's programs of this release.
pub fn provide_programs(lab: &Lab, release: &str) -> Result<()> {
    provide(
        lab,
        "flannel.tar.gz",
        &lab.flannel_resource(FLANNEL_RELEASE)?[0].1,
    )?;
    provide(lab, "calico.tar.gz", &lab.calico_resource(release)?[0].1)
}
