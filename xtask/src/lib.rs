//! Packs the charms and runs the lab.

pub mod canal_yaml;
mod charm;
pub mod command;
pub mod components;
pub mod lab;
pub mod pack;
pub mod small_charm;
pub mod workspace;

pub use pack::Charm;
