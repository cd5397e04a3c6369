//! Puts the features together: their options, the table of handlers, the checks and the status.

mod checks;
mod clock;
pub mod departure;
mod entry;
pub mod hook;
pub mod metrics;
pub mod options;
pub mod prove;
mod read_ahead;
mod removal;
mod repairs;
mod state_machine;
pub mod table;
pub mod verdict;
pub mod watch;
