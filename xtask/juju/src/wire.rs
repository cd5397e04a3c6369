//! What the client executable and the agent say to each other.
//!
//! The client includes this file by path, so it uses nothing but `std`.

use std::io::{self, Read, Write};

/// The agent's socket, in the directory that holds the client executable.
pub const SOCKET_NAME: &str = "agent.socket";

const MAX_FIELD_BYTES: usize = 64 << 20;

/// One run of a hook tool, or of `juju-exec`.
pub struct Request {
    /// Empty outside a hook.
    pub context_id: String,
    /// The tool's name, then its arguments.
    pub argv: Vec<String>,
    /// The content of the file named by `--file`, which the agent cannot reach itself.
    pub input: Vec<u8>,
}

/// What the client prints, and how it exits.
#[derive(Default)]
pub struct Response {
    pub code: u8,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Request {
    #[allow(dead_code, reason = "only the client sends requests")]
    pub fn write(&self, to: impl Write) -> io::Result<()> {
        let argv = self.argv.join("\0");
        write_fields(
            to,
            [self.context_id.as_bytes(), argv.as_bytes(), &self.input],
        )
    }

    #[allow(dead_code, reason = "only the agent receives requests")]
    pub fn read(from: impl Read) -> io::Result<Self> {
        let [context_id, argv, input] = read_fields(from)?;
        Ok(Self {
            context_id: String::from_utf8_lossy(&context_id).into_owned(),
            argv: String::from_utf8_lossy(&argv)
                .split('\0')
                .map(String::from)
                .collect(),
            input,
        })
    }
}

impl Response {
    pub fn error(code: u8, message: impl std::fmt::Display) -> Self {
        Self {
            code,
            stdout: Vec::new(),
            stderr: format!("ERROR {message}\n").into_bytes(),
        }
    }

    #[allow(dead_code, reason = "only the agent sends responses")]
    pub fn write(&self, to: impl Write) -> io::Result<()> {
        write_fields(to, [&[self.code], &self.stdout, &self.stderr])
    }

    #[allow(dead_code, reason = "only the client receives responses")]
    pub fn read(from: impl Read) -> io::Result<Self> {
        let [code, stdout, stderr] = read_fields(from)?;
        let code = *code.first().ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self {
            code,
            stdout,
            stderr,
        })
    }
}

fn write_fields(mut to: impl Write, fields: [&[u8]; 3]) -> io::Result<()> {
    let mut message = Vec::new();
    for field in fields {
        message.extend(field.len().to_ne_bytes());
        message.extend(field);
    }
    to.write_all(&message)
}

fn read_fields(mut from: impl Read) -> io::Result<[Vec<u8>; 3]> {
    let mut fields: [Vec<u8>; 3] = Default::default();
    for field in &mut fields {
        let mut length = [0; size_of::<usize>()];
        from.read_exact(&mut length)?;
        let length = usize::from_ne_bytes(length);
        if length > MAX_FIELD_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        field.resize(length, 0);
        from.read_exact(field)?;
    }
    Ok(fields)
}
