//! Certificates. As with easyrsa, one authority signs for both etcd and Kubernetes.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use super::network::{API_ADDRESS, API_SERVICE_ADDRESS, etcd_addresses};
use super::sandbox::Sandbox;
use crate::command::Run;

/// Made in no time, for keys that the charm never holds.
const ELLIPTIC: &[&str] = &["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"];
/// What easyrsa issues.
const RSA: &[&str] = &["-newkey", "rsa:2048"];

/// What a client needs for mutual TLS, in PEM.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub ca: String,
    pub certificate: String,
    pub key: String,
}

/// Writes `.crt` and `.key` files for `ca`, `server` and `client` in the lab's folder.
pub(super) fn create(sandbox: &Sandbox) -> Result<()> {
    request(sandbox, "ca", ELLIPTIC)
        .args(["-addext", "basicConstraints=critical,CA:TRUE"])
        .args(["-addext", "keyUsage=keyCertSign"])
        .read()?;
    let addresses = etcd_addresses().chain([API_ADDRESS, API_SERVICE_ADDRESS]);
    let names: String = addresses.map(|ip| format!(",IP:{ip}")).collect();
    let names = format!("subjectAltName=DNS:kubernetes.default.svc,IP:127.0.0.1{names}");
    signed(sandbox, "server", ELLIPTIC, "serverAuth,clientAuth")
        .args(["-addext", &names])
        .read()?;
    signed(sandbox, "client", ELLIPTIC, "clientAuth").read()?;
    Ok(())
}

/// Writes `registry.crt` and its key. It is its own authority, which nothing trusts until it is told to.
pub(super) fn create_for_registry(sandbox: &Sandbox) -> Result<()> {
    request(sandbox, "registry", ELLIPTIC)
        .args(["-addext", "basicConstraints=critical,CA:TRUE"])
        .args(["-addext", &format!("subjectAltName=IP:{API_ADDRESS}")])
        .read()
        .map(drop)
}

pub(super) fn issue_etcd_client(sandbox: &Sandbox) -> Result<Credentials> {
    signed(sandbox, "etcd-client", RSA, "clientAuth").read()?;
    read(sandbox, "etcd-client")
}

pub(super) fn issue_x509_v1_client(sandbox: &Sandbox) -> Result<Credentials> {
    let name = "etcd-client-v1";
    let issue = |options: &[&str]| {
        let mut openssl = request(sandbox, name, RSA);
        openssl.args(["-CA", "ca.crt", "-CAkey", "ca.key"]);
        openssl.args(options).read()
    };
    // OpenSSL before 3.2 lacks the option, and does not need it.
    issue(&["-x509v1"]).or_else(|_| issue(&[]))?;
    let mut show = sandbox.command("openssl");
    show.args(["x509", "-noout", "-text", "-in", &format!("{name}.crt")]);
    ensure!(
        show.read()?.contains("Version: 1 "),
        "this OpenSSL does not issue X.509 v1 certificates"
    );
    read(sandbox, name)
}

pub(super) fn issue_node(sandbox: &Sandbox, node: &str) -> Result<Credentials> {
    let name = format!("system:node:{node}");
    signed(sandbox, &name, ELLIPTIC, "clientAuth")
        .args(["-subj", &format!("/O=system:nodes/CN={name}")])
        .read()?;
    read(sandbox, &name)
}

fn read(sandbox: &Sandbox, name: &str) -> Result<Credentials> {
    let read = |file: &str| fs::read_to_string(sandbox.path(file));
    Ok(Credentials {
        ca: read("ca.crt")?,
        certificate: read(&format!("{name}.crt"))?,
        key: read(&format!("{name}.key"))?,
    })
}

fn signed(sandbox: &Sandbox, name: &str, key: &[&str], usage: &str) -> Command {
    let mut openssl = request(sandbox, name, key);
    openssl.args(["-CA", "ca.crt", "-CAkey", "ca.key"]);
    openssl.args(["-addext", &format!("extendedKeyUsage={usage}")]);
    openssl
}

fn request(sandbox: &Sandbox, name: &str, key: &[&str]) -> Command {
    let mut openssl = sandbox.command("openssl");
    openssl.args(["req", "-x509", "-config", "/dev/null", "-noenc"]);
    openssl.args(["-days", "365", "-subj", &format!("/CN={name}")]);
    openssl.args(["-out", &format!("{name}.crt")]);
    openssl.args(["-keyout", &format!("{name}.key")]).args(key);
    openssl
}
