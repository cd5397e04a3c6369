//! Mutual TLS with etcd.

use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};

use super::Access;

pub(super) fn certificates(pem: &str, what: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(all) if !all.is_empty() => Ok(all),
        _ => Err(format!("{what} is not a PEM certificate")),
    }
}

pub fn client_config(access: &Access) -> Result<ClientConfig, String> {
    #[expect(
        deprecated,
        reason = "the alternative, aws-lc, needs more than a C compiler to build"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());

    let mut roots = RootCertStore::empty();
    for ca in certificates(&access.ca, "client_ca")? {
        roots
            .add(ca)
            .map_err(|error| format!("client_ca: {error}"))?;
    }
    // The PEM reader's errors can quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(access.key.expose().as_bytes())
        .map_err(|_| "client_key is not a PEM private key")?;
    let key = provider
        .key_provider
        .load_private_key(key)
        .map_err(|error| format!("client_key: {error}"))?;
    // Presented unparsed: etcd takes X.509 v1 client certificates, which rustls will not read.
    let identity = CertifiedKey::new(certificates(&access.certificate, "client_cert")?, key);

    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_root_certificates(roots)
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config)
}
