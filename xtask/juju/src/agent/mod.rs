//! The unit agent: it picks each unit's next hook, runs it, serves its hook tools and commits what it wrote.

pub mod context;
mod environment;
pub mod hook;
pub mod host;
mod outcome;
mod runner;
pub mod scheduler;
pub mod server;
