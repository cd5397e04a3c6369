//! The stand-in against Juju's contract, with tiny shell charms on machines that are plain directories.

mod actions;
mod faults;
mod fixture;
mod hooks;
mod refresh;
mod relations;
mod tools;
