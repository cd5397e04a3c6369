//! Puts the features together: their options, the table of handlers, the checks and the status.

mod checks;
mod clock;
pub mod departure;
mod entry;
pub mod hook;
mod machine;
pub mod options;
mod removal;
pub mod table;
pub mod verdict;
pub mod watch;
