//! Keeping the secrets of a task's environment out of the words that are stored or sent about it.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::{Environment, Exit, Failure};

/// A variable holds a secret if one of these is the last word of its name, or ends that word.
const ENDINGS: [&str; 7] = ["KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASS", "CREDENTIALS"];
/// Shorter values are not masked. They are usually settings, and would match ordinary words.
const MIN_SECRET_BYTES: usize = 8;

/// Names and values, longest value first, since one may hold another.
#[derive(Default, Serialize, Deserialize)]
#[doc(hidden)]
pub struct Secrets(Vec<(String, String)>);

impl Secrets {
    /// Picks the secrets among these variables: by their names, and the passwords in URLs.
    pub fn among<'a>(variables: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let secret_in = |name: &str, value: &'a str| {
            let name = name.to_uppercase();
            if name.ends_with("_PAT") || ENDINGS.iter().any(|end| name.ends_with(end)) {
                return Some(value.trim());
            }
            let authority = value.split_once("://")?.1.split('/').next()?;
            Some(authority.rsplit_once('@')?.0.split_once(':')?.1)
        };
        let mut secrets: Vec<_> = (variables.into_iter())
            .filter_map(|(name, value)| Some((name.to_owned(), secret_in(name, value)?.to_owned())))
            .filter(|(_, value)| value.len() >= MIN_SECRET_BYTES)
            .collect();
        secrets.sort_by_key(|(_, value)| Reverse(value.len()));
        Self(secrets)
    }

    /// Replaces each secret by its name. Call it before cutting the text, which could leave half a
    /// value.
    pub fn mask(&self, text: &str) -> String {
        let hide = |text: String, (name, value): &(String, String)| {
            text.replace(value.as_str(), &format!("[{name}]"))
        };
        self.0.iter().fold(text.to_owned(), hide)
    }

    /// Masks a failure's words.
    pub fn mask_failure(&self, failure: &mut Failure) {
        failure.advice.iter_mut().chain([&mut failure.message]).for_each(|it| *it = self.mask(it));
    }

    /// Masks all of an exit but its output, which is the task's own data.
    pub fn mask_exit(&self, exit: &mut Exit) {
        let words = exit.recap.iter_mut().flat_map(|recap| &mut recap.last_words);
        words.chain(&mut exit.notes).for_each(|text| *text = self.mask(text));
        if let Err(failure) = &mut exit.result {
            self.mask_failure(failure);
        }
    }
}

impl Environment {
    /// Its variables that are text, by name.
    #[doc(hidden)]
    pub fn texts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.iter().filter_map(|(name, value)| Some((name.to_str()?, value.to_str()?)))
    }

    /// Picks its secrets.
    #[doc(hidden)]
    pub fn secrets(&self) -> Secrets {
        Secrets::among(self.texts())
    }
}
