//! The agent, `calico-node`: the DaemonSet's pod or a systemd service, and never both on a machine.

mod check;
pub mod daemon_set;
mod deploy;
mod description;
mod host;
mod image;
mod options;
mod permissions;
mod plugins;
mod run;
mod service;
mod spec;

pub use check::{ask_service, check, check_datastore, is_ready, pod_ready_but_for_bgp};
pub use deploy::{apply, deploy, has_label, objects};
pub use host::{check_host, check_runtime};
pub use image::{fetch_image, preparation, remove_fetch};
pub use options::Options;
pub use permissions::CNI_PLUGIN;
pub use plugins::{PLUGINS, has_cni_plugins, install_cni, plugin_differs, plugin_path};
pub use run::{
    has_pod_containers, mark_network_available, missed_turn, remove_label, remove_service, run,
};
pub use service::{STAMPS, stamp};
pub use spec::{needs_service, service_spec};
