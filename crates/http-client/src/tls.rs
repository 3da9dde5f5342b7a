//! Which certificates a client trusts, and which it shows.

use std::io;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;

/// The TLS settings for an `https` server. The default trusts what this system does.
#[derive(Default)]
pub struct Tls {
    /// The only authorities to trust, in place of the system's.
    pub roots: Option<Vec<CertificateDer<'static>>>,
    /// The client's own certificate chain and key.
    pub identity: Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>,
    /// The name that the server's certificate must have, in place of its URL's host.
    pub server_name: Option<String>,
}

/// Reads every certificate in a PEM file. There must be at least one.
pub fn certificates(pem: &[u8]) -> io::Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(io::Error::other("it holds no PEM certificate")),
        read => read.map_err(io::Error::other),
    }
}

/// Reads the first private key in a PEM file.
pub fn private_key(pem: &[u8]) -> io::Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(pem).map_err(|_| io::Error::other("it holds no PEM private key"))
}

impl Tls {
    pub(crate) fn config(&self) -> Result<ClientConfig, rustls::Error> {
        #[allow(deprecated, reason = "the one with post-quantum keys is a far larger C build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let config = match &self.roots {
            None => config.with_platform_verifier()?,
            Some(roots) => {
                let mut store = RootCertStore::empty();
                store.add_parsable_certificates(roots.iter().cloned());
                config.with_root_certificates(store)
            }
        };
        match &self.identity {
            None => Ok(config.with_no_client_auth()),
            Some((chain, key)) => config.with_client_auth_cert(chain.clone(), key.clone_key()),
        }
    }
}
