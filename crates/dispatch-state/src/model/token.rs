//! The secret that proves who holds a claim.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::RunId;

/// A secret that proves that its holder claimed a run. It has no `Display`, so that it cannot slip
/// into a log.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    run: RunId,
    secret: u128,
}

/// The error for text that is not a [`Token`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("that is not a run token; one looks like `12-` followed by 32 hex digits")]
#[non_exhaustive]
pub struct MalformedToken;

impl Token {
    /// Returns the run that the token names. This does not check the token.
    pub fn run(&self) -> RunId {
        self.run
    }

    /// Returns the secret text to give to the worker, which [`str::parse`] reads back.
    pub fn reveal(&self) -> String {
        format!("{}-{:032x}", self.run, self.secret)
    }

    pub(crate) fn new(run: RunId, secret: u128) -> Self {
        Self { run, secret }
    }
}

impl FromStr for Token {
    type Err = MalformedToken;

    fn from_str(text: &str) -> Result<Self, MalformedToken> {
        let (run, secret) = text.trim().split_once('-').ok_or(MalformedToken)?;
        match (run.parse(), u128::from_str_radix(secret, 16)) {
            (Ok(run), Ok(number)) if secret.len() == 32 => Ok(Self::new(run, number)),
            _ => Err(MalformedToken),
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Token({}-…)", self.run)
    }
}
