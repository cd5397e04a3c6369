//! Juju's own client lays each overlay over a bundle that names Canonical's calico, as Charmed Kubernetes' does.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;
use xtask::lab::{Charm, Config, ETCD_APPLICATION, Lab, Role};
use xtask::workspace;

use crate::support::manual::{Block, provide, provide_programs};
use crate::support::{WORKER, converge, traffic};

#[test]
#[ignore = "needs JUJU_BIN_DIR"]
fn each_deploys_its_charm_in_the_place_of_canonicals() -> Result<()> {
    Charm::ALL.into_iter().try_for_each(deploy)
}

fn deploy(charm: Charm) -> Result<()> {
    let lab = &Lab::start(Config::for_charm(charm))?;
    ensure!(lab.juju().stand_in().is_err(), "JUJU_BIN_DIR is not set");
    let mut applications = json!({"calico": {"charm": "calico", "channel": "1.32/stable", "options": {"vxlan": "Always"}}});
    for name in Role::ALL
        .map(Role::application)
        .into_iter()
        .chain([ETCD_APPLICATION])
    {
        applications[name] = json!({"charm": lab.path(&format!("{name}.charm")), "num_units": 1});
    }
    let relations = json!([
        ["calico:etcd", "etcd:db"],
        ["calico:cni", "kubernetes-control-plane:cni"],
        ["calico:cni", "kubernetes-worker:cni"]
    ]);
    let bundle = json!({"default-base": "ubuntu@22.04", "applications": applications, "relations": relations});
    fs::write(lab.path("base.yaml"), bundle.to_string())?;

    let overlay = format!("overlays/{}.yaml", charm.name());
    provide(lab, "base.yaml", &lab.path("base.yaml"))?;
    provide(lab, &overlay, &workspace::root().join(&overlay))?;
    provide_programs(lab, charm.default_release())?;
    let examples = [
        ("charmed-kubernetes", "./base.yaml"),
        ("overlays/calico.yaml", &overlay),
    ];
    Block("docs/automation.md", "An overlay").run_replacing(lab, &examples)?;

    lab.wait_until("the worker has its unit", || lab.unit(WORKER).map(|_| true))?;
    converge(lab)?;
    assert_eq!(lab.juju().applications().len(), 4);
    traffic::start_pods(lab)?;
    traffic::wait_until_open(lab, true)
}
