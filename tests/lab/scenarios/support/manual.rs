//! The manual's `juju` commands, run as they are written.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xtask::lab::{Lab, Version};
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
        let block = block
            .split("```")
            .next()
            .unwrap_or_default()
            .replace("\\\n", "");
        // A block in a numbered step is indented.
        let lines = block.lines().map(str::trim_start);
        let commands = lines.filter_map(|line| line.strip_prefix("juju "));
        let commands =
            Option::<Vec<_>>::from_iter(commands.map(shlex::split)).with_context(missing)?;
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
        for mut command in commands {
            if lab.juju().version() == Version::V2_9 {
                command.iter_mut().for_each(as_on_juju_2_9);
            }
            println!("juju {}", command.join(" "));
            lab.juju().client(&command, &folder(lab)?)?;
        }
        Ok(())
    }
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
    fs::copy(file, folder(lab)?.join(name))?;
    Ok(())
}
