//! Nomad's HTTP API, called directly.

use http_client::{Request, Server, Tls, read_body};
use serde_json::Value;

use super::{CA, certificates};
use crate::support::DEADLINE;

/// Paths go on from `/v1/`.
pub(crate) struct Api {
    server: Server,
    address: String,
    token: String,
}

impl Api {
    pub(crate) fn new(address: String, token: &str) -> Self {
        let ca = std::fs::read(certificates().join(CA)).unwrap();
        let tls = Tls { roots: Some(http_client::certificates(&ca).unwrap()), ..Tls::default() };
        Self { server: Server::new(address.parse().unwrap(), tls), address, token: token.into() }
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
        let exchange = async {
            let mut connection = self.server.connect(DEADLINE).await?;
            let answer = connection.send(request.body(body.into()).unwrap(), DEADLINE).await?;
            let status = answer.status().as_u16();
            read_body(answer.into_body(), usize::MAX, DEADLINE).await.map(|body| (status, body))
        };
        // On a thread of its own, since the caller's may be inside a runtime.
        let mut tokio = tokio::runtime::Builder::new_current_thread();
        let call = || tokio.enable_all().build().unwrap().block_on(exchange);
        let answer = std::thread::scope(|scope| scope.spawn(call).join().unwrap());
        let (status, body) = answer.map_err(|e| failed(&e))?;
        let text = String::from_utf8_lossy(&body);
        match status {
            200 if text.is_empty() => Ok(Value::Null),
            200 => serde_json::from_str(&text).map_err(|e| failed(&e)),
            status => Err(failed(&format_args!("{status} {text}"))),
        }
    }
}
