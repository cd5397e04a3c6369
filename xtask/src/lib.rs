//! Packs the charms and runs the lab.

mod charm;
pub mod command;
pub mod components;
pub mod lab;
pub mod pack;
pub mod workspace;

pub use pack::Charm;

/// The calico charm's [`Charm::archive`].
pub fn packed_charm() -> anyhow::Result<&'static std::path::Path> {
    Charm::Calico.archive()
}
