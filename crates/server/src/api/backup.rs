//! Copying the ledger.

use runtime::OsText;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use service::json::stand_in;

/// Where the daemon is to write a backup.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Backup {
    /// The file's absolute path, on the daemon's machine.
    #[schemars(with = "stand_in::OsText")]
    pub path: OsText,
    /// Whether a file that is there may be replaced.
    #[serde(default)]
    pub replace: bool,
}

/// A backup that is whole, checked and on disk.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BackedUp {
    /// Its file.
    #[schemars(with = "stand_in::OsText")]
    pub path: OsText,
    /// Its size.
    pub bytes: u64,
}
