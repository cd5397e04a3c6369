//! Text for systemd's files, in which data stays data.

use std::path::{Path, PathBuf};

use super::Command;

pub fn unit_path(name: &str) -> PathBuf {
    Path::new("/etc/systemd/system").join(name)
}

/// A command as the value of `ExecStart=` and its like.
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
    let words = std::iter::once(&command.program).chain(&command.args);
    crate::words::join(words.map(word), " ")
}

/// A word of a command line, or a value in an `EnvironmentFile=`.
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
