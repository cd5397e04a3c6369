//! flanneld's lease and subnet file.

use serde_json::json;

use crate::cluster::{Cluster, FOLDER, credential_files};
use crate::model::flannel::{CONFIG, DEVICE, LEASES, SUBNET_FILE};

pub fn flanneld_keeps_its_subnet_and_ends_cleanly_without_its_lease(cluster: &dyn Cluster) {
    let [ca, certificate, key] = credential_files().map(|(path, _)| path);
    let unit = format!(
        "[Service]\nType=notify\nRestart=on-failure\nExecStart={FOLDER}/flanneld -iface=eth0 \
         -etcd-endpoints={} -etcd-cafile={ca} -etcd-certfile={certificate} -etcd-keyfile={key}\n",
        cluster.etcd_endpoint()
    );
    cluster.write_file("/etc/systemd/system/flannel.service", &unit);
    let network = json!({"Network": "10.1.0.0/16", "Backend": {"Type": "vxlan"}});
    cluster.put(CONFIG, &network.to_string());
    let systemctl = |verb| cluster.run(&["systemctl", verb, "flannel.service"], &[]);
    let restart = || {
        systemctl("restart").unwrap();
        let [lease] = cluster.entries(LEASES).try_into().unwrap();
        lease
    };

    let first = restart();
    let lease = cluster.json(&first.key);
    assert_eq!(
        lease["PublicIP"],
        cluster.address().split('/').next().unwrap()
    );
    let device = cluster.read_file(&format!("{DEVICE}/address")).unwrap();
    assert_eq!(lease["BackendData"]["VtepMAC"], device.trim());
    let gateway = first.key[LEASES.len()..].replace(".0-24", ".1/24");
    let file = cluster.read_file(SUBNET_FILE).unwrap();
    for line in [
        "FLANNEL_NETWORK=10.1.0.0/16\n",
        &format!("FLANNEL_SUBNET={gateway}\n"),
    ] {
        assert!(file.contains(line), "{file}");
    }

    let second = restart();
    assert_eq!(
        (&second.key, cluster.json(&second.key)),
        (&first.key, lease)
    );

    assert!(cluster.swap(&second.key, second.revision, None));
    cluster.wait_until("flanneld has ended, with no restart", &|| {
        let state = cluster.run(
            &[
                "systemctl",
                "show",
                "--property",
                "ActiveState",
                "flannel.service",
            ],
            &[],
        );
        state.unwrap().trim() == "ActiveState=inactive"
    });
    assert_eq!(restart().key, first.key, "the subnet file reminds it");
}
