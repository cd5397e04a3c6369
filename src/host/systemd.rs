//! Text for systemd's files, in which data stays data.

use std::path::{Path, PathBuf};

use super::Command;
use super::paths::SYSTEMD_UNITS;

pub fn unit_path(name: &str) -> PathBuf {
    Path::new(SYSTEMD_UNITS).join(name)
}

/// For `ExecStart=` and its like.
pub fn command_line(command: &Command) -> String {
    let word = |text: &String| {
        let is_plain = !text.is_empty()
            && text
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_./:=,@".contains(c));
        if is_plain {
            text.clone()
        } else {
            quoted(text).replace('%', "%%").replace('$', "$$")
        }
    };
    Vec::from_iter(
        std::iter::once(&command.program)
            .chain(&command.args)
            .map(word),
    )
    .join(" ")
}

/// Also a value in an `EnvironmentFile=`.
pub fn quoted(text: &str) -> String {
    format!(
        "\"{}\"",
        text.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace(char::is_control, " ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_argument_is_expanded_split_or_ends_the_line() {
        let command = Command::new(
            "/bin/x",
            ["--env=A=b,c", "", ";", "$HOME %h \"\\\nExecStart=/y"],
        );
        assert_eq!(
            command_line(&command),
            r#"/bin/x --env=A=b,c "" ";" "$$HOME %%h \"\\ ExecStart=/y""#
        );
    }
}
