//! Guesses from a failed command's last words whether the sandbox was the cause, and names the flag.

use std::path::Path;

use super::Confinement;
use super::layout::Layout;

const READ_ONLY: [&str; 2] = ["read-only file system", "erofs"];
const MISSING: [&str; 7] = [
    "no such file",
    "not found",
    "enoent",
    "nonexistent",
    "does not exist",
    "can't cd",
    "cannot open",
];
const NO_NETWORK: [&str; 11] = [
    "network is unreachable",
    "connection refused",
    "could not resolve",
    "couldn't resolve",
    "name resolution",
    "failed to connect",
    "failed to lookup",
    "error sending request",
    "eai_again",
    "econnrefused",
    "enotfound",
];

/// The surroundings of a command, and the end of its output.
pub(super) struct Scene {
    pub(super) layout: Layout,
    pub(super) withheld: Vec<String>,
    pub(super) output: String,
}

impl Scene {
    pub(super) fn advice(&self, message: &str, run: &Confinement) -> Option<String> {
        let mut lines = self.output.lines().chain(message.lines()).rev();
        let cure = lines.find_map(|line| self.cure_for(line, run))?;
        Some(format!("The sandbox is the likely cause: {cure}"))
    }

    fn cure_for(&self, line: &str, run: &Confinement) -> Option<String> {
        let lower = line.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
        let words =
            || line.split(|it: char| it.is_whitespace() || "'\"`‘’:,;()=$[]{}".contains(it));
        // The first may be the program that speaks.
        let mut paths = words().rev().filter(|word| word.starts_with('/')).map(Path::new);
        if says(&READ_ONLY) {
            let Some(path) = paths.next() else {
                return Some("`--allow-write DIR` would allow that".into());
            };
            return Some(match path.ancestors().find(|it| it.is_dir()) {
                Some(folder) if !self.layout.holds_a_home(folder) => {
                    format!("`--allow-write {}` would allow that", folder.display())
                }
                _ => {
                    format!("make `{0}` yourself, and give it `--allow-write {0}`", path.display())
                }
            });
        }
        let has_a_repository =
            |folder: &&Path| folder.join(".git").exists() && !self.layout.shows(folder);
        if let Some(top) = run
            .folder
            .as_ref()
            .filter(|_| says(&["not a git repository"]))
            .and_then(|it| it.ancestors().find(has_a_repository))
        {
            return Some(format!("`--allow-read {}` would allow that", top.display()));
        }
        if says(&MISSING) {
            let is_hidden = |path: &Path| {
                path.exists() && !self.layout.shows(path) && !self.layout.holds_a_home(path)
            };
            let hidden = paths.find_map(|path| {
                let folder = path
                    .parent()
                    .filter(|it| it.parent().is_some() && is_hidden(it))
                    .map(|it| ("write", it));
                is_hidden(path).then_some(("read", path)).or(folder)
            });
            if let Some((access, path)) = hidden {
                return Some(format!("`--allow-{access} {}` would allow that", path.display()));
            }
        }
        if run.sandbox.no_network && says(&NO_NETWORK) {
            return Some("it has `--no-network`; `set` with `--unset sandbox --sandbox` gives it a plain one".into());
        }
        let name = words().find(|word| self.withheld.iter().any(|name| name == word))?;
        Some(format!("`--allow-env {name}` would pass that variable in"))
    }
}
