//! What the charm knows of Flannel. Everything here is a pure function of its inputs.

pub mod carry_over;
mod lease;
mod network;
mod routes;
pub mod service;
mod subnet_file;

pub use lease::{LEASES, Lease};
pub use network::{NETWORK_KEY, Network};
pub use routes::{ROUTE_TABLE, routes};
pub use subnet_file::{SUBNET_FILE, SubnetFile};

/// Where the `host-local` plugin keeps a file for each address that it has handed out.
pub const ALLOCATIONS: &str = "/var/lib/cni/networks/cdk-canal";
