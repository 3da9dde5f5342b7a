//! Runs commands on a Nomad cluster, each at most once.
//!
//! Nomad places the work and watches its nodes, but it may start a job twice, and may forget one
//! that still runs. So each run's job starts a *relay*, which must take the run's one
//! start permit from the daemon before it starts the ordinary keeper. It
//! then sends the log, progress and result. What Nomad says is believed only when a node itself has
//! reported the relay's end. If a relay goes silent, the run counts as neither alive nor dead.
//!
//! This crate must never know of retries, or of how a relay's messages reach it. `server` has the
//! route for them.
//!
//! ```standalone_crate
//! use dispatch_state::DispatchState;
//! use nomad_runtime::{Access, Cluster, NomadRuntime};
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     // First of all: on each node, this same program serves as keeper and as relay.
//!     process_runtime::keep_if_asked();
//!     nomad_runtime::relay_if_asked();
//!
//!     let home = tempfile::tempdir()?;
//!     let state = DispatchState::open(home.path().join("ledger.redb"))?;
//! #   let stand_in = std::net::TcpListener::bind("127.0.0.1:0")?;
//! #   let address = format!("http://{}", stand_in.local_addr()?);
//!     let mut cluster = Cluster::new(Access::new(address), "https://tasks.example.com");
//!     cluster.program = "/usr/local/bin/my-service".into();
//!
//!     let tokio = tokio::runtime::Runtime::new()?;
//!     let _inside = tokio.enter();
//!
//!     // For `dispatcher::Builder::remote_runtime`, with a remote pool of this name.
//!     let nomad = NomadRuntime::new(state, home.path().join("runs"));
//!     nomad.reconfigure([("big".to_owned(), cluster)])?;
//! #   drop(stand_in);
//!     Ok(())
//! }
//! ```

mod cluster;
mod daemon;
mod error;
mod http;
mod nomad;
mod relay;
mod wire;

pub use cluster::{Access, Cluster, Constraint, PassEnv};
pub use daemon::NomadRuntime;
pub use error::SetupError;
pub use relay::relay_if_asked;
