//! Which variables a confined command gets.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use dispatch_state::{Environment, Secrets};
use runtime::{AgentFiles, Sandbox};

use super::layout::Layout;

/// These, and names that start with them, lead to the user's agents, session or settings.
const OF_THE_SESSION: [&str; 12] = [
    "DBUS_",
    "DISPLAY",
    "DOCKER_",
    "GIT_CONFIG",
    "GPG_",
    "KRB5",
    "SSH_",
    "STY",
    "TMUX",
    "WAYLAND_",
    "XAUTHORITY",
    "XDG_",
];

/// Returns the variables for inside, and the names of those that are kept out.
pub(super) fn inside(
    environment: &Environment,
    sandbox: &Sandbox,
    agent: Option<&AgentFiles>,
    layout: &Layout,
) -> (Environment, Vec<String>) {
    let (mut inside, mut withheld) = (Environment::default(), Vec::new());
    for (name, value) in environment.iter() {
        let text = name.to_string_lossy();
        let is_named = environment.is_passed(name)
            || text.starts_with("DOGWATCH_")
            || sandbox.allow_env.iter().any(|allowed| *allowed == text)
            || agent.iter().flat_map(|it| &it.variables).any(|start| text.starts_with(start));
        if !is_named && is_private(&text, &value.to_string_lossy()) {
            withheld.push(text.into());
        } else if !text.starts_with(Sandbox::INSIDE_PREFIX) {
            inside.set(name, value);
        }
    }
    layout.variables.iter().for_each(|(name, value)| inside.set(name, value));
    for (name, value) in environment.iter() {
        if let Some(name) = name.as_bytes().strip_prefix(Sandbox::INSIDE_PREFIX.as_bytes()) {
            inside.set(OsStr::from_bytes(name), value);
        }
    }
    (inside, withheld)
}

fn is_private(name: &str, value: &str) -> bool {
    Secrets::is_named_as_one(name)
        || OF_THE_SESSION.iter().any(|start| name.starts_with(start))
        || Secrets::among([(name, value)]).mask(value) != value
}

#[cfg(test)]
mod tests {
    use super::is_private;

    #[test]
    fn secrets_are_known_by_a_word_of_their_name_or_a_password_in_a_url() {
        for name in [
            "AWS_ACCESS_KEY_ID",
            "PGPASSWORD",
            "MYSQL_PWD",
            "npm_config__authToken",
            "SLACK_WEBHOOK_URL",
            "SSH_AUTH_SOCK",
        ] {
            assert!(is_private(name, "x"), "{name}");
        }
        assert!(is_private("DATABASE_URL", "postgres://me:a-long-password@db/main"));
        for name in [
            "PATH",
            "PWD",
            "GIT_AUTHOR_NAME",
            "TOKENIZERS_PARALLELISM",
            "RUST_COMPAT",
            "DATABASE_URL",
        ] {
            assert!(!is_private(name, "postgres://db/main"), "{name}");
        }
    }
}
