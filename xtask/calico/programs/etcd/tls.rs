//! TLS to etcd. Go accepts a client certificate of X.509 v1, and tonic's own TLS would refuse one.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use http::Uri;
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, InconsistentKeys, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::config::Config;
use crate::process::read;

pub fn connector(config: &Config) -> Result<TlsConnector> {
    let mut authorities = RootCertStore::empty();
    if !config.etcd_ca_cert_file.is_empty() {
        authorities.add_parsable_certificates(chain(&config.etcd_ca_cert_file)?);
    }
    #[expect(deprecated, reason = "ring needs only a C compiler to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(authorities);
    let mut tls = if config.etcd_cert_file.is_empty() {
        builder.with_no_client_auth()
    } else {
        let key = PrivateKeyDer::from_pem_slice(read(&config.etcd_key_file)?.as_ref())?;
        let signer = builder
            .crypto_provider()
            .key_provider
            .load_private_key(key)?;
        let pair = CertifiedKey::new(chain(&config.etcd_cert_file)?, signer);
        ensure!(
            pair.keys_match() != Err(InconsistentKeys::KeyMismatch.into()),
            "tls: private key does not match public key"
        );
        builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pair)))
    };
    tls.alpn_protocols.push("h2".into());
    Ok(Arc::new(tls).into())
}

pub async fn connect(tls: TlsConnector, uri: Uri) -> Result<TokioIo<TlsStream<TcpStream>>> {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = uri.port_u16().context("missing port in address")?;
    let socket = TcpStream::connect((host, port)).await?;
    socket.set_nodelay(true)?;
    let name = ServerName::try_from(host.to_owned())?;
    Ok(TokioIo::new(tls.connect(name, socket).await?))
}

fn chain(file: &str) -> Result<Vec<CertificateDer<'static>>> {
    let pem = read(file)?;
    let chain = Result::<Vec<_>, _>::from_iter(CertificateDer::pem_slice_iter(pem.as_ref()))?;
    ensure!(!chain.is_empty(), "tls: no PEM data in {file}");
    Ok(chain)
}
