//! The lab's control plane, which runs on the router.

use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::audit::{self, AuditMark};
use super::etcd;
use super::network::{API_ADDRESS, SERVICE_CIDR};
use super::poll::poll;
use super::sandbox::{Daemon, Sandbox};
use crate::command::Run;
use crate::components::Components;

const CONTROL_PLANE_USER: &str = "control-plane";
/// The user of [`Kubernetes::kubectl`], which the audit log thus tells from the machines' `admin`.
const LAB_USER: &str = "lab";
const ADMIN_USER: &str = "admin";

pub struct Kubernetes {
    sandbox: Arc<Sandbox>,
    api_server: Daemon,
    controllers: Vec<Daemon>,
    /// Ends every bearer token of this lab.
    secret: String,
}

impl Kubernetes {
    /// Starts the API server, and does not wait for it.
    pub(super) fn launch(sandbox: &Arc<Sandbox>) -> Result<Self> {
        let mut random = sandbox.command("openssl");
        let secret = random.args(["rand", "-hex", "16"]).read()?;
        let secret = secret.trim().to_owned();
        let tokens = [ADMIN_USER, CONTROL_PLANE_USER, LAB_USER]
            .map(|user| format!("{user}::{secret},{user},{user},system:masters\n"));
        sandbox.write("tokens.csv", tokens.concat())?;
        sandbox.write("audit.json", audit::policy(CONTROL_PLANE_USER).to_string())?;

        let args = [
            &format!("--etcd-servers={}", etcd::LOCAL_URL),
            "--etcd-cafile=ca.crt",
            "--etcd-certfile=client.crt",
            "--etcd-keyfile=client.key",
            &format!("--advertise-address={API_ADDRESS}"),
            // The port of the `kubernetes` Service.
            "--secure-port=443",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--client-ca-file=ca.crt",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=Node,RBAC",
            "--service-account-key-file=server.crt",
            "--service-account-signing-key-file=server.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            &format!("--service-cluster-ip-range={SERVICE_CIDR}"),
            "--allow-privileged",
            "--kubelet-client-certificate=client.crt",
            "--kubelet-client-key=client.key",
            "--kubelet-preferred-address-types=InternalIP",
            "--audit-policy-file=audit.json",
            "--audit-log-path=audit.log",
            "--audit-log-maxsize=10000",
        ];
        let kubernetes = Self {
            api_server: spawn(sandbox, "kube-apiserver", &args)?,
            controllers: Vec::new(),
            sandbox: Arc::clone(sandbox),
            secret,
        };
        for user in [CONTROL_PLANE_USER, LAB_USER] {
            let kubeconfig = kubernetes.token_kubeconfig(user)?;
            sandbox.write(&format!("{user}.kubeconfig"), kubeconfig)?;
        }
        Ok(kubernetes)
    }

    /// Waits for the API server, then starts its controllers.
    pub(super) fn start_controllers(&mut self, node_grace: Duration) -> Result<()> {
        let ready = || self.kubectl(&["get", "--raw=/readyz"]).map(Some);
        poll("the API server is ready", ready).with_context(|| self.api_server.log_tail())?;

        let kubeconfig = format!("--kubeconfig={CONTROL_PLANE_USER}.kubeconfig");
        let common = [&kubeconfig, "--leader-elect=false", "--secure-port=0"];
        let scheduler = spawn(&self.sandbox, "kube-scheduler", &common)?;
        let own = [
            "--root-ca-file=ca.crt",
            "--service-account-private-key-file=server.key",
            // The default is a folder of the host, which it would create.
            "--flex-volume-plugin-dir=/run/flex",
            &format!("--node-monitor-grace-period={}s", node_grace.as_secs()),
        ];
        let args = [&common[..], &own].concat();
        let manager = spawn(&self.sandbox, "kube-controller-manager", &args)?;
        let account = || self.get(&["serviceaccount", "default"]).map(Some);
        poll("pods can be created", account).with_context(|| manager.log_tail())?;
        self.controllers = vec![scheduler, manager];
        Ok(())
    }

    /// Stops the scheduler and the controller manager for good, so that objects stay as they are put.
    pub fn freeze_controllers(&self) -> Result<()> {
        let freeze = |controller| self.sandbox.signal(controller, "STOP");
        self.controllers.iter().try_for_each(freeze)
    }

    /// `kubectl`, with its kubeconfig given.
    pub fn kubectl_command(&self) -> Result<Command> {
        let program = Components::get()?.kubernetes.program("kubectl")?;
        let mut kubectl = self.sandbox.command(program);
        kubectl.arg(format!("--kubeconfig={LAB_USER}.kubeconfig"));
        // Waits call it every second, and Go's collector and idle threads are a third of its cost.
        kubectl.envs([("GOGC", "off"), ("GOMEMLIMIT", "1GiB"), ("GOMAXPROCS", "1")]);
        Ok(kubectl)
    }

    /// Runs `kubectl` and returns what it printed.
    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        let mut kubectl = self.kubectl_command()?;
        kubectl.arg("--request-timeout=20s").args(args).read()
    }

    /// `kubectl get`, as JSON.
    pub fn get(&self, args: &[&str]) -> Result<Value> {
        let json = self.kubectl(&[&["get", "--output=json"], args].concat())?;
        Ok(serde_json::from_str(&json)?)
    }

    /// Applies an object on the server, as an operator's own field manager.
    pub fn apply(&self, object: &Value) -> Result<()> {
        self.kubectl_command()?
            .args(["apply", "--server-side", "--validate=false", "--filename=-"])
            .arg("--request-timeout=20s")
            .feed(object.to_string().as_bytes())?;
        Ok(())
    }

    /// Marks the present end of the audit log.
    pub fn audit_mark(&self) -> Result<AuditMark> {
        AuditMark::at_end_of(self.sandbox.path("audit.log"))
    }

    /// Stops the API server's process, so that clients connect and then hang.
    pub fn freeze(&self) -> Result<()> {
        self.sandbox.signal(&self.api_server, "STOP")
    }

    pub fn thaw(&self) -> Result<()> {
        self.sandbox.signal(&self.api_server, "CONT")
    }

    /// The `/root/.kube/config` of Charmed Kubernetes: an administrator's token, on workers too.
    pub(super) fn admin_kubeconfig(&self) -> Result<String> {
        self.token_kubeconfig(ADMIN_USER)
    }

    pub(super) fn node_kubeconfig(&self, node: &str) -> Result<String> {
        let user = format!("system:node:{node}");
        let credentials = super::pki::issue_node(&self.sandbox, node)?;
        let login = json!({
            "client-certificate-data": BASE64_STANDARD.encode(credentials.certificate),
            "client-key-data": BASE64_STANDARD.encode(credentials.key),
        });
        self.kubeconfig(&user, &login)
    }

    fn token_kubeconfig(&self, user: &str) -> Result<String> {
        self.kubeconfig(user, &json!({"token": format!("{user}::{}", self.secret)}))
    }

    fn kubeconfig(&self, user: &str, login: &Value) -> Result<String> {
        let ca = BASE64_STANDARD.encode(fs::read(self.sandbox.path("ca.crt"))?);
        let server = format!("https://{API_ADDRESS}:443");
        Ok(serde_yaml::to_string(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{
                "name": "juju-cluster",
                "cluster": {"server": server, "certificate-authority-data": ca},
            }],
            "users": [{"name": user, "user": login}],
            "contexts": [{
                "name": "juju-context",
                "context": {"cluster": "juju-cluster", "user": user},
            }],
            "current-context": "juju-context",
        }))?)
    }
}

fn spawn(sandbox: &Sandbox, name: &str, args: &[&str]) -> Result<Daemon> {
    sandbox.spawn(name, Components::get()?.kubernetes.program(name)?, args)
}
