//! Stand-ins for Calico's programs and flanneld, in one executable that acts as the name it is called by.
//!
//! They read and write either datastore in Calico's formats and fail with Calico's messages. They enforce no
//! policy, speak no BGP and build no tunnels but Flannel's.

mod calicoctl;
mod cni;
mod controllers;
mod datastore;
mod etcd;
mod flannel;
mod health;
mod ipam;
mod kubernetes;
mod node;
mod process;
mod resources;
mod upgrade;

use std::env;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};

fn main() -> ExitCode {
    let mut args = env::args_os().map(|arg| arg.to_string_lossy().into_owned());
    let path = args.next().unwrap_or_default();
    let name = Path::new(&path).file_name().unwrap_or_default();
    run(&name.to_string_lossy(), &args.collect::<Vec<_>>()).unwrap_or_else(|error| {
        eprintln!("{error:#}");
        ExitCode::FAILURE
    })
}

/// Programs that report failure on stdout choose their own exit code.
fn run(name: &str, args: &[String]) -> Result<ExitCode> {
    match name {
        "calico" => return Ok(cni::serve(args, cni::plugin::run)),
        "calico-ipam" => return Ok(cni::serve(args, cni::ipam_plugin::run)),
        "calico-node" => return node::run(args),
        "calico-upgrade" => return Ok(upgrade::run(args)),
        "check-status" => return Ok(controllers::check_status(args)),
        "calicoctl" => calicoctl::run(args)?,
        "flanneld" => flannel::run(args)?,
        "install" => cni::install::run()?,
        "kube-controllers" => controllers::run()?,
        "start_runit" => node::supervise()?,
        _ => bail!("there is no stand-in for a program called {name}"),
    }
    Ok(ExitCode::SUCCESS)
}
