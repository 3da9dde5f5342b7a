//! Keeping the secrets of a task's environment out of the words that are stored or sent about it.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::{Environment, Exit, Failure};

/// A name that has a word with one of these endings is taken for a secret's.
const SECRET_WORDS: [&str; 13] = [
    "AUTH",
    "COOKIE",
    "CREDENTIAL",
    "CREDENTIALS",
    "DSN",
    "KEY",
    "KEYS",
    "PASS",
    "PASSPHRASE",
    "PASSWD",
    "PASSWORD",
    "SECRET",
    "TOKEN",
];
/// Shorter values are not masked. They are usually settings, and would match ordinary words.
const MIN_SECRET_BYTES: usize = 8;

/// Names and values, longest value first, since one may hold another.
#[derive(Default, Serialize, Deserialize)]
#[doc(hidden)]
pub struct Secrets(Vec<(String, String)>);

impl Secrets {
    /// Picks the secrets among these variables: by their names, and the passwords in URLs.
    pub fn among<'a>(variables: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        Self::default().and_among(variables)
    }

    /// Adds the secrets among these variables.
    #[must_use]
    pub fn and_among<'a>(self, variables: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let secret_in = |name: &str, value: &'a str| {
            // The value of one such as `TOKEN_FILE` or `SSH_AUTH_SOCK` only says where a secret is.
            let is_a_place = value.starts_with('/') && !is_secret_word(name.rsplit('_').next()?);
            if Self::is_named_as_one(name) && !is_a_place {
                return Some(value.trim());
            }
            let authority = value.split_once("://")?.1.split('/').next()?;
            Some(authority.rsplit_once('@')?.0.split_once(':')?.1)
        };
        let mut secrets: Vec<_> = (variables.into_iter())
            .filter_map(|(name, value)| Some((name.to_owned(), secret_in(name, value)?.to_owned())))
            .filter(|(_, value)| value.len() >= MIN_SECRET_BYTES)
            .chain(self.0)
            .collect();
        secrets.sort_by_key(|(_, value)| Reverse(value.len()));
        Self(secrets)
    }

    /// True if a variable of this name is taken to hold a secret, or to lead to one.
    pub fn is_named_as_one(name: &str) -> bool {
        name.split('_').any(is_secret_word) || name.to_uppercase().ends_with("_PWD")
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

fn is_secret_word(word: &str) -> bool {
    let word = word.to_uppercase();
    ["PAT", "WEBHOOK"].contains(&&*word) || SECRET_WORDS.iter().any(|end| word.ends_with(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_known_by_any_word_of_its_name_and_the_path_to_one_is_none() {
        let masked = |name, value| Secrets::among([(name, value)]).mask(value);
        for name in
            ["AWS_ACCESS_KEY_ID", "GPG_PASSPHRASE", "MYSQL_PWD", "SENTRY_DSN", "SLACK_WEBHOOK_URL"]
        {
            assert_eq!(masked(name, "0123456789"), format!("[{name}]"));
        }
        assert_eq!(
            masked("AWS_SECRET_ACCESS_KEY", "/begins/with/a/slash"),
            "[AWS_SECRET_ACCESS_KEY]"
        );
        assert_eq!(masked("TOKEN_FILE", "/run/secrets/token"), "/run/secrets/token");
        assert_eq!(masked("PWD", "/srv/reports"), "/srv/reports");
    }
}
