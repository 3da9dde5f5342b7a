//! Checks the names of agents, teams and pools, and suggests corrections for misspelt ones.

use std::collections::BTreeSet;

use super::limits::MAX_NAME_BYTES;
use super::problems::quoted;

/// With no likely candidate, up to this many are listed instead.
const MAX_LISTED: usize = 8;

/// The agents, teams and pools that a workflow may name. A list that is never set accepts any name.
#[derive(Clone, Debug, Default)]
pub struct Names {
    agents: Option<BTreeSet<String>>,
    teams: Option<BTreeSet<String>>,
    pools: Option<BTreeSet<String>>,
}

impl Names {
    /// Creates a set that accepts every name.
    pub fn new() -> Self {
        Self::default()
    }

    /// Accepts only these agents.
    #[must_use]
    pub fn agents(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.agents = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Accepts only these teams.
    #[must_use]
    pub fn teams(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.teams = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Accepts only these pools.
    #[must_use]
    pub fn pools(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.pools = Some(names.into_iter().map(Into::into).collect());
        self
    }

    pub(super) fn check_agent(&self, name: &str) -> Result<(), String> {
        if let Some(team) = name.strip_prefix("team:") {
            return check("team", team, &self.teams);
        }
        check("agent", name, &self.agents).map_err(|message| match &self.teams {
            Some(teams) if teams.contains(name) => {
                let team = quoted(&format!("team:{name}"));
                format!("unknown agent {}; did you mean {team}?", quoted(name))
            }
            _ => message,
        })
    }

    pub(super) fn check_pool(&self, name: &str) -> Result<(), String> {
        check("pool", name, &self.pools)
    }
}

/// The message for a name that is not among the known ones.
pub(super) fn unknown<'a>(
    kind: &str,
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> String {
    format!("unknown {kind} {}{}", quoted(name), suggest(name, known))
}

/// Returns the known name that is spelt most like `name`, if any is close enough to suggest.
pub fn closest_name<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name: String = name.chars().take(MAX_NAME_BYTES).collect::<String>().to_lowercase();
    let tolerance = (name.chars().count() / 3).max(1);
    known
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= tolerance)
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= tolerance)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// The end of a message about a wrong name: the likely one, the few that exist, or nothing.
pub(super) fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    match closest_name(name, known.iter().copied()) {
        Some(candidate) => format!("; did you mean {}?", quoted(candidate)),
        None if known.is_empty() => "; none are defined".to_owned(),
        None if known.len() <= MAX_LISTED => {
            let listed: Vec<_> = known.into_iter().map(quoted).collect();
            format!("; expected {}", listed.join(", "))
        }
        None => String::new(),
    }
}

fn check(kind: &str, name: &str, known: &Option<BTreeSet<String>>) -> Result<(), String> {
    match known {
        Some(known) if !known.contains(name) => {
            Err(unknown(kind, name, known.iter().map(String::as_str)))
        }
        _ => Ok(()),
    }
}
