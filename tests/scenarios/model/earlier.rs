//! Stand-ins for what the earlier charms leave behind.

use calico_charm::flavor::Flavor;
use calico_charm::juju::Bag;
use serde_json::{Value, json};

use super::archives::{AMD64, archive, plugins, program};
use super::migration::{V2_READY, V2_VERSION};
use super::services::CTR;
use super::{Model, State, Unit, flannel};
use crate::promises::CONTROLLER;

pub const OLD_AGENT_UNIT: &str = "/lib/systemd/system/calico-node.service";
pub const OLD_FLANNEL_UNIT: &str = "/lib/systemd/system/flannel.service";
pub const OLD_CONTROLLER: [&str; 4] = [
    "Deployment/calico-policy-controller",
    "ClusterRoleBinding/calico-policy-controller",
    "ClusterRole/calico-policy-controller",
    "ServiceAccount/calico-policy-controller",
];
pub const COMPLETION_NEEDED: &str = "calico-v3-completion-needed";
pub const UPGRADE_RECORD: &str = "/charm/calico/upgrade";
const REGISTRY: &str = "rocks.canonical.com:443/cdk/calico";
const CERTIFICATE: &str = "/opt/calicoctl/etcd-cert";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Earlier {
    /// Calico v2.6.12. Canal's Flannel keeps its leases in the v2 keyspace.
    Calico2,
    /// Calico 2, migrated to v3.10.1 and left locked, with no policy controller.
    Stuck,
    /// The last reactive charms: calico at v3.21.4, and today's canal at v3.10.1.
    Reactive,
    /// calico alone, at v3.27.4 in a DaemonSet.
    Ops,
    /// The ops charm of 2023, at v3.25.1.
    FirstOps,
}

impl Model {
    /// Makes a cluster on which no hook has run one that has just been refreshed from an earlier
    /// charm. Its last machine has a pod.
    pub fn left_by(self, earlier: Earlier) -> Self {
        let mut state = self.edit();
        if state.flavor() == Flavor::Canal {
            state.install_old_flannel(earlier <= Earlier::Stuck);
        }
        match earlier {
            Earlier::Calico2 => state.install_calico_2(),
            Earlier::Stuck => state.install_stuck_upgrade(),
            Earlier::Reactive => state.install_reactive(),
            Earlier::Ops => state.install_ops("v3.27.4"),
            Earlier::FirstOps => state.install_ops("v3.25.1"),
        }
        while state.step_cluster() {}
        let last = *state.machines.keys().last().unwrap();
        match (earlier, state.flavor()) {
            (Earlier::Reactive | Earlier::Ops | Earlier::FirstOps, _) => {
                state.network_a_pod(last).unwrap();
            }
            (_, Flavor::Calico) => {}
            (_, Flavor::Canal) => {
                let address = state.lease_of(last).unwrap().hosts().nth(1).unwrap();
                let path = format!("/var/lib/cni/networks/cdk-canal/{address}");
                state.machine(last).put(path, b"5ca1ab1e", 0o644);
                state.machine(last).pod_routes.insert(address);
            }
        }
        state.juju.refresh_from_another_charm();
        drop(state);
        self
    }
}

impl State {
    fn each_machine(&self) -> Vec<Unit> {
        self.machines.keys().copied().collect()
    }

    fn pod_range(&self) -> String {
        self.juju.config["cidr"].as_str().unwrap().into()
    }

    fn start_old_service(&mut self, unit: Unit, path: &str, text: &str) {
        self.machine(unit).put(path, text.as_bytes(), 0o644);
        let name = path.rsplit('/').next().unwrap();
        self.systemctl(unit, &["enable", "--now", name]).unwrap();
    }

    fn install_old_flannel(&mut self, uses_v2: bool) {
        let etcd = self.etcds[0].bag();
        let config = json!({"Network": self.pod_range(), "Backend": {"Type": "vxlan"}});
        self.etcds[0].set_flannel_value(uses_v2, flannel::CONFIG, Some(config));
        let release = match uses_v2 {
            true => flannel::OLD_RELEASE,
            false => flannel::RELEASE,
        };
        let service = format!(
            "[Service]\nExecStart=/usr/local/bin/flanneld -iface=eth0 -etcd-endpoints={} \
             -etcd-certfile=/etc/ssl/flannel/client-cert.pem --ip-masq\nRestart=on-failure\n",
            etcd["connection_string"]
        );
        for unit in self.each_machine() {
            let machine = self.machine(unit);
            machine.put("/usr/local/bin/flanneld", &program(AMD64, release), 0o755);
            for name in ["cert", "key", "ca"] {
                let contents = etcd[&format!("client_{name}")].as_bytes();
                machine.put(
                    format!("/etc/ssl/flannel/client-{name}.pem"),
                    contents,
                    0o600,
                );
            }
            self.start_old_service(unit, OLD_FLANNEL_UNIT, &service);
            self.run_flanneld(unit);
            let plugin = json!({
                "type": "calico",
                "etcd_endpoints": etcd["connection_string"],
                "etcd_cert_file": CERTIFICATE,
                "ipam": {"type": "host-local", "subnet": self.lease_of(unit)},
            });
            let file = json!({"name": "cdk-canal", "cniVersion": "0.3.0", "plugins": [plugin]});
            self.machine(unit)
                .put(flannel::CNI_FILE, file.to_string().as_bytes(), 0o644);
        }
    }

    pub fn write_calico_2_data(&mut self) {
        let range = self.pod_range();
        let pool = format!("/calico/v1/ipam/v4/pool/{}", range.replace('/', "-"));
        let mut keys = vec![
            (V2_READY.into(), "true".into()),
            (V2_VERSION.into(), "v2.6.12".into()),
            (pool, json!({"cidr": range, "masquerade": true}).to_string()),
        ];
        for machine in self.machines.values() {
            let key = format!("/calico/bgp/v1/host/{}/ip_addr_v4", machine.hostname);
            keys.push((key, machine.addresses[0].addr().to_string()));
        }
        let host = &self.machines.values().last().unwrap().hostname;
        let endpoint = format!("/calico/v1/host/{host}/workload/k8s/default.web/endpoint/eth0");
        keys.push((endpoint, "{}".into()));
        if self.flavor() == Flavor::Calico {
            let block = json!({
                "cidr": "192.168.0.0/26",
                "affinity": format!("host:{host}"),
                "allocations": [0, null],
                "attributes": [{"handle_id": "default.web"}],
            });
            let (root, tail) = ("/calico/ipam/v2", "ipv4/block/192.168.0.0-26");
            let handle = json!({"block": {"192.168.0.0/26": 1}});
            keys.extend([
                (format!("{root}/assignment/{tail}"), block.to_string()),
                (format!("{root}/host/{host}/{tail}"), String::new()),
                (format!("{root}/handle/default.web"), handle.to_string()),
            ]);
        }
        self.etcds[0].v2.extend(keys);
        self.juju.attach("calico", &plugins());
    }

    fn install_calico_2(&mut self) {
        self.write_calico_2_data();
        for path in OLD_CONTROLLER {
            self.api.merge(path, &json!({}));
        }
        for machine in self.machines.values_mut() {
            let service = b"ExecStart=/usr/bin/docker run quay.io/calico/node:v2.6.12\n";
            machine.put(OLD_AGENT_UNIT, service, 0o644);
        }
        let tool = archive("calico-upgrade", &program(AMD64, ""));
        self.juju.attach("calico-upgrade", &tool);
    }

    /// Juju 4 has no leader settings, so there the record is this charm's own.
    fn install_stuck_upgrade(&mut self) {
        self.write_calico_2_data();
        self.etcds[0].start(None).unwrap();
        self.install_old_agents("v3.10.1");
        if self.juju.major < 4 {
            let setting = Bag::from([(COMPLETION_NEEDED.into(), "True".into())]);
            self.juju.leader_set(&setting);
        } else {
            let record = json!({"version": 1, "since": self.now});
            self.etcds[0].put(UPGRADE_RECORD, record.to_string());
        }
    }

    fn write_pool_and_nodes(&mut self) {
        let is_canal = self.flavor() == Flavor::Canal;
        let pool = json!({"spec": {"cidr": self.pod_range(), "natOutgoing": true}});
        let name = if is_canal { "default" } else { "ipv4" };
        self.etcds[0].save("IPPool", name, &pool);
        for machine in self.machines.values().filter(|_| !is_canal) {
            let node = json!({"spec": {"bgp": {"ipv4Address": machine.addresses[0]}}});
            self.etcds[0].save("Node", &machine.hostname, &node);
        }
    }

    fn install_reactive(&mut self) {
        let release = match self.flavor() {
            Flavor::Calico => "v3.21.4",
            Flavor::Canal => "v3.10.1",
        };
        self.write_pool_and_nodes();
        self.install_old_agents(release);
        self.install_workload(CONTROLLER, "kube-controllers", release, &[]);
    }

    /// Starts the earlier charms' agents. A stop of their service leaves its container running.
    fn install_old_agents(&mut self, release: &str) {
        let (etcd, image) = (self.etcds[0].bag(), format!("{REGISTRY}/node:{release}"));
        let backend = match self.flavor() {
            Flavor::Calico => "bird",
            Flavor::Canal => "none",
        };
        let service = format!(
            "[Service]\nExecStart={CTR} run --env=ETCD_ENDPOINTS={} \
             --env=ETCD_CERT_FILE={CERTIFICATE} --env=NO_DEFAULT_POOLS=true \
             --env=CALICO_NETWORKING_BACKEND={backend} {image} calico-node\n",
            etcd["connection_string"]
        );
        for unit in self.each_machine() {
            let machine = self.machine(unit);
            machine.put(CERTIFICATE, etcd["client_cert"].as_bytes(), 0o600);
            for plugin in ["/opt/cni/bin/calico", "/opt/cni/bin/calico-ipam"] {
                machine.put(plugin, b"plugin", 0o755);
            }
            machine.services.images.insert(image.clone());
            self.start_old_service(unit, OLD_AGENT_UNIT, &service);
        }
    }

    fn install_ops(&mut self, release: &str) {
        assert_eq!(self.flavor(), Flavor::Calico, "canal has no such charm");
        self.write_pool_and_nodes();
        let certificate = self.etcds[0].bag()["client_cert"].clone();
        for machine in self.machines.values_mut() {
            machine.put(CERTIFICATE, certificate.as_bytes(), 0o600);
        }
        let node = json!({"fieldRef": {"fieldPath": "spec.nodeName"}});
        let env = [
            json!({"name": "CALICO_K8S_NODE_REF", "valueFrom": node}),
            json!({"name": "IP", "value": "autodetect"}),
            json!({"name": "IP_AUTODETECTION_METHOD", "value": "cidr=10.0.0.0/24"}),
        ];
        self.install_workload("DaemonSet/calico-node", "node", release, &env);
        self.install_workload(CONTROLLER, "kube-controllers", release, &[]);
    }

    /// Applies a workload under the charm's field manager, so that the charm's apply replaces its fields.
    fn install_workload(&mut self, path: &str, image: &str, release: &str, env: &[Value]) {
        let (name, endpoints) = (path.split('/').nth(1), self.etcds[0].endpoints.join(","));
        let etcd = [
            json!({"name": "ETCD_ENDPOINTS", "value": endpoints}),
            json!({"name": "ETCD_CERT_FILE", "value": CERTIFICATE}),
        ];
        let (image, env) = (
            format!("{REGISTRY}/{image}:{release}"),
            [&etcd, env].concat(),
        );
        let labels = json!({"k8s-app": name});
        let pod = json!({"containers": [{"name": name, "image": image, "env": env}]});
        let template = json!({"metadata": {"labels": labels}, "spec": pod});
        let workload = json!({"spec": {"selector": {"matchLabels": labels}, "template": template}});
        self.api.apply(path, &workload).unwrap();
    }
}
