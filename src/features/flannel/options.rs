//! Flannel's options. Its range is the pod network's `cidr`.

use crate::config::text::{self, quote};
use crate::config::{Problem, Reader};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// A name or an IPv4 address. `None` leaves it to the binding.
    pub interface: Option<String>,
}

impl Options {
    pub fn read(reader: &Reader<'_>) -> Result<Self, Problem> {
        let interface = reader.read("iface", interface)?;
        Ok(Self { interface })
    }
}

/// Case is kept, as the kernel tells `enP1s0` from `enp1s0`.
fn interface(text: &str) -> Result<Option<String>, String> {
    let is_name = |name: &str| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
        name.len() <= 15 && name.chars().all(is_plain)
    };
    match text::items(text)?.as_slice() {
        [] => Ok(None),
        [name] if is_name(name) => Ok(Some(name.clone())),
        _ => Err(quote(text) + " is not one interface; give a name such as eth1"),
    }
}
