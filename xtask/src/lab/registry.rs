//! A private registry on the lab's router, which wants a login and has a CA of its own.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::poll::poll;
use super::{API_ADDRESS, Image, Lab, image, pki};
use crate::command::{Run, sha256};

const PORT: u16 = 5000;
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

pub struct Registry<'a> {
    lab: &'a Lab,
}

impl Lab {
    /// Every machine's containerd is told to trust it, and to use it as the mirror of the host `name`.
    pub fn start_registry(&self, name: &str) -> Result<Registry<'_>> {
        let (sandbox, address) = (&self.sandbox, format!("{API_ADDRESS}:{PORT}"));
        pki::create_for_registry(sandbox)?;
        sandbox.write(
            "htpasswd",
            format!("{}:{}\n", Registry::USER, Registry::PASSWORD_HASH),
        )?;
        let config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": "registry"}},
            "http": {"addr": address, "tls": {"certificate": "registry.crt", "key": "registry.key"}},
            "auth": {"htpasswd": {"realm": "lab", "path": "htpasswd"}},
        });
        sandbox.write("registry.yaml", config.to_string())?;
        sandbox.spawn(
            "registry",
            &self.components.usr.join("bin/docker-registry"),
            &["serve", "registry.yaml"],
        )?;

        // As the containerd charm writes them.
        let settings = format!(
            r#"[plugins."io.containerd.grpc.v1.cri".registry.mirrors."{name}"]
endpoint = ["https://{address}"]
[plugins."io.containerd.grpc.v1.cri".registry.configs."{address}".tls]
ca_file = "/etc/containerd/registry.crt"
"#
        );
        for machine in self.machines() {
            let config = machine.read_file("/etc/containerd/config.toml")?;
            machine.write_file("/etc/containerd/config.toml", config + &settings)?;
            machine.write_file(
                "/etc/containerd/registry.crt",
                fs::read(sandbox.path("registry.crt"))?,
            )?;
            machine.exec("systemctl restart containerd")?;
        }
        let registry = Registry { lab: self };
        poll("the registry answers", || {
            registry.curl().arg(url("")).read().map(Some)
        })?;
        Ok(registry)
    }
}

fn url(path: &str) -> String {
    format!("https://{API_ADDRESS}:{PORT}/v2/{path}")
}

impl Registry<'_> {
    pub const USER: &'static str = "robot";
    pub const PASSWORD: &'static str = "the-robots-password";
    /// The registry reads only bcrypt, which OpenSSL does not write.
    const PASSWORD_HASH: &'static str =
        "$2b$04$QJpuoe..mewzE5hYL0lgeeYn9AJpvyct0twej7k02CQuF56YtzBti";

    /// `repository` is without the host. Returns the image's digest.
    pub fn push(&self, repository: &str, tag: &str, image: &Image) -> Result<String> {
        let file = self.lab.path("upload");
        let config = image::write_layer(&file, image)?;
        image::write_gzipped(&file, &fs::read(&file)?)?;
        let layer = self.upload(
            repository,
            &file,
            "application/vnd.oci.image.layer.v1.tar+gzip",
        )?;
        fs::write(&file, config.to_string())?;
        let config = self.upload(
            repository,
            &file,
            "application/vnd.oci.image.config.v1+json",
        )?;
        let manifest =
            json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer]});
        fs::write(&file, manifest.to_string())?;
        self.put(
            &url(&format!("{repository}/manifests/{tag}")),
            &file,
            MANIFEST,
        )?;
        Ok(format!("sha256:{}", sha256(&file)?))
    }

    /// Returns the blob's descriptor.
    fn upload(&self, repository: &str, file: &Path, media_type: &str) -> Result<Value> {
        let digest = format!("sha256:{}", sha256(file)?);
        let mut begin = self.curl();
        begin.args(["--request", "POST", "--include"]);
        let answer = begin
            .arg(url(&format!("{repository}/blobs/uploads/")))
            .read()?;
        let place = answer
            .split_whitespace()
            .find(|word| word.starts_with("https://"));
        let place = place.context("the registry gave no place for the upload")?;
        self.put(
            &format!("{place}&digest={digest}"),
            file,
            "application/octet-stream",
        )?;
        Ok(json!({"mediaType": media_type, "digest": digest, "size": file.metadata()?.len()}))
    }

    fn put(&self, url: &str, file: &Path, media_type: &str) -> Result<()> {
        let mut put = self.curl();
        put.args([
            "--header",
            &format!("Content-Type: {media_type}"),
            url,
            "--upload-file",
        ]);
        put.arg(file).read().map(drop)
    }

    fn curl(&self) -> Command {
        let mut curl = self.lab.sandbox.command("curl");
        curl.args([
            "--silent",
            "--show-error",
            "--fail-with-body",
            "--cacert",
            "registry.crt",
        ]);
        curl.args(["--user", &format!("{}:{}", Self::USER, Self::PASSWORD)]);
        curl
    }
}
