//! The few calls that Calico's programs make to the Kubernetes API.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use ureq::Agent;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use crate::process::{read, timestamp, var, var_or};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const TIMEOUT: Duration = Duration::from_secs(4);
const CNI_TOKEN_SECONDS: u32 = 24 * 60 * 60;

pub struct Api {
    agent: Agent,
    server: String,
    authority: String,
    token: String,
}

impl Api {
    /// The API as the pod's service account, or nothing outside a pod. The kubelet rotates the
    /// token, so a program that runs for long calls this each time.
    pub fn in_cluster() -> Result<Option<Self>> {
        let (host, token) = (
            var("KUBERNETES_SERVICE_HOST"),
            format!("{SERVICE_ACCOUNT}/token"),
        );
        if host.is_empty() || !Path::new(&token).exists() {
            return Ok(None);
        }
        let port = var("KUBERNETES_SERVICE_PORT");
        let server = match host.contains(':') {
            true => format!("https://[{host}]:{port}"),
            false => format!("https://{host}:{port}"),
        };
        let authority = read(&format!("{SERVICE_ACCOUNT}/ca.crt"))?;
        Self::new(server, authority, read(&token)?, None).map(Some)
    }

    /// By this kubeconfig, or with none as the pod's service account.
    pub fn by(kubeconfig: &str) -> Result<Self> {
        match kubeconfig {
            "" => Self::in_cluster()?.context("failed to build kubernetes client config"),
            path => Self::from_kubeconfig(path),
        }
    }

    /// The API as the first user of a kubeconfig, on its first cluster.
    pub fn from_kubeconfig(path: &str) -> Result<Self> {
        let config: Value = serde_yaml::from_str(&read(path)?)?;
        let (cluster, user) = (
            &config["clusters"][0]["cluster"],
            &config["users"][0]["user"],
        );
        let identity = match (pem(user, "client-certificate")?, pem(user, "client-key")?) {
            (Some(cert), Some(key)) => Some(ClientCert::new_with_certs(
                &[Certificate::from_pem(cert.as_bytes())?],
                PrivateKey::from_pem(key.as_bytes())?,
            )),
            _ => None,
        };
        let server = cluster["server"].as_str().context("no server")?;
        Self::new(
            unbracket_ipv4(server),
            pem(cluster, "certificate-authority")?.context("no certificate authority")?,
            user["token"].as_str().unwrap_or_default().into(),
            identity,
        )
    }

    fn new(
        server: String,
        authority: String,
        token: String,
        identity: Option<ClientCert>,
    ) -> Result<Self> {
        #[expect(
            deprecated,
            reason = "the lab has no need of post-quantum key exchange"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let root = Certificate::from_pem(authority.as_bytes())?;
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider)
            .root_certs(RootCerts::new_with_certs(&[root]))
            .client_cert(identity);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .timeout_global(Some(TIMEOUT))
            .http_status_as_error(false)
            .user_agent("calico-standin")
            .proxy(None);
        Ok(Self {
            agent: config.build().into(),
            server,
            authority,
            token,
        })
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.send("GET", path, "application/json", String::new())
    }

    /// Sets the condition for which Kubernetes taints a node `network-unavailable`.
    pub fn set_network_unavailable(&self, node: &str, unavailable: bool) -> Result<()> {
        let (status, reason) = match unavailable {
            true => ("True", "CalicoIsDown"),
            false => ("False", "CalicoIsUp"),
        };
        let patch = json!({"status": {"conditions": [{
            "type": "NetworkUnavailable", "status": status, "reason": reason,
            "message": "Set by the calico-node stand-in",
            "lastTransitionTime": timestamp(), "lastHeartbeatTime": timestamp(),
        }]}});
        let path = format!("/api/v1/nodes/{node}/status");
        let content_type = "application/strategic-merge-patch+json";
        self.send("PATCH", &path, content_type, patch.to_string())
            .map(drop)
    }

    /// A kubeconfig with a new token of the CNI plugin's service account.
    pub fn cni_kubeconfig(&self) -> Result<String> {
        let namespace = read(&format!("{SERVICE_ACCOUNT}/namespace"))?;
        let account = var_or("CALICO_CNI_SERVICE_ACCOUNT", "calico-cni-plugin");
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let request = json!({"spec": {"expirationSeconds": CNI_TOKEN_SECONDS}});
        let answer = self.send("POST", &path, "application/json", request.to_string())?;
        Ok(serde_yaml::to_string(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": {
                "server": self.server,
                "certificate-authority-data": BASE64_STANDARD.encode(&self.authority),
            }}],
            "users": [{"name": "calico", "user": {"token": answer["status"]["token"]}}],
            "contexts": [{"name": "calico-context", "context": {"cluster": "local", "user": "calico"}}],
            "current-context": "calico-context",
        }))?)
    }

    /// `None` for an answer with one of the `tolerated` codes.
    pub fn request(
        &self,
        method: &str,
        path: &str,
        body: &Value,
        tolerated: &[u16],
    ) -> Result<Option<Value>> {
        let kind = if method == "PATCH" {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        self.exchange(method, path, kind, body, tolerated)
    }

    fn send(&self, method: &str, path: &str, content_type: &str, body: String) -> Result<Value> {
        Ok(self
            .exchange(method, path, content_type, body, &[])?
            .unwrap_or_default())
    }

    fn exchange(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: String,
        tolerated: &[u16],
    ) -> Result<Option<Value>> {
        let url = format!("{}{path}", self.server);
        let mut request = http::Request::builder()
            .method(method)
            .uri(&url)
            .header("Content-Type", content_type);
        if !self.token.is_empty() {
            request = request.header("Authorization", format!("Bearer {}", self.token.trim()));
        }
        let sent = self.agent.run(request.body(body)?);
        let mut response = sent.with_context(|| format!("{method} {url}"))?;
        let text = response.body_mut().read_to_string()?;
        let answer = serde_json::from_str(&text).unwrap_or(Value::String(text));
        let status = response.status();
        if tolerated.contains(&status.as_u16()) {
            return Ok(None);
        } else if let Some(message) = answer["message"].as_str() {
            bail!("{message}");
        }
        ensure!(status.is_success(), "{method} {url}: {status}");
        Ok(Some(answer))
    }
}

/// A kubeconfig gives each PEM document either inline or as a path.
fn pem(section: &Value, field: &str) -> Result<Option<String>> {
    if let Some(data) = section[format!("{field}-data")].as_str() {
        return Ok(Some(String::from_utf8(BASE64_STANDARD.decode(data)?)?));
    }
    section[field].as_str().map(read).transpose()
}

/// The real installer puts brackets around an address of either family.
fn unbracket_ipv4(server: &str) -> String {
    match server.contains('.') {
        true => server.replace(['[', ']'], ""),
        false => server.into(),
    }
}
