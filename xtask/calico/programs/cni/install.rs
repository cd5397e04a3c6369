//! The CNI installer, which runs in a container that has the host's directories under `/host`.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::thread;

use anyhow::{Context, Result, ensure};

use crate::kubernetes::Api;
use crate::process::{self, STAMP, var, var_or};

const IMAGE_BIN_DIR: &str = "/opt/cni/bin";
const BIN_DIR: &str = "/host/opt/cni/bin";
const NET_DIR: &str = "/host/etc/cni/net.d";
const TLS_DIR: &str = "/host/etc/cni/net.d/calico-tls";
const DEFAULT_NAME: &str = "10-calico.conflist";

/// Each certificate file, and the placeholder for its path.
const TLS_FILES: [(&str, &str); 3] = [
    ("etcd-ca", "ETCD_CA_CERT_FILE"),
    ("etcd-cert", "ETCD_CERT_FILE"),
    ("etcd-key", "ETCD_KEY_FILE"),
];

/// Placeholders that take the environment variable of the same name, with their defaults.
const FROM_ENVIRONMENT: [(&str, &str); 11] = [
    ("CNI_MTU", "1500"),
    ("DATASTORE_TYPE", "kubernetes"),
    ("ETCD_DISCOVERY_SRV", ""),
    ("ETCD_ENDPOINTS", ""),
    ("KUBERNETES_SERVICE_HOST", ""),
    ("KUBERNETES_SERVICE_PORT", ""),
    ("LOG_FILE_MAX_AGE", "30"),
    ("LOG_FILE_MAX_COUNT", "10"),
    ("LOG_FILE_MAX_SIZE", "100"),
    ("LOG_FILE_PATH", "/var/log/calico/cni/cni.log"),
    ("LOG_LEVEL", "info"),
];

pub fn run() -> Result<()> {
    process::exit_on_sigterm()?;
    println!("Installing stand-in CNI plugins, version {}", STAMP.version);
    copy_certificates()?;
    copy_plugins()?;
    write_kubeconfig()?;
    write_network_config()?;
    while var("SLEEP") != "false" {
        thread::park();
    }
    Ok(())
}

pub fn write_kubeconfig() -> Result<()> {
    let Some(api) = Api::in_cluster()? else {
        return Ok(());
    };
    let text = api
        .cni_kubeconfig()
        .context("Unable to create token for CNI kubeconfig")?;
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(0o600);
    let mut file = options.open(format!("{NET_DIR}/calico-kubeconfig"))?;
    Ok(file.write_all(text.as_bytes())?)
}

fn copy_certificates() -> Result<()> {
    if fs::exists(TLS_DIR)? {
        fs::remove_dir_all(TLS_DIR)?;
    }
    let secrets = var_or("TLS_ASSETS_DIR", "/calico-secrets");
    for (name, _) in TLS_FILES {
        let source = Path::new(&secrets).join(name);
        if source.is_file() {
            fs::create_dir_all(TLS_DIR)?;
            replace(&source, &Path::new(TLS_DIR).join(name))?;
        }
    }
    Ok(())
}

fn copy_plugins() -> Result<()> {
    ensure!(
        Path::new(BIN_DIR).is_dir(),
        "found no writeable directory, exiting"
    );
    let skipped = var("SKIP_CNI_BINARIES") + ",install";
    for entry in fs::read_dir(IMAGE_BIN_DIR)? {
        let entry = entry?;
        let target = Path::new(BIN_DIR).join(entry.file_name());
        let kept = target.exists() && var("UPDATE_CNI_BINARIES") == "false";
        if !kept && !skipped.split(',').any(|name| entry.file_name() == name) {
            replace(&entry.path(), &target)?;
        }
    }
    Ok(())
}

/// By renaming, since the runtime may be running the old file.
fn replace(source: &Path, target: &Path) -> Result<()> {
    let staged = target.with_extension("tmp");
    fs::copy(source, &staged)
        .and_then(|_| fs::rename(&staged, target))
        .with_context(|| format!("Failed to install {}", target.display()))
}

fn write_network_config() -> Result<()> {
    let template = match var("CNI_NETWORK_CONFIG_FILE").as_str() {
        "" => var("CNI_NETWORK_CONFIG"),
        path => process::read(path)?,
    };
    ensure!(
        !template.is_empty(),
        "the installer stand-in lacks a default for CNI_NETWORK_CONFIG"
    );
    let host_dir = var_or("CNI_NET_DIR", "/etc/cni/net.d");
    let node = var_or("KUBERNETES_NODE_NAME", &process::hostname()?);
    let kubeconfig = format!("{host_dir}/calico-kubeconfig");
    let mut values = vec![
        ("KUBERNETES_NODE_NAME", node),
        ("KUBECONFIG_FILEPATH", kubeconfig),
    ];
    values.extend(FROM_ENVIRONMENT.map(|(name, default)| (name, var_or(name, default))));
    values.extend(TLS_FILES.map(|(file, placeholder)| {
        let copied = Path::new(TLS_DIR).join(file).exists();
        let path = copied.then(|| format!("{host_dir}/calico-tls/{file}"));
        (placeholder, path.unwrap_or_default())
    }));

    let name = var_or("CNI_CONF_NAME", DEFAULT_NAME);
    process::write(&format!("{NET_DIR}/{name}"), &render(template, &values)?)?;
    let old_name = var_or("CNI_OLD_CONF_NAME", DEFAULT_NAME);
    let old = Path::new(NET_DIR).join(&old_name);
    if name != old_name && old.exists() {
        fs::remove_file(old)?;
    }
    Ok(())
}

fn render(template: String, values: &[(&str, String)]) -> Result<String> {
    let text = values.iter().fold(template, |text, (name, value)| {
        text.replace(&format!("__{name}__"), value)
    });
    serde_json::from_str::<serde_json::Map<_, _>>(&text)
        .with_context(|| format!("{text} is not a valid json object"))?;
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_must_be_json_once_it_is_filled() {
        let fill = |mtu: &str| render(r#"{"mtu": __CNI_MTU__}"#.into(), &[("CNI_MTU", mtu.into())]);
        assert_eq!(fill("0").unwrap(), r#"{"mtu": 0}"#);
        assert!(fill("").is_err());
    }
}
