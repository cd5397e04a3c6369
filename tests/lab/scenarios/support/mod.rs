//! What the scenarios share. It knows the charm only from outside, as an operator does.

pub mod agents;
pub mod bystander;
pub mod calico;
pub mod flannel;
pub mod juju;
pub mod manual;
pub mod silence;
pub mod traffic;
pub mod workloads;

use anyhow::Result;
use xtask::lab::{Config, Lab, Workload};

/// The machines of [`Config::default`].
pub const CONTROL_PLANE: usize = 0;
pub const WORKER: usize = 1;

/// Runs functions of a lab in turn. A failure names its step, and no hook may fail in any.
macro_rules! steps {
    ($lab:expr, [$($step:ident),+ $(,)?]) => {$(
        let started = std::time::Instant::now();
        anyhow::Context::context($step($lab), stringify!($step))?;
        $crate::support::juju::assert_no_hook_failed($lab);
        println!("{:>4} s  {}", started.elapsed().as_secs(), stringify!($step));
    )+};
}
pub(crate) use steps;

/// A lab with the charm deployed and at rest. The unit on machine 0 leads.
pub fn deployed(config: Config, options: &[(&str, &str)]) -> Result<Lab> {
    let lab = Lab::start(config)?;
    lab.deploy()?;
    lab.juju().set_leader(&lab.unit(0)?)?;
    configure(&lab, options)?;
    Ok(lab)
}

/// Sets options, and waits until they have had their effect.
pub fn configure(lab: &Lab, options: &[(&str, &str)]) -> Result<()> {
    lab.juju().set_config(lab.application(), options)?;
    converge(lab)
}

/// Runs hooks until the workloads are rolled out and the units and the application are active.
pub fn converge(lab: &Lab) -> Result<()> {
    // Together, since the workloads also look rolled out while new images are being fetched.
    lab.wait_until("the workloads are rolled out and all are active", || {
        Ok(lab.are_all(Workload::Active)? && workloads::are_rolled_out(lab)?)
    })
}
