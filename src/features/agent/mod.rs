//! The agent, `calico-node`: the DaemonSet's pod or a systemd service, and never both on a machine.

mod check;
pub mod daemon_set;
mod deploy;
mod description;
mod image;
mod options;
mod plugins;
mod run;
mod service;
mod spec;

pub use check::{ask_service, check, check_host, is_ready, probe_service};
pub use deploy::{apply, deploy, has_label, objects};
pub use image::{fetch_image, preparation, remove_fetch};
pub use options::Options;
pub use plugins::{has_cni_plugins, install_cni, lost_cni_file, plugin_differs};
pub use run::{mark_network_available, missed_turn, remove_label, remove_service, run};
pub use service::{STAMPS, stamp};
pub use spec::{needs_service, service_spec};
