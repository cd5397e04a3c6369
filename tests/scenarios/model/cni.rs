//! Stand-ins for Calico's CNI installer, and for what the runtime and the plugins do for a new pod.

use std::net::IpAddr;

use calico_charm::flavor::Flavor;
use serde_json::{Value, json};

use super::calico::range_of;
use super::datastore::Store;
use super::etcd::NO_SPACE;
use super::machine::CONTAINERD_SOCKET;
use super::workloads::{Pod, items, text};
use super::{State, Unit};

pub const ACCOUNT: &str = "calico-cni-plugin";
pub const CNI_FILE: &str = "/etc/cni/net.d/10-calico.conflist";
pub const KUBECONFIG: &str = "/etc/cni/net.d/calico-kubeconfig";
pub const THROWAWAY: &str = "Pod.calico-probe";
/// The principal installs these, and Calico's installer does again.
pub const STANDARD_PLUGINS: [&str; 3] = ["bandwidth", "host-local", "portmap"];
const TLS: &str = "/etc/cni/net.d/calico-tls";

/// For a pod that is given no template of its own, as the earlier charms' are not.
const DEFAULT_TEMPLATE: &str = r#"{"plugins": [{"type": "calico", "ipam": {"type": "calico-ipam"},
    "etcd_endpoints": "__ETCD_ENDPOINTS__", "etcd_cert_file": "__ETCD_CERT_FILE__"}]}"#;

impl State {
    /// The work of the init container of an agent's pod.
    pub fn install_cni(&mut self, pod: &Pod) {
        let containers = items(&pod.template["spec"]["initContainers"]);
        let mut variables = containers.flat_map(|container| items(&container["env"]));
        let template = variables.find(|at| at["name"] == "CNI_NETWORK_CONFIG");
        let template = template
            .and_then(|at| at["value"].as_str())
            .unwrap_or(DEFAULT_TEMPLATE);
        let mut conflist = template
            .replace("__ETCD_ENDPOINTS__", pod.var("ETCD_ENDPOINTS"))
            .replace(
                "__KUBERNETES_NODE_NAME__",
                &self.machines[&pod.machine].node_name,
            )
            .replace("__KUBECONFIG_FILEPATH__", KUBECONFIG);
        self.machine(pod.machine).remove(TLS);
        let mut files = Vec::new();
        for (name, placeholder) in [("ca", "CA_CERT"), ("cert", "CERT"), ("key", "KEY")] {
            if pod.var("ETCD_ENDPOINTS").is_empty() {
                break;
            }
            let path = format!("{TLS}/etcd-{name}");
            conflist = conflist.replace(&format!("__ETCD_{placeholder}_FILE__"), &path);
            let secret = self
                .api
                .secret("calico-etcd-secrets", &format!("etcd-{name}"));
            files.push((
                path,
                secret
                    .filter(|_| name != "cert")
                    .unwrap_or(pod.certificate.clone()),
            ));
        }
        let kubeconfig = format!(
            "users:\n- user:\n    token: {}\n",
            self.api.token_of(ACCOUNT)
        );
        files.extend([(CNI_FILE.into(), conflist), (KUBECONFIG.into(), kubeconfig)]);
        let machine = self.machine(pod.machine);
        for (path, contents) in files {
            machine.put(path, contents.as_bytes(), 0o600);
        }
        for plugin in ["calico", "calico-ipam"].iter().chain(&STANDARD_PLUGINS) {
            machine.put(format!("/opt/cni/bin/{plugin}"), b"plugin", 0o755);
        }
    }

    fn cni_file(&self, unit: Unit) -> Result<Value, String> {
        let path = match self.flavor() {
            Flavor::Calico => CNI_FILE,
            Flavor::Canal => super::flannel::CNI_FILE,
        };
        let file = serde_json::from_str(&self.machines[&unit].text(path).unwrap_or_default());
        file.map_err(|_| "cni plugin not initialized".into())
    }

    /// The datastore that the machine's CNI file names, and its node's name there.
    pub fn plugins_datastore(&self, unit: Unit) -> Result<(Store, String), String> {
        let calico = &self.cni_file(unit)?["plugins"][0];
        let certificate = self.machines[&unit].text(text(&calico["etcd_cert_file"]));
        let store = match calico["datastore_type"] == "kubernetes" {
            true => self
                .kubernetes_store()
                .ok_or("the server could not find the requested resource")?,
            false => {
                let etcd = self.dial(
                    text(&calico["etcd_endpoints"]),
                    &certificate.unwrap_or_default(),
                );
                Store::Etcd(etcd.map_err(|fault| fault.to_string())?)
            }
        };
        Ok((
            store,
            calico["nodename"]
                .as_str()
                .map_or_else(|| self.calico_name(unit), Into::into),
        ))
    }

    /// The address that a new pod would get, or the plugin's error. Nothing is allocated.
    pub fn try_cni(&self, unit: Unit) -> Result<IpAddr, String> {
        let (machine, file) = (&self.machines[&unit], self.cni_file(unit)?);
        let calico = &file["plugins"][0];
        for plugin in items(&file["plugins"]).chain([&calico["ipam"]]) {
            let program = machine.file(format!("/opt/cni/bin/{}", text(&plugin["type"])));
            program
                .filter(|at| at.mode & 0o100 != 0)
                .ok_or(format!("failed to find plugin {}", plugin["type"]))?;
        }
        let read = |path: &Value| machine.text(text(path)).unwrap_or_default();
        let etcd = self.calico(self.plugins_datastore(unit)?.0);
        if etcd.datastore_ready() != Some(true) {
            return Err("Calico is currently not ready to process requests".into());
        }
        if let path @ Value::String(_) = &calico["kubernetes"]["kubeconfig"] {
            self.api
                .authenticate(&read(path))
                .map_err(|fault| fault.to_string())?;
        }
        if etcd.is_full {
            return Err(NO_SPACE.into());
        }
        let mut pools = etcd.resources("IPPool").into_values();
        let pool = pools
            .find(|at| at["spec"]["disabled"] != true && at["spec"]["nodeSelector"] != "!all()");
        let range =
            range_of(&calico["ipam"]["subnet"]).or_else(|| range_of(&pool?["spec"]["cidr"]));
        Ok(range.ok_or("no configured Calico pools")?.broadcast())
    }

    /// The kubelets' work on the pods in the charm's own namespace.
    pub(super) fn run_throwaway_pods(&mut self) {
        for pod in self.api.of_kind(THROWAWAY) {
            let is_able = |machine: &super::machine::Machine| {
                machine.up && machine.file(CONTAINERD_SOCKET).is_some()
            };
            let mut machines = self.machines.iter();
            let found =
                machines.find(|(_, at)| pod["spec"]["nodeName"] == at.node_name && is_able(at));
            let Some((&unit, _)) = found.filter(|_| pod["status"]["podIP"].is_null()) else {
                continue;
            };
            let name = text(&pod["metadata"]["name"]);
            let path = format!("{THROWAWAY}/{name}");
            if self.pods.full_nodes.contains(&unit) {
                let status = json!({"phase": "Failed", "reason": "OutOfpods", "message": "Node didn't have enough resource: pods"});
                self.api.merge(&path, &json!({"status": status}));
                continue;
            }
            match self.try_cni(unit) {
                Ok(address) => self
                    .api
                    .merge(&path, &json!({"status": {"podIP": address}})),
                Err(cause) => {
                    let event = json!({
                        "type": "Warning", "reason": "FailedCreatePodSandBox",
                        "message": format!("failed to setup network for sandbox \"5ca1ab1e\": {cause}"),
                        "involvedObject": {"uid": pod["metadata"]["uid"]},
                    });
                    self.api
                        .merge(&format!("Event.calico-probe/{name}"), &event);
                }
            }
        }
    }
}
