//! The logging facade of the Dogwatch crates.
//!
//! Libraries log through these `tracing` macros, so an embedder's own subscriber receives
//! everything. A program that has none turns on the `subscriber` feature and calls `init`. This
//! crate must never know about tasks, runs or any other crate of the workspace.
//!
//! ```
//! logger::info!(task = 7, "claimed");
//! ```

#[cfg(feature = "subscriber")]
mod subscriber;

#[cfg(feature = "subscriber")]
pub use subscriber::init;
#[doc(hidden)]
pub use tracing::{Instrument, info_span};
pub use tracing::{debug, error, info, trace, warn};
