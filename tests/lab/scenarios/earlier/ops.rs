//! The charm on the ops framework: every unit applies the whole manifest on the server.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::lab::{APPLICATION, IMAGE_REGISTRY};

use super::objects::{self, CONTROLLERS, object, probe, rule};
use super::{Site, datastore, host};

/// The application's name, then the manifest's.
pub const FIELD_MANAGER: &str = "calico-calico";
const AGENT: &str = "calico-node";
const SETTINGS: &str = "calico-config";
const SECRET: &str = "calico-etcd-secrets";

/// The volume's name, its path on the machine and its path in the agent's container.
const HOST_PATHS: [(&str, &str, &str); 8] = [
    ("cni-net-dir", "/etc/cni/net.d", "/host/etc/cni/net.d"),
    ("cni-log-dir", "/var/log/calico/cni", "/var/log/calico/cni"),
    ("lib-modules", "/lib/modules", "/lib/modules"),
    ("xtables-lock", "/run/xtables.lock", "/run/xtables.lock"),
    ("var-run-calico", "/var/run/calico", "/var/run/calico"),
    ("var-lib-calico", "/var/lib/calico", "/var/lib/calico"),
    ("policysync", "/var/run/nodeagent", "/var/run/nodeagent"),
    ("bpffs", "/sys/fs/bpf", "/sys/fs/bpf"),
];

pub(super) fn install(site: &Site) -> Result<()> {
    let (lab, release) = (site.lab, site.release());
    lab.load_calico(IMAGE_REGISTRY, release)?;
    let mut programs = lab.calico().calico_resource(release)?;
    programs.retain(|program| program.path == "calicoctl");
    for machine in lab.machines() {
        host::install_programs(machine, &programs)?;
        host::install_calicoctl_wrapper(site, machine)?;
    }
    datastore::configure(site)?;
    let manager = format!("--field-manager={FIELD_MANAGER}");
    objects::apply(lab, &["--server-side", &manager], &manifest(site)?)?;
    objects::wait_for(lab, &format!("daemonset/{AGENT}"))?;
    objects::wait_for(lab, &format!("deployment/{CONTROLLERS}"))
}

fn manifest(site: &Site) -> Result<Vec<Value>> {
    let mut token = rule("", "serviceaccounts/token", "create");
    token["resourceNames"] = json!(["calico-cni-plugin"]);
    let plugin = [rule("", "pods nodes namespaces", "get")];
    let mut manifest = [
        objects::controllers_account(),
        objects::account(AGENT, &[vec![token], objects::agent_rules()].concat()),
        objects::account("calico-cni-plugin", &plugin),
        vec![objects::disruption_budget(), settings(site), secret(site)?],
        vec![agent(site), controllers(site)],
    ]
    .concat();
    for object in &mut manifest {
        let labels = &mut object["metadata"]["labels"];
        labels["juju.io/application"] = APPLICATION.into();
        labels["juju.io/manifest"] = "calico".into();
        labels["juju.io/manifest-version"] = format!("calico-{}", site.release()).into();
    }
    Ok(manifest)
}

fn secret(site: &Site) -> Result<Value> {
    let mut body = json!({"type": "Opaque"});
    for (_, file, _) in host::CREDENTIALS {
        let encode = format!("base64 --wrap=0 /opt/calicoctl/{file}");
        body["data"][file] = site.lab.machine(0).exec(&encode)?.into();
    }
    Ok(object("v1", "Secret", SECRET, body))
}

fn settings(site: &Site) -> Value {
    let mut calico = json!({
        "type": "calico",
        "etcd_endpoints": "__ETCD_ENDPOINTS__",
        "ipam": {"type": "calico-ipam", "assign_ipv4": "true", "assign_ipv6": "false"},
        "policy": {"type": "k8s"},
        "kubernetes": {"kubeconfig": "__KUBECONFIG_FILEPATH__"},
    });
    let mut data = json!({
        "etcd_endpoints": site.endpoints(),
        "calico_backend": "bird",
        "typha_service_name": "none",
        "veth_mtu": "0",
    });
    for (variable, file, _) in host::CREDENTIALS {
        calico[variable.to_lowercase()] = format!("__{variable}__").into();
        data[file.replace('-', "_")] = format!("/calico-secrets/{file}").into();
    }
    let ports = json!({"type": "portmap", "snat": true, "capabilities": {"portMappings": true}});
    let network =
        json!({"name": "k8s-pod-network", "cniVersion": "0.3.1", "plugins": [calico, ports]});
    data["cni_network_config"] = network.to_string().into();
    object("v1", "ConfigMap", SETTINGS, json!({"data": data}))
}

fn agent(site: &Site) -> Value {
    let mut env = etcd_environment();
    env.extend([
        json!({"name": "CALICO_K8S_NODE_REF", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}),
        setting("CALICO_NETWORKING_BACKEND", "calico_backend"),
        setting("FELIX_IPINIPMTU", "veth_mtu"),
        setting("FELIX_VXLANMTU", "veth_mtu"),
        setting("FELIX_WIREGUARDMTU", "veth_mtu"),
        variable("CLUSTER_TYPE", "k8s,bgp"),
        variable("IP", "autodetect"),
        variable("IP6", "none"),
        variable("IP_AUTODETECTION_METHOD", "cidr=10.99.0.0/24"),
        variable("CALICO_IPV4POOL_IPIP", "Always"),
        variable("FELIX_DEFAULTENDPOINTTOHOSTACTION", "ACCEPT"),
        variable("FELIX_HEALTHENABLED", "true"),
        variable("FELIX_IGNORELOOSERPF", "false"),
        variable("FELIX_IPV6SUPPORT", "false"),
    ]);
    let mut mounts = HOST_PATHS.map(|(name, _, path)| mount(name, path)).to_vec();
    mounts.push(credentials_mount());
    let mut volumes = HOST_PATHS
        .map(|(name, path, _)| host_path(name, path))
        .to_vec();
    volumes.extend([
        host_path("cni-bin-dir", "/opt/cni/bin"),
        host_path("sys-fs", "/sys/fs/"),
        credentials_volume(0o400),
    ]);
    let privileged = json!({"privileged": true});
    let pod = json!({
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "priorityClassName": "system-node-critical",
        "terminationGracePeriodSeconds": 0,
        "tolerations": [
            {"effect": "NoSchedule", "operator": "Exists"},
            {"effect": "NoExecute", "operator": "Exists"},
        ],
        "initContainers": [{
            "name": "install-cni",
            "image": image(site, "cni"),
            "command": ["/opt/cni/bin/install"],
            "securityContext": privileged,
            "env": [
                setting("CNI_NETWORK_CONFIG", "cni_network_config"),
                setting("ETCD_ENDPOINTS", "etcd_endpoints"),
                setting("CNI_MTU", "veth_mtu"),
                variable("CNI_CONF_NAME", "10-calico.conflist"),
                variable("SLEEP", "false"),
            ],
            "volumeMounts": [
                mount("cni-bin-dir", "/host/opt/cni/bin"),
                mount("cni-net-dir", "/host/etc/cni/net.d"),
                credentials_mount(),
            ],
        }, {
            "name": "mount-bpffs",
            "image": image(site, "node"),
            "command": ["calico-node", "-init", "-best-effort"],
            "securityContext": privileged,
            "volumeMounts": [mount("sys-fs", "/sys/fs")],
        }],
        "containers": [{
            "name": AGENT,
            "image": image(site, "node"),
            "securityContext": privileged,
            "resources": {"requests": {"cpu": "250m"}},
            "env": env,
            "volumeMounts": mounts,
            "livenessProbe": probe(&["/bin/calico-node", "-felix-live", "-bird-live"]),
            "readinessProbe": probe(&["/bin/calico-node", "-felix-ready", "-bird-ready"]),
        }],
        "volumes": volumes,
    });
    let mut agent = workload("DaemonSet", AGENT, pod);
    agent["spec"]["updateStrategy"] =
        json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1}});
    agent
}

fn controllers(site: &Site) -> Value {
    let mut pod = json!({
        "containers": [{
            "name": CONTROLLERS,
            "image": image(site, "kube-controllers"),
            "env": etcd_environment(),
            "volumeMounts": [credentials_mount()],
        }],
        "volumes": [credentials_volume(0o440)],
    });
    objects::modernize(&mut pod, &["master", "control-plane"]);
    workload("Deployment", CONTROLLERS, pod)
}

fn workload(kind: &str, name: &str, pod: Value) -> Value {
    let mut workload = objects::workload(kind, name, name, pod);
    workload["metadata"]["labels"]["cdk-restart-on-ca-change"] = "true".into();
    workload["spec"]["template"]["metadata"]["annotations"] =
        json!({"juju.is/manifest-hash": "0".repeat(64)});
    workload
}

fn image(site: &Site, name: &str) -> String {
    format!("{IMAGE_REGISTRY}/calico/{name}:{}", site.release())
}

fn etcd_environment() -> Vec<Value> {
    let files = host::CREDENTIALS.map(|(name, file, _)| setting(name, &file.replace('-', "_")));
    [&[setting("ETCD_ENDPOINTS", "etcd_endpoints")], &files[..]].concat()
}

fn variable(name: &str, value: &str) -> Value {
    json!({"name": name, "value": value})
}

fn setting(name: &str, key: &str) -> Value {
    json!({"name": name, "valueFrom": {"configMapKeyRef": {"name": SETTINGS, "key": key}}})
}

fn mount(name: &str, path: &str) -> Value {
    json!({"name": name, "mountPath": path})
}

fn host_path(name: &str, path: &str) -> Value {
    let kind = match path.ends_with(".lock") {
        true => "FileOrCreate",
        false => "DirectoryOrCreate",
    };
    json!({"name": name, "hostPath": {"path": path, "type": kind}})
}

fn credentials_mount() -> Value {
    mount("etcd-certs", "/calico-secrets")
}

fn credentials_volume(mode: u32) -> Value {
    json!({"name": "etcd-certs", "secret": {"secretName": SECRET, "defaultMode": mode}})
}
