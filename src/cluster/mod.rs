//! Facts about the cluster that several features share, each a function of the `World`.

mod agents;
mod calico;
mod machines;
mod members;
pub mod migration;
mod node;
mod objects;
mod operation;
mod ownership;
pub mod pods;
mod read_ahead;
pub mod records;
mod stages;
mod workloads;

pub use agents::*;
pub use calico::*;
pub use machines::*;
pub use members::*;
pub use node::*;
pub use objects::*;
pub use operation::*;
pub use ownership::{adopt, delete, is_marked};
pub use read_ahead::read_ahead;
pub use records::{reports, rollout};
pub use stages::*;
pub use workloads::*;
