//! Each series of Calico that the charm runs as a DaemonSet.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::Value;
use xtask::lab::{APPLICATION, Config, Lab};

use crate::support::configure;
use crate::support::juju::{self, LEADER};
use crate::support::silence::assert_silent;
use crate::support::workloads::{self, AGENT, CONTROLLER};

const SERIES: [&str; 6] = ["v3.27", "v3.28", "v3.29", "v3.30", "v3.31", "v3.32"];
const REGISTRY: &str = "mirror.example:5000/cdk";

#[test]
fn the_newest_release_of_each_series_rolls_out_and_settles() -> Result<()> {
    let lab = Lab::start(Config::with_workers(0))?;
    lab.deploy()?;
    let options = [("image-registry", REGISTRY), ("release", "v3.27.0")];
    lab.juju().set_config(APPLICATION, &options)?;
    let mut offered = offered(&lab)?;
    let as_a_service = |minor| offered.remove(&format!("v3.{minor}"));
    assert_eq!((6..27).filter_map(as_a_service).count(), 21);
    assert_eq!(Vec::from_iter(offered.keys()), SERIES);

    while let Some((_, release)) = offered.pop_first() {
        println!("{release}");
        lab.load_calico(REGISTRY, &release)?;
        configure(&lab, &[("release", &release)])?;

        for (workload, image) in [(AGENT, "node"), (CONTROLLER, "kube-controllers")] {
            let pod = &workloads::get(&lab, workload)?["spec"]["template"]["spec"];
            let image = format!("{REGISTRY}/calico/{image}:{release}");
            assert_eq!(pod["containers"][0]["image"], image);
        }
        assert_silent(&lab, || juju::update_status(&lab))?;
        let version = lab.juju().workload_version(APPLICATION)?;
        assert!(version.ends_with(&release[1..]), "{version}");
    }
    juju::assert_no_hook_failed(&lab);
    Ok(())
}

/// The newest release that `list-versions` gives for each series.
fn offered(lab: &Lab) -> Result<BTreeMap<String, String>> {
    // An action needs the charm installed.
    lab.juju().settle()?;
    let results = juju::run(lab, LEADER, "list-versions", Value::Null)?;
    let versions = results["calico-versions"].as_str().context("not text")?;
    let mut newest = BTreeMap::new();
    for release in versions.lines() {
        let (series, _) = release.rsplit_once('.').context("not a release")?;
        newest.entry(series.into()).or_insert(release.into());
    }
    Ok(newest)
}
