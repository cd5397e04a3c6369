//! Faults that others have reported of Calico and Flannel, played on the worker. The numbers are those
//! of issues on GitHub.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::lab::{Charm, Config, Lab};

use super::deployed_for_real;
use crate::proof::VXLAN;
use crate::proof::drill::{Fault, recovers};
use crate::support::silence::finish_proofs;
use crate::support::{CONTROL_PLANE, WORKER, configure, flannel, juju};
use Outcome::{Mended, Named};

struct Report {
    source: &'static str,
    cause: &'static str,
    outcome: Outcome,
    cure: &'static str,
}

enum Outcome {
    /// This script succeeds again.
    Mended(&'static str),
    Named(&'static [&'static str]),
}

/// What the scripts may use.
const PRELUDE: &str = r#"
    pods=192.168.0.0/16 file=/etc/cni/net.d/10-calico.conflist proxy=/etc/systemd/system/containerd.service.d
    felix_iptables() {
        if iptables-nft -S FORWARD | grep -q cali-; then iptables-nft "$@"; else iptables-legacy "$@"; fi
    }
    ipam() {
        CNI_COMMAND=$1 CNI_CONTAINERID=leak$2 CNI_NETNS=/run/netns/leak CNI_IFNAME=eth0 \
            CNI_PATH=/opt/cni/bin /opt/cni/bin/calico-ipam </root/ipam.json >/dev/null 2>&1
    }
"#;

const OF_THE_MACHINE: [Report; 5] = [
    Report {
        source: "kubernetes/kubernetes 107687: Podman's CNI file comes first",
        cause: r#"echo '{"cniVersion": "0.4.0", "name": "podman", "plugins": [{"type": "ptp",
            "ipam": {"type": "host-local", "subnet": "10.88.0.0/16"}}]}' >/etc/cni/net.d/05-podman.conflist"#,
        outcome: Named(&["Another CNI plugin", "05-podman.conflist"]),
        cure: "rm /etc/cni/net.d/05-podman.conflist",
    },
    Report {
        source: "projectcalico/calico 6342: the distribution's REJECT comes before Calico's ACCEPT",
        cause: "felix_iptables -I FORWARD 2 -j REJECT",
        outcome: Named(&["a new pod on it does not", "firewall"]),
        cure: "felix_iptables -D FORWARD -j REJECT",
    },
    Report {
        source: "rancher/rke2 4924: the CNI plugin inherits containerd's proxy",
        cause:
            "systemd-run --collect --unit=proxy busybox httpd -f -p 127.0.0.1:31280; mkdir -p $proxy
            printf '[Service]\nEnvironment=HTTPS_PROXY=http://127.0.0.1:31280\n' >$proxy/proxy.conf
            systemctl daemon-reload; systemctl restart containerd",
        outcome: Named(&["get no network"]),
        cure: "rm -r $proxy; systemctl daemon-reload; systemctl restart containerd; systemctl stop proxy",
    },
    Report {
        source: "projectcalico/calico 3270: with no default route, a pod's ARP is not answered",
        cause:
            "for range in 10.98.0.0/24 10.152.183.0/24; do ip route add $range via 10.99.0.1; done
            ip route del default",
        outcome: Named(&["a new pod on it does not", "default route"]),
        cure: "ip route add default via 10.99.0.1",
    },
    Report {
        source: "tailscale/tailscale 14706: a VPN's rule takes the pod range",
        cause: "ip link add vpn0 up type veth peer name vpn1; ip link set vpn1 up
            ip route add $pods dev vpn0 table 52; ip rule add pref 5270 lookup 52",
        outcome: Named(&["reach no other node", "vpn0"]),
        cure: "ip rule del pref 5270; ip link del vpn0",
    },
];

const OF_CALICO: [Report; 6] = [
    Report {
        source: "projectcalico/calico 9138: the network drops pods' addresses under CrossSubnet",
        cause: r#"iptables -t raw -A PREROUTING -i eth0 -s $pods -d $pods -j DROP
            calicoctl patch ippool ipv4 -p '{"spec": {"vxlanMode": "CrossSubnet"}}'"#,
        outcome: Mended("calicoctl get ippool ipv4 -o yaml | grep 'vxlanMode: Always'"),
        cure: "iptables -t raw -F PREROUTING",
    },
    Report {
        source: "projectcalico/calico 2556: the plugin may not read namespaces",
        cause: r#"kubectl patch clusterrole calico-cni-plugin --type=merge \
            -p '{"rules": [{"apiGroups": [""], "resources": ["pods", "nodes"], "verbs": ["get"]}]}'"#,
        outcome: Mended(
            "kubectl --kubeconfig=/etc/cni/net.d/calico-kubeconfig auth can-i get namespaces",
        ),
        cure: "",
    },
    Report {
        source: "projectcalico/cni-plugin 568: only the plugin disagrees with etcd about TLS",
        cause: "sed -i s/https:/http:/g $file",
        outcome: Mended("grep https: $file"),
        cure: "",
    },
    Report {
        source: "projectcalico/calico 1093: the plugin knows the node by another name",
        cause: r#"echo '{"apiVersion": "projectcalico.org/v3", "kind": "Node", "metadata": {"name": "other.test"}}' |
            calicoctl create -f -; cp $file /root/as-it-was
            sed -i 's/"type": *"calico"/&, "nodename": "other.test"/' $file; grep other.test $file"#,
        outcome: Mended("cmp $file /root/as-it-was"),
        cure: "cp /root/as-it-was $file; calicoctl delete node other.test",
    },
    Report {
        source: "projectcalico/kube-controllers 72: the controller has stopped",
        cause: "kubectl -n kube-system scale deployment calico-kube-controllers --replicas=0",
        outcome: Mended(
            "kubectl -n kube-system get deployment calico-kube-controllers -o yaml | grep '^  replicas: 1'",
        ),
        cure: "",
    },
    Report {
        source: "projectcalico/calico 4861: leaked addresses bring a node to its limit of blocks",
        cause: "for each in $(seq 200); do ipam ADD $each || exit 0; done; false",
        outcome: Named(&["get no network"]),
        cure: "for each in $(seq 70); do ipam DEL $each; done",
    },
];

const WITHOUT_A_TUNNEL: [Report; 1] = [Report {
    source: "projectcalico/calico 1081: the mesh is off, and nothing replaces it",
    cause: r#"calicoctl patch bgpconfiguration default -p '{"spec": {"nodeToNodeMeshEnabled": false}}'"#,
    outcome: Mended("calicoctl get bgpconfiguration default -o yaml | grep 'MeshEnabled: true'"),
    cure: "",
}];

const OF_FLANNEL: [Report; 2] = [
    Report {
        source: "flannel-io/flannel 1155: the device gets another MAC than the published one",
        cause: "ip link set flannel.1 address 02:5e:89:db:49:c6",
        outcome: Mended("busybox ping -c 1 -W 1 $(cat /root/far-end)"),
        cure: "",
    },
    Report {
        source: "flannel-io/flannel 869: a restart of the network takes the device away",
        cause: "ip link del flannel.1",
        outcome: Mended("busybox ping -c 1 -W 1 $(cat /root/far-end)"),
        cure: "",
    },
];

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn faults_of_the_machine_are_named() -> Result<()> {
    play(
        &deployed_for_real(Config::default(), &[VXLAN])?,
        &OF_THE_MACHINE,
    )
}

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn faults_of_calico_are_mended_or_named() -> Result<()> {
    let lab = deployed_for_real(Config::default(), &[VXLAN])?;
    juju::attach_calicoctl(&lab)?;
    let limit =
        json!({"strict_affinity": true, "auto_allocate_blocks": true, "maxBlocksPerHost": 1});
    lab.etcd()
        .put("/calico/ipam/v2/config", &limit.to_string())?;
    let worker = lab.machine(WORKER);
    let list: Value =
        serde_json::from_str(&worker.read_file("/etc/cni/net.d/10-calico.conflist")?)?;
    let mut plugin = list["plugins"][0].clone();
    (plugin["name"], plugin["cniVersion"]) = (list["name"].clone(), list["cniVersion"].clone());
    worker.write_file("/root/ipam.json", plugin.to_string())?;
    let tunnelled = play(&lab, &OF_CALICO);
    configure(&lab, &[("vxlan", "Never")])?;
    tunnelled.and(play(&lab, &WITHOUT_A_TUNNEL))
}

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn faults_of_flannel_are_mended() -> Result<()> {
    let lab = deployed_for_real(Config::for_charm(Charm::Canal), &[])?;
    let far_end = flannel::subnet(lab.machine(CONTROL_PLANE))?.network();
    lab.machine(WORKER)
        .write_file("/root/far-end", far_end.to_string())?;
    play(&lab, &OF_FLANNEL)
}

/// A fault that is missed is cured too, so that the rest are still played.
fn play(lab: &Lab, reports: &[Report]) -> Result<()> {
    let run = |script: &str| lab.machine(WORKER).exec(&format!("{PRELUDE}{script}"));
    let mut missed = Vec::new();
    for report in reports {
        println!("{}", report.source);
        recovers(lab)?;
        // A throwaway pod that frees its address later would undo the fault of a full block.
        finish_proofs(lab)?;
        run(report.cause)?;
        let fault = Fault::now(lab);
        let caught = match report.outcome {
            Mended(script) => fault.leads_to("it is mended", || run(script).map(|_| Some(()))),
            Named(words) => fault.is_named(words).map(drop),
        };
        missed.extend(
            caught
                .err()
                .map(|error| format!("{}: {error}", report.source)),
        );
        run(report.cure)?;
    }
    ensure!(missed.is_empty(), "{}", missed.join("\n\n"));
    recovers(lab)
}
