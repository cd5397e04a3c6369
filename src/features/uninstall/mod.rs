//! Full removal, so that another CNI can follow.
//!
//! Its phase is in leader-data, since the datastore is among what goes. While there is one, only the
//! handlers here run. Once a part is done it is never looked at again: what is then found under
//! Calico's names is somebody else's.

mod cluster_wide;
mod kernel;
mod machine;
mod phase;

pub use cluster_wide::{everything_shared, remove_shared};
pub use machine::{clear_machine, everything_here};
pub use phase::{Phase, announce, condition, phase};
