//! Reads the text of options into validated types.
//!
//! The options that many features share are here. Each feature reads its own with a `Reader`.

mod datastore;
pub mod grace;
mod images;
pub mod label;
mod network;
mod proposal;
mod reader;
pub mod selector;
pub mod text;
pub mod yaml;

pub use datastore::datastore;
pub use images::{ImageOptions, ImageSources, Registry, image, release};
pub use label::NodeLabel;
pub use network::PodNetwork;
pub use proposal::{names, proposal};
pub use reader::{Problem, Reader};

/// Room for five thousand units with two routers each.
const MAX_OPTION_BYTES: usize = 512 << 10;
/// The most pools, ranges or peers in one list.
pub const MAX_ITEMS: usize = 1000;
