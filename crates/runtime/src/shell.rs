//! Choosing the shell that reads a task's text.

use std::path::Path;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

/// The default where there is no bash. Only a script gets the `-e`.
#[doc(hidden)]
pub const FALLBACK_SHELL: &str = "sh -e";

/// The two ways in which a shell reads text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ShellText {
    /// As if it were typed: its last command decides its status.
    Line,
    /// As a script, which stops at a command that fails.
    Script,
}

impl ShellText {
    /// Text of several lines is a script, and any other is a line.
    pub fn of(text: &[u8]) -> Self {
        if text.trim_ascii().contains(&b'\n') { Self::Script } else { Self::Line }
    }
}

/// The shell that new work gets unless it names one: `bash` if this machine has it.
pub fn default_shell() -> &'static str {
    static HAS_BASH: LazyLock<bool> = LazyLock::new(|| {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let usual = ["/bin", "/usr/bin"].map(|folder| Path::new(folder).to_owned());
        usual.into_iter().chain(std::env::split_paths(&path)).any(|it| it.join("bash").is_file())
    });
    if *HAS_BASH { "bash" } else { FALLBACK_SHELL }
}

/// Says what is wrong with a value for `shell`, if anything is.
#[doc(hidden)]
pub fn shell_fault(shell: &str) -> Option<&'static str> {
    if shell.trim().is_empty() || shell.contains(char::is_control) {
        Some("a shell is a program and its options on one line, as in `bash` or `zsh -e`")
    } else if shell.split_whitespace().any(|word| word == "{0}" || word == "-c") {
        Some("a shell is given `-c` and the text, so leave out `-c` and `{0}`")
    } else {
        None
    }
}

/// The program and options that start a shell for text of this form.
pub(crate) fn words(shell: Option<&str>, form: ShellText) -> impl Iterator<Item = &str> {
    let shell = shell.filter(|shell| *shell != FALLBACK_SHELL || form == ShellText::Script);
    shell.unwrap_or("sh").split_whitespace()
}
