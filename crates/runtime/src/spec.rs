//! The options that say how a run is to be run. This file is the one place that lists them.

use std::path::Path;

use dispatch_state::{Environment, Secrets};
use serde::{Deserialize, Serialize};

/// Declares a struct with its own fields, followed by every run option as a public field.
///
/// [`RunSpec`], [`Command`](crate::Command) and [`Prompt`](crate::Prompt) are declared this way, so
/// the three cannot differ. Their JSON is stored, so a new option needs a default that means what
/// runs did without it, and is left out when it has that value.
macro_rules! with_run_options {
    ($(#[$attribute:meta])* pub struct $name:ident { $($own:tt)* }) => {
        $crate::spec::with_run_options! {
            @struct [$(#[$attribute])*] $name [$($own)*]

            /// The folder to run in. If absent, the runtime uses its own.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            cwd: Option<$crate::OsText>,
            /// True if `cwd` was defaulted to the submitter's folder. A remote runtime ignores such a `cwd`.
            #[serde(default, skip_serializing_if = "std::ops::Not::not")]
            cwd_is_implied: bool,
            /// Variables that are set on top of the task's environment.
            #[serde(default, skip_serializing_if = "std::collections::BTreeMap::is_empty")]
            env: std::collections::BTreeMap<String, String>,
            /// A shell line that runs after the work succeeds, and must exit 0 for the run to count.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            check: Option<String>,
            /// The shell for its check and other shell text: a program that takes `-c`, and any
            /// options. In bash a script stops at a command that fails. If absent, plain `sh`.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            shell: Option<String>,
            /// What confines its work and its check. If absent, they can do all that their user can.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            sandbox: Option<$crate::Sandbox>,
        }
    };
    (@struct [$($attribute:tt)*] $name:ident [$($own:tt)*] $($(#[$about:meta])* $option:ident: $type:ty,)*) => {
        $($attribute)*
        pub struct $name {
            $($own)*
            $($(#[$about])* pub $option: $type,)*
        }

        $crate::spec::with_run_options! { @methods $name $($option)* }
    };
    (@methods RunSpec $($option:ident)*) => {
        impl RunSpec {
            /// The name of every option that this release knows.
            #[doc(hidden)]
            pub const OPTIONS: &[&str] = &[$(stringify!($option)),*];

            /// The names of the options that do not have their default value.
            #[doc(hidden)]
            pub fn options_in_use(&self) -> impl Iterator<Item = &'static str> {
                let default = Self::default();
                let names = [$((self.$option != default.$option).then_some(stringify!($option))),*];
                names.into_iter().flatten()
            }
        }
    };
    (@methods $name:ident $($option:ident)*) => {
        impl $name {
            /// Copies all of its run options.
            pub fn spec(&self) -> $crate::RunSpec {
                $crate::RunSpec { $($option: Clone::clone(&self.$option),)* non_exhaustive: () }
            }

            /// Replaces all of its run options.
            #[must_use]
            pub fn with_spec(self, spec: $crate::RunSpec) -> Self {
                Self { $($option: spec.$option,)* ..self }
            }
        }
    };
}
pub(crate) use with_run_options;

with_run_options! {
    /// How a run is to be run, whether its work is a command or a prompt.
    ///
    /// Start from the default and set fields, since a later release may add more. A runtime must
    /// refuse a launch with an option that it cannot honour.
    #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct RunSpec {
        // Stands in for `#[non_exhaustive]`, which would also stop Dogwatch's own crates from naming
        // every field. They do, so that code which forgets a new option does not compile.
        #[doc(hidden)]
        #[serde(skip)]
        pub non_exhaustive: (),
    }
}

impl RunSpec {
    /// Picks the secrets of a run with these options, in its task's environment.
    #[doc(hidden)]
    pub fn secrets(&self, environment: &Environment) -> Secrets {
        let own = self.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        environment.secrets().and_among(own)
    }

    /// Fills in what a child takes from its parent. Steps, subtasks, repeated checks and merges all
    /// inherit through this function.
    ///
    /// | Option | The child gets |
    /// |---|---|
    /// | `cwd` | its own, which starts from its parent's if it is relative; or else its parent's |
    /// | `env` | its parent's variables, with its own on top |
    /// | `shell` | its own, or else its parent's |
    /// | `sandbox` | its parent's, with no network if either has none; or else its own |
    /// | `check` | only its own, since a parent's check is about the whole work |
    #[must_use]
    pub fn inheriting(self, parent: &Self) -> Self {
        let Self { cwd, cwd_is_implied, env, check, shell, sandbox, non_exhaustive } = self;
        let (cwd, cwd_is_implied) = match (cwd, &parent.cwd) {
            (None, inherited) => (inherited.clone(), parent.cwd_is_implied),
            (Some(own), Some(base)) => {
                (Some(Path::new(base.as_os_str()).join(own.as_os_str()).into()), cwd_is_implied)
            }
            (own, None) => (own, cwd_is_implied),
        };
        let env = parent.env.clone().into_iter().chain(env).collect();
        let shell = shell.or_else(|| parent.shell.clone());
        let handed_down =
            |it: &crate::Sandbox| it.for_a_child(parent.cwd.as_ref(), sandbox.as_ref());
        let sandbox = parent.sandbox.as_ref().map(handed_down).or(sandbox);
        Self { cwd, cwd_is_implied, env, check, shell, sandbox, non_exhaustive }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn spec(fields: Value) -> RunSpec {
        from_value(fields).unwrap()
    }

    #[test]
    fn child_takes_its_parents_folder_and_variables_but_not_its_check() {
        let env = json!({"A": "1", "B": "1"});
        let parent = spec(json!({"cwd": "/a", "cwd_is_implied": true, "env": env, "check": "x"}));
        for (own, inherited) in [
            (json!({}), json!({"cwd": "/a", "cwd_is_implied": true, "env": env})),
            (json!({"cwd": "b", "check": "y"}), json!({"cwd": "/a/b", "env": env, "check": "y"})),
            (
                json!({"cwd": "/b", "env": {"B": "2"}}),
                json!({"cwd": "/b", "env": {"A": "1", "B": "2"}}),
            ),
        ] {
            assert_eq!(spec(own).inheriting(&parent), spec(inherited));
        }
    }
}
