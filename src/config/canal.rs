//! The options that only canal has.

use super::text::{self, quote};
use super::{Options, Problem};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flannel {
    /// A name or an IPv4 address. `None` leaves it to the binding.
    pub interface: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nagios {
    pub context: String,
    /// Empty leaves it to the context.
    pub service_groups: Vec<String>,
}

pub fn flannel(options: &Options<'_>) -> Result<Flannel, Problem> {
    Ok(Flannel {
        interface: options.read("iface", interface)?,
    })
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
        _ => Err(format!(
            "{} is not one interface; give a name such as eth1",
            quote(text)
        )),
    }
}

pub fn nagios(options: &Options<'_>) -> Result<Nagios, Problem> {
    let groups = |text: &str| {
        let names = text.split([',', '\n']).map(str::trim);
        names.filter(|it| !it.is_empty()).map(nagios_name).collect()
    };
    Ok(Nagios {
        context: options.read_or("nagios_context", "juju", nagios_name)?,
        service_groups: options.read("nagios_servicegroups", groups)?,
    })
}

/// It goes into Nagios's own files, and into their names.
pub fn nagios_name(text: &str) -> Result<String, String> {
    match text
        .chars()
        .all(|c| c.is_alphanumeric() || "-_.: ".contains(c))
    {
        true => Ok(text.into()),
        false => Err(format!(
            "{} is not a name for Nagios; use letters, digits and hyphens",
            quote(text)
        )),
    }
}
