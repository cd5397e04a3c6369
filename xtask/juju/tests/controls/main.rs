//! What only the stand-in can be made to do, and details that `juju-contract` leaves out. The charms
//! are a few lines of shell, on machines that are plain directories.

mod actions;
mod faults;
mod fixture;
mod hooks;
mod refresh;
mod relations;
mod tools;
