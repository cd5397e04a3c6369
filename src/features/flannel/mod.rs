//! What canal does differently: Flannel leases each node a subnet and carries the pods' traffic over
//! VXLAN. Calico runs no BGP and hands out no addresses, and only enforces policy.

mod allocations;
mod carry_over;
mod cni;
mod daemon;
mod etcd;
mod lease;
mod network;
mod network_config;
mod options;
pub mod service;
mod subnet;
mod subnet_file;

pub use allocations::{ALLOCATIONS, allocated, free_leaked};
pub use cni::{check, check_pods, write_cni_file};
pub use daemon::{install, run, uninstall, unpack};
pub use etcd::{leases, network, v3_network};
pub use network::{configure_network, has_old_flanneld, move_network, other_range, validate};
pub use options::Options;
pub use subnet::{flanneld_at, subnet_file};
