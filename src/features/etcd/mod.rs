//! Access to etcd for all that needs it: its credentials on the machine and in the cluster, and
//! `calicoctl`. And whether etcd is still the one that the unit knew.

mod calicoctl;
mod credentials;
mod history;

pub use calicoctl::{calicoctl_env, has_own_wrapper, install_calicoctl};
pub use credentials::{check_certificates, deploy_settings, install_credentials};
pub use history::{check_history, save_checkpoint, save_restore};
