//! What the charms of Calico 3 applied with calicoctl.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Generation, Site};
use crate::support::calico::create;

pub fn configure(site: &Site) -> Result<()> {
    if site.is_canal() {
        let spec = json!({"cidr": site.cidr(), "ipipMode": "Never", "natOutgoing": true});
        return create(site.lab, "IPPool", "default", spec);
    }
    write_pool(site)?;
    let bgp = json!({
        "asNumber": site.option("global-as-number"),
        "nodeToNodeMeshEnabled": site.option("node-to-node-mesh"),
    });
    create(site.lab, "BGPConfiguration", "default", bgp)?;
    write_peers(site)
}

fn write_pool(site: &Site) -> Result<()> {
    let cidr = site.text("cidr");
    let mut spec = json!({"cidr": cidr, "ipipMode": site.option("ipip")});
    if site.option("nat-outgoing") == true {
        spec["natOutgoing"] = true.into();
    }
    if site.generation == Generation::Migrated {
        return create(site.lab, "IPPool", &cidr.replace(['.', '/'], "-"), spec);
    }
    spec["vxlanMode"] = site.text("vxlan").into();
    spec["blockSize"] = 26.into();
    spec["nodeSelector"] = "all()".into();
    spec["allowedUses"] = json!(["Workload", "Tunnel"]);
    create(site.lab, "IPPool", "ipv4", spec)
}

/// Each unit made its own copy of a global peer. The stand-in reads the option as JSON only.
fn write_peers(site: &Site) -> Result<()> {
    let peers: Vec<Value> = serde_json::from_str(site.text("global-bgp-peers"))?;
    for (number, machine) in site.lab.machines().enumerate() {
        let unit = site.lab.unit(number)?.replace('/', "-");
        for peer in &peers {
            let address = peer["address"].as_str().unwrap_or_default();
            let as_number = &peer["as-number"];
            let spec =
                json!({"node": machine.hostname(), "peerIP": address, "asNumber": as_number});
            let name = format!("{unit}-{address}-{as_number}");
            create(site.lab, "BGPPeer", &name, spec)?;
        }
    }
    Ok(())
}
