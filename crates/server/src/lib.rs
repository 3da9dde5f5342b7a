//! The HTTP API of a [`Service`](service::Service), or of a bare [`Dispatcher`](dispatcher::Dispatcher):
//! JSON under `/v1`, on a unix socket and on TCP.
//!
//! Whoever can open the socket may do anything, so it belongs in a private folder. A request that
//! carries a run's token gives that up, and reaches only that run's task and its descendants.
//! On [`Tcp`] every request for data needs a token: a run's, or the operator's.
//!
//! This crate must never know of config files or terminals, or how work is really run. It
//! holds no rule about tasks: a handler checks its caller, makes one call, and shows the result.
//!
//! ```
//! use dispatch_state::DispatchState;
//! use dispatcher::Dispatcher;
//! use server::Server;
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let dispatcher = Dispatcher::builder(DispatchState::open(folder.path().join("ledger.redb"))?).start();
//! let listener = tokio::net::UnixListener::bind(folder.path().join("api.sock"))?;
//!
//! let server = Server::new(dispatcher.clone());
//! let until = server.shutdown_requested();
//! # let until = async { drop(until) };
//! server.serve(listener, until).await;
//! dispatcher.shutdown().await;
//! # Ok(()) }
//! ```

// Not promised as Rust types, which are for the binary. The JSON that they stand for is.
#[doc(hidden)]
pub mod api;
mod caller;
mod context;
mod error;
mod extract;
mod guard;
mod metrics;
mod openapi;
mod routes;
mod serve;
mod tcp;
mod terminal;
mod transcripts;

#[doc(hidden)]
pub use context::Reload;
pub use serve::Server;
pub use service::Retention;
pub use tcp::{BadHostName, HostName, OperatorToken, Tcp, TcpError, TcpSettings};
