//! A lab of one machine: real etcd and Kubernetes, reached through the charm's own clients, and
//! Calico's programs from `CALICO_BIN_DIR` or else the lab's stand-ins.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, ensure};
use calico_charm::datastore::{Access, Etcd, GrpcEtcd};
use calico_charm::deadline::Deadline;
use calico_charm::kubernetes::{ApiServer, KubeClient, ObjectId};
use calico_charm::secret::Secret;
use serde_json::Value;
use xtask::command::Run;
use xtask::lab::{
    CALICO_RELEASE, Config, Content, ETCD_APPLICATION, FLANNEL_RELEASE, Lab, Machine, MachineSpec,
};

use crate::cluster::{AGENT_IMAGE, Cluster, FOLDER, credential_files};

/// For all of a client's calls together.
const TIME: Duration = Duration::from_secs(600);

pub struct InLab {
    etcd: GrpcEtcd,
    api: KubeClient,
    lab: Lab,
}

/// Moves the calling thread into the machine's network, from where the lab's servers can be reached.
fn enter_network(machine: &Machine) -> Result<()> {
    const CLONE_NEWNET: i32 = 0x4000_0000;
    unsafe extern "C" {
        safe fn setns(descriptor: i32, kind: i32) -> i32;
    }
    let namespace = File::open(juju_standin::Machine::root(machine).with_file_name("ns/net"))?;
    let has_entered = setns(namespace.as_raw_fd(), CLONE_NEWNET) == 0;
    ensure!(has_entered, "setns: {}", std::io::Error::last_os_error());
    Ok(())
}

impl InLab {
    /// No charm is deployed. The calling thread stays in the lab's network.
    pub fn start() -> Result<Self> {
        let lab = Lab::start(Config {
            machines: vec![MachineSpec::worker()],
            ..Config::default()
        })?;
        let (machine, programs) = (lab.machine(0), lab.calico());
        lab.load_host_image(AGENT_IMAGE, &programs.node_image(CALICO_RELEASE)?)?;
        let resources = [
            programs.calico_resource(CALICO_RELEASE)?,
            programs.upgrade_resource()?,
            programs.flannel_resource(FLANNEL_RELEASE)?,
        ];
        for entry in resources.into_iter().flatten() {
            if let Content::File(bytes) = entry.content {
                machine.write_file(&format!("{FOLDER}/{}", entry.path), bytes)?;
            }
        }
        machine.exec(&format!("chmod +x {FOLDER}/*; mkdir -p /lib/modules /var/lib/calico /var/log/calico /var/run/calico"))?;

        let issued = lab.renew_etcd_certificate(ETCD_APPLICATION)?;
        let texts = [&issued.ca, &issued.certificate, &issued.key];
        for ((path, _), text) in credential_files().into_iter().zip(texts) {
            machine.write_file(&path, text)?;
        }
        let endpoint = lab.etcd_connection_string(ETCD_APPLICATION)?;
        let access = Access::new(&endpoint, texts[0], texts[1], texts[2]).unwrap();
        let kubeconfig = Secret::new(machine.read_file("/root/.kube/config")?);

        enter_network(machine)?;
        Ok(Self {
            etcd: GrpcEtcd::connect(&access, 0, Deadline::start().allow(TIME))?,
            api: KubeClient::new(
                "the API server",
                &kubeconfig,
                &"calico/0".parse().unwrap(),
                Deadline::start().allow(TIME),
            )?,
            lab,
        })
    }
}

impl Cluster for InLab {
    fn etcd(&self) -> &dyn Etcd {
        &self.etcd
    }

    fn api(&self) -> &dyn ApiServer {
        &self.api
    }

    fn etcd_endpoint(&self) -> String {
        self.lab.etcd_connection_string(ETCD_APPLICATION).unwrap()
    }

    fn node(&self) -> String {
        self.lab.machine(0).node_name().into()
    }

    fn address(&self) -> String {
        format!("{}/24", self.lab.machine(0).address())
    }

    fn put(&self, key: &str, value: &str) {
        self.lab.etcd().put(key, value).unwrap();
    }

    fn put_v2(&self, key: &str, value: &str) {
        self.lab.etcd().v2(&["set", key, value]).unwrap();
    }

    fn edit(&self, id: &ObjectId, change: &dyn Fn(&mut Value)) {
        let mut object = self.api.get(id).unwrap().unwrap();
        change(&mut object);
        // A controller may write the status meanwhile.
        object["metadata"]["resourceVersion"].take();
        let mut kubectl = self.lab.kubernetes().kubectl_command().unwrap();
        kubectl.args(["replace", "--validate=false", "--filename=-"]);
        kubectl.feed(object.to_string().as_bytes()).unwrap();
    }

    fn run(&self, words: &[&str], env: &[(String, String)]) -> Result<String, String> {
        let mut command = self.lab.machine(0).command("env");
        command.args(env.iter().map(|(name, value)| format!("{name}={value}")));
        let printed = command.args(words).stdin(Stdio::null()).read();
        printed.map_err(|error| format!("{error:#}"))
    }

    fn write_file(&self, path: &str, text: &str) {
        self.lab.machine(0).write_file(path, text).unwrap();
    }

    fn read_file(&self, path: &str) -> Option<String> {
        self.lab.machine(0).read_file(path).ok()
    }

    fn wait_until(&self, what: &str, holds: &dyn Fn() -> bool) {
        let probe = || Ok(holds().then_some(()));
        self.lab.watch_for(what, probe).unwrap();
    }
}
