//! Nomad's HTTP API, called with nothing of the product's own client.

use std::sync::Arc;

use serde_json::Value;
use ureq::http::Request;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::{CA, certificates};
use crate::support::DEADLINE;

/// Paths go on from `/v1/`.
pub(crate) struct Api {
    agent: ureq::Agent,
    address: String,
    token: String,
}

impl Api {
    pub(crate) fn new(address: String, token: &str) -> Self {
        let ca = Certificate::from_pem(&std::fs::read(certificates().join(CA)).unwrap()).unwrap();
        #[allow(deprecated, reason = "it is the provider that the product builds")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&[ca]))
            .unversioned_rustls_crypto_provider(provider);
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .timeout_global(Some(DEADLINE));
        Self { agent: config.build().new_agent(), address, token: token.into() }
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        self.try_get(path).unwrap()
    }

    #[track_caller]
    pub(crate) fn put(&self, path: &str, body: Value) -> Value {
        self.try_put(path, body).unwrap()
    }

    pub(crate) fn try_delete(&self, path: &str) -> Result<Value, String> {
        self.call("DELETE", path, String::new())
    }

    pub(crate) fn try_get(&self, path: &str) -> Result<Value, String> {
        self.call("GET", path, String::new())
    }

    pub(crate) fn try_put(&self, path: &str, body: Value) -> Result<Value, String> {
        self.call("PUT", path, body.to_string())
    }

    fn call(&self, method: &str, path: &str, body: String) -> Result<Value, String> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/v1/{path}", self.address))
            .header("X-Nomad-Token", &self.token);
        let failed = |cause: &dyn std::fmt::Display| format!("{method} {path}: {cause}");
        let mut answer = self.agent.run(request.body(body).unwrap()).map_err(|e| failed(&e))?;
        let text = answer.body_mut().read_to_string().map_err(|e| failed(&e))?;
        match answer.status().as_u16() {
            200 if text.is_empty() => Ok(Value::Null),
            200 => serde_json::from_str(&text).map_err(|e| failed(&e)),
            status => Err(failed(&format_args!("{status} {text}"))),
        }
    }
}
