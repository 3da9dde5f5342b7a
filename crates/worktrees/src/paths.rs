//! Leading the paths in a run's variables and text from the user's checkout into its own.
//!
//! With `PYTHONPATH=$PWD/src`, a check would otherwise test the checkout, and pass. A path to
//! something untracked that the checkout has is left alone, since the worktree lacks it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use dispatch_state::{Environment, Kind};
use runtime::{Command, OsText};

use crate::git::CHECKOUT_VARIABLES;
use crate::locked::LockedWorktree;
use crate::origin::resolved;

/// The bytes that end a path in a list, a command line or a sentence.
const DELIMITERS: &[u8] = b" \t\n:;,=|&<>()'\"`";

pub(crate) struct Paths<'a> {
    locked: &'a LockedWorktree<'a>,
    /// The checkout's real path, and the one by which the submitter came to it.
    checkouts: Vec<PathBuf>,
    top: &'a Path,
}

impl<'a> Paths<'a> {
    pub(crate) fn new(locked: &'a LockedWorktree<'a>, top: &'a Path) -> Self {
        let origin = &locked.tree.origin;
        let typed = origin.folder().ancestors().find(|it| resolved(it) == origin.repository());
        let checkouts = [Some(origin.repository()), typed].into_iter().flatten().map(Into::into);
        Self { locked, checkouts: checkouts.collect(), top }
    }

    /// Also drops the variables with which a task's own git would act on the checkout.
    pub(crate) fn lead_variables(&self, variables: &Environment) -> Environment {
        let is_kept = |name: &str| {
            matches!(name, "HOME" | "OLDPWD")
                || ["DOGWATCH_", "GIT_", "XDG_"].iter().any(|it| name.starts_with(it))
        };
        let mut led = variables.clone();
        led.retain(|name, value| {
            if !is_kept(&name.to_string_lossy()) {
                *value = self.lead(value.as_bytes()).into();
            }
            CHECKOUT_VARIABLES.iter().all(|it| name != *it)
        });
        led
    }

    pub(crate) fn lead_command(&self, command: &mut Command, kind: Kind) {
        let lead_text =
            |text: &mut String| *text = self.lead(text.as_bytes()).to_string_lossy().into();
        command.env.values_mut().for_each(lead_text);
        command.stdin.iter_mut().filter(|_| kind == Kind::Prompt).for_each(lead_text);
        self.lead_script(&mut command.check);
        if kind == Kind::Command
            && (self.fits_a_shell() || command.argv.iter().all(|it| it.as_bytes() != b"-c"))
        {
            command
                .argv
                .iter_mut()
                .for_each(|word| *word = OsText::from(self.lead(word.as_bytes())));
        }
    }

    pub(crate) fn lead_script(&self, script: &mut Option<String>) {
        if let Some(text) = script.as_mut().filter(|_| self.fits_a_shell()) {
            *text = self.lead(text.as_bytes()).to_string_lossy().into();
        }
    }

    /// In shell text, any other path would need quotes that depend on where it stands.
    fn fits_a_shell(&self) -> bool {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-+".contains(byte);
        self.top.as_os_str().as_bytes().iter().all(is_plain)
    }

    fn lead(&self, text: &[u8]) -> PathBuf {
        let (mut led, mut at) = (Vec::new(), 0);
        while let Some(&byte) = text.get(at) {
            // A path may follow a flag directly, as in `-I/src`.
            let can_start = || {
                let before =
                    text[at.saturating_sub(3)..at].rsplit(|byte| DELIMITERS.contains(byte)).next();
                matches!(before, Some([] | [b'-', _]))
            };
            let checkout =
                (byte == b'/' && can_start()).then(|| self.checkout_at(&text[at..])).flatten();
            led.extend(checkout.map_or(&text[at..=at], |_| self.top.as_os_str().as_bytes()));
            at += checkout.unwrap_or(1);
        }
        OsStr::from_bytes(&led).into()
    }

    /// The length of the checkout's path, if `text` starts with a path in it that is to be changed.
    fn checkout_at(&self, text: &[u8]) -> Option<usize> {
        let mut checkouts = self.checkouts.iter().map(|checkout| checkout.as_os_str().as_bytes());
        let rest = checkouts.find_map(|checkout| text.strip_prefix(checkout))?;
        let inside = rest.split(|byte| DELIMITERS.contains(byte)).next()?;
        let path = String::from_utf8_lossy(
            inside.strip_prefix(b"/").or(inside.is_empty().then_some(inside))?,
        );
        let path = path.trim_end_matches(['/', '.']);
        let checkout = self.locked.tree.origin.repository();
        // A file that is yet to be made goes by the nearest folder that exists.
        let mut line = Path::new(path).ancestors();
        let nearest = line.find(|it| checkout.join(it).symlink_metadata().is_ok())?.to_str()?;
        let tracks = |top: &Path| {
            let list = self.locked.git_in(top).args(["ls-files", "--", nearest]);
            list.head(1, 0).is_ok_and(|(_, has_more)| has_more)
        };
        let is_tracked = nearest.is_empty() || tracks(checkout) || tracks(self.top);
        is_tracked.then_some(text.len() - rest.len())
    }
}
