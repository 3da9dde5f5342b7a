//! Columns as the variables of a shell line. A slip here would run every task with an empty value.

use runtime::OsText;
use topology::definition::closest_name;

use super::Table;
use crate::ServiceError;
use crate::error::Result;

/// What a shell, a loader or a common tool acts on, whether or not the submitter has it set.
const RESERVED: [&str; 33] = [
    "_",
    "CDPATH",
    "ENV",
    "EUID",
    "GLOBIGNORE",
    "GROUPS",
    "HOME",
    "HOSTNAME",
    "IFS",
    "LANG",
    "LINENO",
    "NODE_OPTIONS",
    "OPTIND",
    "PATH",
    "PERL5OPT",
    "PPID",
    "PS4",
    "PWD",
    "PYTHONHOME",
    "PYTHONPATH",
    "RANDOM",
    "RUBYOPT",
    "SECONDS",
    "SHELL",
    "SHELLOPTS",
    "SHLVL",
    "TMPDIR",
    "TZ",
    "UID",
    "USER",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];
const RESERVED_STARTS: [&str; 5] = ["BASH", "DOGWATCH_", "GIT_", "LC_", "LD_"];

/// Spells a column's name as a variable's: `learning rate` is `learning_rate`.
pub(super) fn variable_of(column: &str) -> String {
    let words = column.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("_");
    if name.starts_with(|first: char| first.is_ascii_digit()) { format!("_{name}") } else { name }
}

/// Refuses a column that would take the place of a variable which the task has, or depends on.
pub(super) fn must_replace_nothing(table: &Table, is_set: impl Fn(&str) -> bool) -> Result<()> {
    let is_taken = |name: &String| {
        is_set(name)
            || RESERVED.contains(&name.as_str())
            || RESERVED_STARTS.iter().any(|it| name.starts_with(it))
    };
    match table.columns.iter().map(|column| variable_of(column)).find(is_taken) {
        Some(name) => Err(ServiceError::Invalid(format!(
            "the table's column `{name}` would replace the variable of that name; rename the column"
        ))),
        None => Ok(()),
    }
}

/// Refuses shell text that reaches for a column in a way which would give it nothing.
pub(super) fn must_find_its_columns(
    text: &str,
    table: &Table,
    is_set: impl Fn(&str) -> bool,
) -> Result<()> {
    must_have_no_template(text, table)?;
    must_use_no_position(text, table)?;
    let variables = Vec::from_iter(table.columns.iter().map(|column| variable_of(column)));
    for name in
        expansions(text).filter(|name| name.starts_with(char::is_alphabetic) && !is_set(name))
    {
        let like_it = variables.iter().find(|it| it.to_lowercase() == name.to_lowercase());
        // A line may set a variable itself, and those in capitals may be the shell's or a pool's.
        let words = || text.split(|it: char| it.is_whitespace() || ";()".contains(it));
        let is_assigned = words()
            .any(|word| word.split_once('=').is_some_and(|(left, _)| left == name))
            || words()
                .skip_while(|word| !["for", "read", "getopts", "mapfile"].contains(word))
                .any(|word| word == name);
        let fault = match like_it {
            Some(variable) if variable == name && name.is_ascii() => continue,
            Some(variable) if variable == name => {
                format!("a shell cannot read `${name}`; rename that column in ASCII")
            }
            _ if is_assigned => continue,
            None if !name.contains(char::is_lowercase)
                && closest_name(
                    name,
                    variables
                        .iter()
                        .map(String::as_str)
                        .filter(|it| it.len() > 2 && !it.contains(char::is_lowercase)),
                )
                .is_none() =>
            {
                continue;
            }
            _ => format!(
                "the line uses `${name}`, but {}; write `${{{name}-}}` if it may be unset",
                table.lacks(name)
            ),
        };
        return Err(ServiceError::Invalid(fault));
    }
    Ok(())
}

/// Refuses `{}` and `$1`, with which GNU parallel and scripts get their values.
fn must_use_no_position(text: &str, table: &Table) -> Result<()> {
    let has_its_own = ["()", "set ", "function ", "find ", "xargs ", "parallel ", "jq "]
        .iter()
        .any(|it| text.contains(it));
    let is_a_place = |word: &str| ["{}", "{1}", "{2}", "{.}", "{/}"].contains(&word);
    let uses_one = text.split_whitespace().any(is_a_place)
        || expansions(text).any(|name| name.starts_with(|it| ('1'..='9').contains(&it)));
    let first = table.columns.first().map(|column| variable_of(column)).unwrap_or_default();
    match uses_one && !has_its_own {
        true => Err(ServiceError::Invalid(format!(
            "`{{}}` and `$1` get no value; the table's first line names its columns, so write \"${first}\""
        ))),
        false => Ok(()),
    }
}

/// Refuses a program's argument that only a shell would fill in.
pub(super) fn must_need_no_shell(argv: &[OsText], table: &Table) -> Result<()> {
    must_have_no_template(&crate::command_line(argv), table)?;
    let mut words = argv.iter().filter_map(|word| word.as_os_str().to_str());
    let is_a_column = |word: &str| {
        word.strip_prefix('$')
            .is_some_and(|name| !name.contains(' ') && table.place_of(name).is_some())
    };
    match words.find(|word| is_a_column(word) || (*word == "{}" && !argv.contains(&"-exec".into())))
    {
        Some(word) => Err(ServiceError::Invalid(format!(
            "no shell fills in `{word}` after `--`; use `--shell`, where each column is a variable"
        ))),
        None => Ok(()),
    }
}

/// A command is never a template, since a cell would then be code.
pub(super) fn must_have_no_template(text: &str, table: &Table) -> Result<()> {
    let inside = text.split("{{").skip(1).filter_map(|rest| Some(rest.split_once("}}")?.0));
    match inside.filter(|name| table.place_of(name).is_some()).map(variable_of).next() {
        Some(name) => Err(ServiceError::Invalid(format!(
            "a command gets each column as a variable, and `{{{{ }}}}` is not filled in there; write \"${name}\" in a shell line"
        ))),
        None => Ok(()),
    }
}

/// Lists the names after each `$` that the shell would expand, but for those that are given a default.
fn expansions(text: &str) -> impl Iterator<Item = &str> {
    let (mut quote, mut is_escaped) = (None, false);
    text.char_indices().filter_map(move |(place, letter)| {
        match (letter, quote) {
            _ if std::mem::take(&mut is_escaped) => {}
            ('#', None) if text[..place].ends_with(char::is_whitespace) || place == 0 => {
                quote = Some('\n')
            }
            ('\'' | '"', None) => quote = Some(letter),
            (_, Some(open)) if letter == open => quote = None,
            (_, Some('\'' | '\n')) => {}
            ('\\', _) => is_escaped = true,
            ('$', _) => {
                let rest = &text[place + 1..];
                let (rest, is_braced) =
                    rest.strip_prefix('{').map_or((rest, false), |it| (it, true));
                let end =
                    rest.find(|it: char| !it.is_alphanumeric() && it != '_').unwrap_or(rest.len());
                let (name, after) = rest.split_at(end);
                let has_a_default =
                    is_braced && after.trim_start_matches(':').starts_with(['-', '=', '+']);
                return (!name.is_empty() && !has_a_default).then_some(name);
            }
            _ => {}
        }
        None
    })
}
