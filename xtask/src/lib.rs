//! Packs the charms and runs the lab.

mod charm;
pub mod command;
pub mod components;
pub mod lab;
pub mod pack;
pub mod small_charm;
pub mod workspace;

pub use pack::Charm;
