//! The logging facade of the Dogwatch crates.
pub use tracing::{debug, error, info, trace, warn};
