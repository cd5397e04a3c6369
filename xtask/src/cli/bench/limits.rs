//! Each input that has a limit, at a usual size and at ten times that.

use std::net::Ipv4Addr;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;
use xtask::command::Run;
use xtask::lab::{CALICO_RELEASE, Content, Lab, Workload};

use super::meter::Subject;
use super::{LEADER, crowd, report, report_after, settle};

const FACTORS: [u32; 2] = [1, 10];

pub fn run(lab: &Lab, rounds: u16) -> Result<()> {
    let hook = |name| [Subject::hook(format!("leader, {name}"), lab, LEADER, name)];
    for mebibytes in FACTORS.map(|factor| 48 * factor) {
        let attach = || attach_calicoctl(lab, mebibytes);
        let title = format!("A new resource whose program has {mebibytes} MiB");
        report_after(attach, &title, &hook("config-changed"), rounds)?;
        let size = lab
            .machine(LEADER)
            .exec("stat -c %s /opt/calicoctl/calicoctl")?;
        ensure!(
            size.trim().parse::<u32>()? >> 20 == mebibytes,
            "{}",
            lab.diagnosis()
        );
    }
    let attach = || attach_calicoctl(lab, 900);
    report_after(
        attach,
        "A resource of 900 MiB, refused",
        &hook("config-changed"),
        rounds,
    )?;
    ensure!(
        lab.juju()
            .status(&lab.unit(LEADER)?)?
            .message
            .contains("512 MiB")
    );
    lab.attach(&lab.calico_resource(CALICO_RELEASE)?)?;

    for peers in FACTORS.map(|factor| 100 * factor) {
        let peer =
            |at| json!({"address": Ipv4Addr::from_bits(0xac20_0001 + at), "as-number": 65000});
        let option = json!(Vec::from_iter((0..peers).map(peer))).to_string();
        lab.juju()
            .set_config(lab.application(), &[("global-bgp-peers", &option)])?;
        settle(lab)?;
        report(
            &format!("{peers} BGP peers"),
            &hook("update-status"),
            rounds,
        )?;
    }
    lab.juju()
        .reset_config(lab.application(), &["global-bgp-peers"])?;
    settle(lab)?;

    for blocks in FACTORS.map(|factor| 13 * factor) {
        put_full_blocks(lab, blocks)?;
        let title = format!("{blocks} full address blocks of /24");
        report(&title, &hook("update-status"), rounds)?;
        ensure!(lab.are_all(Workload::Active)?, "{}", lab.diagnosis());
    }
    Ok(())
}

/// In the second half of the pod range.
fn put_full_blocks(lab: &Lab, count: u32) -> Result<()> {
    let present = lab.etcd().revisions(crowd::BLOCKS)?.into_keys();
    let present = present.filter(|key| key.ends_with("-24")).count() as u32;
    let blocks = (present..count).map(|index| crowd::block(index, "node", 24, 256));
    crowd::put(lab, &String::from_iter(blocks))
}

/// The lab's calicoctl, padded. It differs each time, so that it is installed anew.
fn attach_calicoctl(lab: &Lab, mebibytes: u32) -> Result<()> {
    let entries = lab.calico().calico_resource(CALICO_RELEASE)?.into_iter();
    for entry in entries {
        if let (true, Content::File(bytes)) = (entry.path.ends_with("calicoctl"), entry.content) {
            std::fs::write(lab.path("calicoctl"), bytes)?;
        }
    }
    let pack = r#"truncate -s "$0"M calicoctl; date +%N >>calicoctl
        tar -c calicoctl | gzip --fast >padded.tar.gz"#;
    let mut shell = Command::new("sh");
    shell.current_dir(lab.path(""));
    shell.args(["-ec", pack, &mebibytes.to_string()]).read()?;
    let names = ["calico", "calico-arm64"];
    lab.attach(
        &names
            .map(|name| (name.into(), lab.path("padded.tar.gz")))
            .into(),
    )
}
