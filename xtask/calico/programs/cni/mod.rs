//! The CNI protocol, as both plugins speak it, and their installer.

pub mod install;
pub mod ipam_plugin;
mod link;
pub mod plugin;

use std::path::Path;
use std::process::ExitCode;
use std::{env, fs, io};

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use serde_json::{Value, json};

use crate::datastore::Datastore;
use crate::etcd::config::Config;
use crate::node::NODENAME_FILE;
use crate::process::{self, STAMP, var};
use crate::resources::node::Family;

const VERSIONS: [&str; 4] = ["0.3.0", "0.3.1", "0.4.0", "1.0.0"];
const ERROR_INTERNAL: u32 = 999;

#[derive(Clone, Copy, PartialEq)]
pub enum Command {
    Add,
    Del,
}

pub struct Request {
    pub command: Command,
    pub container: String,
    pub interface: String,
    pub netns: String,
    pub namespace: String,
    pub pod: String,
    pub config: Value,
}

/// A plugin answers ADD with a result, and DEL with nothing.
type Plugin = fn(&Request) -> Result<Option<Value>>;

pub fn serve(args: &[String], plugin: Plugin) -> ExitCode {
    if args == ["-v"] {
        println!("{}", STAMP.version);
        return ExitCode::SUCCESS;
    }
    let outcome = match var("CNI_COMMAND").as_str() {
        "ADD" => Request::read(Command::Add).and_then(|request| plugin(&request)),
        "DEL" => Request::read(Command::Del).and_then(|request| plugin(&request)),
        "CHECK" => Ok(None),
        "VERSION" => Ok(Some(
            json!({"cniVersion": "1.0.0", "supportedVersions": VERSIONS}),
        )),
        other => Err(anyhow::anyhow!("unknown CNI_COMMAND: {other}")),
    };
    match outcome {
        Ok(result) => {
            result.inspect(|result| println!("{result}"));
            ExitCode::SUCCESS
        }
        Err(error) => {
            let message = format!("{error:#}");
            println!("{}", json!({"code": ERROR_INTERNAL, "msg": message}));
            ExitCode::FAILURE
        }
    }
}

impl Request {
    fn read(command: Command) -> Result<Self> {
        let arguments = var("CNI_ARGS");
        let argument = |name: &str| {
            let mut pairs = arguments.split(';').filter_map(|pair| pair.split_once('='));
            let value = pairs.find_map(|(key, value)| (key == name).then_some(value));
            let value = value.context("the Calico stand-in serves only Kubernetes pods");
            value.map(String::from)
        };
        let request = Self {
            command,
            container: var("CNI_CONTAINERID"),
            interface: var("CNI_IFNAME"),
            netns: var("CNI_NETNS"),
            namespace: argument("K8S_POD_NAMESPACE")?,
            pod: argument("K8S_POD_NAME")?,
            config: serde_json::from_reader(io::stdin()).context("failed to load netconf")?,
        };
        let version = request.setting("/cniVersion");
        ensure!(
            VERSIONS.contains(&version),
            "unsupported CNI version {version}"
        );
        Ok(request)
    }

    /// The string at a JSON pointer into the network configuration, or an empty one.
    fn setting(&self, pointer: &str) -> &str {
        let value = self.config.pointer(pointer);
        value.and_then(Value::as_str).unwrap_or_default()
    }

    fn store(&self) -> Result<Datastore> {
        let config = Config {
            etcd_endpoints: self.setting("/etcd_endpoints").into(),
            etcd_key_file: self.setting("/etcd_key_file").into(),
            etcd_cert_file: self.setting("/etcd_cert_file").into(),
            etcd_ca_cert_file: self.setting("/etcd_ca_cert_file").into(),
            datastore_type: self.setting("/datastore_type").into(),
        };
        Datastore::new(&config, self.setting("/kubernetes/kubeconfig"))
            .context("error creating calico client")
    }

    fn nodename_file(&self) -> &str {
        self.config["nodename_file"]
            .as_str()
            .unwrap_or(NODENAME_FILE)
    }

    fn node_name(&self) -> Result<String> {
        let candidates = [
            self.setting("/nodename").to_owned(),
            fs::read_to_string(self.nodename_file()).unwrap_or_default(),
        ];
        let found = candidates.into_iter().find(|name| !name.is_empty());
        found.map_or_else(process::hostname, Ok)
    }

    fn result(&self, addresses: &[IpNet]) -> Value {
        let version = self.setting("/cniVersion");
        let ips = addresses.iter().map(|address| {
            let mut ip = json!({"address": address});
            if version.starts_with("0.") {
                ip["version"] = Family::of(address.addr()).number().to_string().into();
            }
            ip
        });
        json!({"cniVersion": version, "ips": Value::from_iter(ips)})
    }

    /// Passes the request to the configured IPAM plugin, and returns the addresses that it gives.
    fn call_ipam(&self, command: Command) -> Result<Vec<IpNet>> {
        let name = self.setting("/ipam/type");
        let search_path = var("CNI_PATH");
        let program = env::split_paths(&search_path)
            .map(|directory| directory.join(name))
            .find(|path| Path::is_file(path))
            .with_context(|| format!("failed to find plugin {name:?} in path [{search_path}]"))?;
        let verb = match command {
            Command::Add => "ADD",
            Command::Del => "DEL",
        };
        let run = duct::cmd!(program)
            .env("CNI_COMMAND", verb)
            .stdin_bytes(self.config.to_string())
            .stdout_capture()
            .unchecked()
            .run()?;
        let answer: Value = serde_json::from_slice(&run.stdout).unwrap_or_default();
        if !run.status.success() {
            bail!("{}", answer["msg"].as_str().unwrap_or("IPAM plugin failed"));
        }
        let ips = answer["ips"].as_array().into_iter().flatten();
        let nets = ips.filter_map(|ip| ip["address"].as_str()?.parse::<IpNet>().ok());
        Ok(nets.map(|net| net.addr().into()).collect())
    }
}
