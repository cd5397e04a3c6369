//! The Kubernetes datastore, Typha, moves and restores, with no stand-in for any of Calico.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::lab::{AuditMark, CALICO_RELEASE, IMAGE_REGISTRY, Lab, Workload};

use super::{CALICO, NO_USAGE_REPORTS, deployed_for_real, node_image_name, require};
use crate::datastores::backups::{
    a_restore_after_the_crds_are_deleted, a_restore_after_the_keys_are_deleted,
};
use crate::datastores::moves::{move_to_etcd, move_to_kubernetes, remove_etcd};
use crate::datastores::*;
use crate::support::traffic::{
    self, CLIENT, SERVER, a_network_policy_stops_all_but_those_it_names,
};
use crate::support::{CONTROL_PLANE, WORKER, configure, converge, juju, steps, workloads};

const VXLAN: (&str, &str) = ("vxlan", "Always");
const ROUTERS_AS: u32 = 64600;
const PEERS: (&str, &str) = (
    "unit-bgp-peers",
    "{0: [{address: 10.99.0.1, as-number: 64600}], 1: [{address: 10.99.0.1, as-number: 64600}]}",
);
const STRANGER: &str = "stranger";
const OUTCAST: &str = "outcast";

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn a_new_cluster_runs_on_kubernetes_and_turns_to_typha() -> Result<()> {
    let real = require(&CALICO)?;
    let lab = Lab::start(config())?;
    lab.load_image(&node_image_name(), &real.node_image()?)?;
    let start = lab.kubernetes().audit_mark()?;
    lab.deploy_without_etcd()?;
    lab.juju().set_leader(&lab.unit(CONTROL_PLANE)?)?;
    let own = [
        KUBERNETES,
        VXLAN,
        NO_USAGE_REPORTS,
        ("unit-as-numbers", "{1: 64513}"),
        PEERS,
    ];
    lab.start_bgp(ROUTERS_AS, &[64512, 64513])?;
    configure(&lab, &own)?;
    juju::attach_calicoctl(&lab)?;
    steps!(
        &lab,
        [
            pods_talk_with_no_etcd_key_anywhere,
            a_network_policy_stops_all_but_those_it_names,
            calicoctl_reads_all_that_the_charm_wrote,
            settled_hooks_write_nothing,
            calicoctls_lock_blocks_until_upgrade_complete,
            typha_waits_for_its_image_and_the_agents_for_typha,
            a_network_policy_stops_all_but_those_it_names,
            typha_refuses_a_client_with_no_certificate,
            settled_hooks_write_nothing,
        ]
    );
    // The API server refuses to create objects of a CRD that is being deleted.
    assert_nothing_was_refused(&start)?;
    steps!(
        &lab,
        [
            a_restore_after_the_crds_are_deleted,
            typha_goes_after_the_agents_have_left_it
        ]
    );
    Ok(())
}

#[test]
#[ignore = "needs CALICO_BIN_DIR"]
fn a_cluster_moves_to_kubernetes_and_back_and_is_restored() -> Result<()> {
    let lab = deployed_for_real(config(), &[VXLAN])?;
    lab.start_bgp(ROUTERS_AS, &[64512, 64512])?;
    configure(&lab, &[PEERS])?;
    let start = lab.kubernetes().audit_mark()?;
    juju::attach_calicoctl(&lab)?;
    steps!(
        &lab,
        [
            start_pods_under_policies,
            time_outages,
            move_to_kubernetes,
            print_outages,
            policies_have_held,
            remove_etcd,
            relate_etcd,
            move_to_etcd,
            print_outages,
            policies_have_held,
            a_restore_after_the_keys_are_deleted,
            policies_are_back,
        ]
    );
    assert_nothing_was_refused(&start)
}

fn assert_nothing_was_refused(start: &AuditMark) -> Result<()> {
    let mut requests = start.events()?;
    requests
        .retain(|it| it.user.username.contains(":kube-system:calico-") && it.response.code == 403);
    ensure!(requests.is_empty(), "refused: {requests:#?}");
    Ok(())
}

/// Applying what it has listed puts that through Calico's validation, and must leave the charm nothing to mend.
fn calicoctl_reads_all_that_the_charm_wrote(lab: &Lab) -> Result<()> {
    let worker = lab.machine(WORKER);
    for (kind, pointer, expected) in [
        ("ippool", "/vxlanMode", json!("Always")),
        ("felixconfiguration", "/usageReportingEnabled", json!(false)),
        ("bgpconfiguration", "/asNumber", json!(64512)),
        ("bgppeer", "/node", json!(worker.node_name())),
        ("node", "/bgp/asNumber", json!(64513)),
        (
            "node",
            "/bgp/ipv4Address",
            json!(format!("{}/24", worker.address())),
        ),
    ] {
        let list = format!("calicoctl get {kind} -o json");
        let text = worker.exec(&list)?;
        let apply = format!("{list} | calicoctl apply -f -");
        let list: Value = serde_json::from_str(&text)?;
        let mut specs = list["items"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|item| &item["spec"]);
        ensure!(
            specs.any(|spec| spec.pointer(pointer) == Some(&expected)),
            "{text}"
        );
        // A kubelet's write to its Node between the two is a conflict.
        lab.watch_for("calicoctl takes it back", || worker.exec(&apply).map(Some))?;
    }
    let mark = lab.kubernetes().audit_mark()?;
    juju::repeat_hooks(lab)?;
    let writes = workloads::writes(&mark)?;
    ensure!(
        writes
            .iter()
            .all(|write| write.object.resource == "configmaps"),
        "{writes:#?}"
    );
    converge(lab)
}

fn typha_waits_for_its_image_and_the_agents_for_typha(lab: &Lab) -> Result<()> {
    let agents = || {
        workloads::kubectl(
            lab,
            &[
                "get",
                "pods",
                "--selector=k8s-app=calico-node",
                "--output=name",
            ],
        )
    };
    let before = agents()?;
    lab.juju()
        .set_config(lab.application(), &[("typha", "on")])?;
    lab.wait_until("the image is missed", || {
        Ok(juju::leader_message(lab)?.contains("cannot be had"))
    })?;
    lab.watch_for("no pod fails", || {
        Ok((!workloads::exists(lab, "pod/calico-typha-pull")?).then_some(()))
    })?;
    ensure!(!workloads::exists(lab, "deployment/calico-typha")? && agents()? == before);

    let image = format!("{IMAGE_REGISTRY}/mirrored/typha:{CALICO_RELEASE}");
    lab.load_image(&image, &require(&[])?.typha_image()?)?;
    lab.juju()
        .set_config(lab.application(), &[("calico-typha-image", &image)])?;
    lab.wait_until("an agent is replaced", || Ok(agents()? != before))?;
    converge(lab)?;
    let log = workloads::kubectl(lab, &["logs", "deployment/calico-typha"])?;
    ensure!(log.contains("Received Hello message from client"), "{log}");
    for machine in lab.machines() {
        let connections = machine.exec("ss -Htnp state established dport = :5473")?;
        ensure!(
            connections.contains("calico-node"),
            "{}: {connections}",
            machine.hostname()
        );
    }
    Ok(())
}

fn typha_refuses_a_client_with_no_certificate(lab: &Lab) -> Result<()> {
    let typha = lab.kubernetes().get(&[
        "--namespace=kube-system",
        "pods",
        "--selector=k8s-app=calico-typha",
    ])?;
    let address = typha["items"][0]["status"]["podIP"]
        .as_str()
        .unwrap_or_default();
    let worker = lab.machine(WORKER);
    let secret = workloads::get(lab, "secret/calico-typha-client")?;
    for file in ["tls.crt", "tls.key"] {
        worker.exec(&format!(
            "echo {} | base64 -d >/root/{file}",
            secret["data"][file]
        ))?;
    }
    let connect = |options: &str| {
        worker.exec(&format!(
            "sleep 2 | openssl s_client -brief -connect {address}:5473 {options} 2>&1 || true"
        ))
    };
    let (without, with) = (
        connect("")?,
        connect("-cert /root/tls.crt -key /root/tls.key")?,
    );
    ensure!(without.contains("alert"), "{without}");
    ensure!(
        with.contains("CONNECTION ESTABLISHED") && !with.contains("alert"),
        "{with}"
    );
    Ok(())
}

fn typha_goes_after_the_agents_have_left_it(lab: &Lab) -> Result<()> {
    configure(lab, &[("typha", "off")])?;
    lab.wait_until("Typha has gone", || {
        Ok(!workloads::exists(lab, "secret/calico-typha-ca")?)
    })?;
    lab.wait_until_all(Workload::Active)?;
    traffic::wait_until_open(lab, true)
}

/// One of each kind that an operator writes. Calico's policy keeps the outcast from the server, and
/// Kubernetes' the stranger.
const RESOURCES: &str = "
- {kind: Tier, metadata: {name: security}, spec: {order: 100}}
- {kind: GlobalNetworkSet, metadata: {name: far, labels: {zone: far}}, spec: {nets: [198.51.100.0/24]}}
- {kind: NetworkSet, metadata: {name: near, namespace: default, annotations: {note: kept}}, spec: {nets: [203.0.113.0/24]}}
- kind: NetworkPolicy
  metadata: {name: no-outcasts, namespace: default}
  spec: {order: 10, selector: has(server), types: [Ingress], ingress: [{action: Deny, source: {selector: has(outcast)}}]}
- kind: GlobalNetworkPolicy
  metadata: {name: security.not-far}
  spec: {tier: security, selector: has(server), types: [Ingress], ingress: [{action: Deny, source: {selector: zone == 'far'}}, {action: Pass}]}
- {kind: BGPFilter, metadata: {name: quiet}, spec: {exportV4: [{action: Reject, matchOperator: In, cidr: 198.51.100.0/24}]}}
- {kind: BGPPeer, metadata: {name: nobody}, spec: {peerIP: 192.0.2.1, asNumber: 64601, nodeSelector: has(never), filters: [quiet]}}
- {kind: IPReservation, metadata: {name: spare}, spec: {reservedCIDRs: [192.168.255.0/24]}}
- {kind: HostEndpoint, metadata: {name: unused}, spec: {node: NODE, interfaceName: none0}}
";

fn start_pods_under_policies(lab: &Lab) -> Result<()> {
    let [_, server] = traffic::start_pods(lab)?;
    let (worker, kubernetes) = (lab.machine(WORKER), lab.kubernetes());
    for name in [STRANGER, OUTCAST] {
        lab.start_pod(name, CONTROL_PLANE)?.wait_for_address()?;
    }
    for (pod, label) in [
        (SERVER, "server"),
        (CLIENT, "friend"),
        (OUTCAST, "friend"),
        (OUTCAST, "outcast"),
    ] {
        kubernetes.kubectl(&["label", "pod", pod, &format!("{label}=yes")])?;
    }
    // The probes are first seen to get through.
    let probe = format!(
        "while sleep 0.5; do timeout 1 wget -qO- http://{server}/ >>/tmp/through || :; done"
    );
    for name in [STRANGER, OUTCAST] {
        lab.watch_for("it runs", || {
            lab.pod(name)
                .exec(&format!("({probe}) </dev/null >/dev/null 2>&1 &"))
                .map(Some)
        })?;
        lab.watch_for("it gets through", || {
            lab.pod(name).exec("test -s /tmp/through").map(Some)
        })?;
    }

    let mut resources: Vec<Value> =
        serde_yaml::from_str(&RESOURCES.replace("NODE", worker.hostname()))?;
    resources
        .iter_mut()
        .for_each(|each| each["apiVersion"] = "projectcalico.org/v3".into());
    worker.write_file("/root/resources.json", json!(resources).to_string())?;
    worker.exec("calicoctl apply -f /root/resources.json")?;
    kubernetes.apply(&json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": "friends-only"},
        "spec": {
            "podSelector": {"matchLabels": {"server": "yes"}},
            "ingress": [{"from": [{"podSelector": {"matchLabels": {"friend": "yes"}}}]}],
        },
    }))?;
    policies_are_back(lab)
}

fn policies_are_back(lab: &Lab) -> Result<()> {
    for name in [STRANGER, OUTCAST] {
        let is_stopped = ": >/tmp/through; sleep 4; test ! -s /tmp/through";
        lab.watch_for(&format!("the {name} is stopped"), || {
            lab.pod(name).exec(is_stopped).map(Some)
        })?;
    }
    traffic::wait_until_open(lab, true)
}

fn policies_have_held(lab: &Lab) -> Result<()> {
    let sessions = lab.ask_bgp("show protocols")?;
    ensure!(sessions.matches("Established").count() == 2, "{sessions}");
    for name in [STRANGER, OUTCAST] {
        assert_eq!(
            lab.pod(name)
                .exec("pidof sh >/dev/null; cat /tmp/through")?,
            "",
            "the {name} got through"
        );
    }
    traffic::wait_until_open(lab, true)
}

/// Notes twice a second whether a pod could start: the plugin takes a call, and Felix is ready.
const WATCH: &str = r#"
import() { tr -d '\n ' </etc/cni/net.d/10-calico.conflist | sed 's/.*"plugins":\[{/{"name":"k8s-pod-network","cniVersion":"0.3.1",/; s/,{"capabilities".*//'; }
export CNI_COMMAND=DEL CNI_CONTAINERID=none CNI_IFNAME=eth0 CNI_PATH=/opt/cni/bin CNI_ARGS='K8S_POD_NAMESPACE=default;K8S_POD_NAME=none'
while sleep 0.5; do
    if import | /opt/cni/bin/calico && curl -fsm 1 http://127.0.0.1:9099/readiness; then date +%s.%N >>/root/could-start; fi
done"#;

fn time_outages(lab: &Lab) -> Result<()> {
    for machine in lab.machines() {
        machine.write_file("/root/watch", WATCH)?;
        machine.exec("systemd-run --quiet --property=StandardOutput=null --property=StandardError=null sh /root/watch")?;
        lab.watch_for("a pod could start", || {
            Ok(machine.has_file("/root/could-start")?.then_some(()))
        })?;
    }
    Ok(())
}

fn print_outages(lab: &Lab) -> Result<()> {
    for machine in lab.machines() {
        let text = machine.exec("cat /root/could-start; : >/root/could-start")?;
        let times: Vec<f64> = text.lines().map(str::parse).collect::<Result<_, _>>()?;
        let gaps = times
            .windows(2)
            .map(|pair| pair[1] - pair[0])
            .filter(|gap| *gap > 3.0);
        let gaps = Vec::from_iter(gaps.map(|gap| format!("{gap:.0} s")));
        ensure!(!gaps.is_empty(), "no outage was seen");
        println!(
            "{} could start no pod for {}",
            machine.hostname(),
            gaps.join(", and ")
        );
    }
    Ok(())
}
