//! A submission with a table: one task for each row. A cell is only ever data.

mod template;
mod variables;

use std::collections::{BTreeMap, BTreeSet};

use dispatch_state::{Assignee, BatchItem, ItemOptions, Limit, MAX_BATCH_TASKS, Schedule};
use runtime::{Command, Payload};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use topology::definition::closest_name;

use self::template::Template;
use self::variables::variable_of;
use crate::environment::name_in;
use crate::error::Result;
use crate::new_task::{prompt, runnable, shell_command};
use crate::{ServiceError, Submission, Work};

const MAX_COLUMNS: usize = 256;
/// Linux gives a program no longer variable than this, with its name.
const MAX_VARIABLE_BYTES: usize = (128 << 10) - 2;
/// Of all the tasks' work together.
const MAX_BYTES: usize = 1 << 30;

/// Rows of text. A command gets each column as a variable, with `_` for what a name cannot hold.
/// `{{ column }}` is filled in within a prompt, `title`, `key`, `pool`, `locks` and the agent.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Table {
    /// The columns' names.
    pub columns: Vec<String>,
    /// Each row's cells, one for each column.
    pub rows: Vec<Vec<String>>,
    /// The column that says how many slots a row's task takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slots: Option<String>,
    /// The line of its file at which each row begins. Errors then name lines, and not rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<u64>,
}

/// The task of one row, apart from what all rows share.
pub(crate) struct Row {
    title: String,
    pub(crate) work: Payload,
    pub(crate) options: ItemOptions,
}

/// What a submission's rows are made from.
struct RowPattern<'a> {
    table: &'a Table,
    work: Payload,
    /// The columns' variables, if the work has a use for them.
    variables: Vec<String>,
    prompt: Option<Template>,
    title: Option<Template>,
    key: Option<Template>,
    pool: Option<Template>,
    agent: Option<Template>,
    locks: Vec<Template>,
    slots: Option<usize>,
}

impl Table {
    /// Makes a table of these columns and rows.
    pub fn new(columns: Vec<String>, rows: Vec<Vec<String>>) -> Self {
        Self { columns, rows, slots: None, lines: Vec::new() }
    }

    fn name_of_row(&self, place: usize) -> String {
        self.lines
            .get(place)
            .map_or_else(|| format!("row {}", place + 1), |line| format!("line {line}"))
    }

    fn place_of(&self, name: &str) -> Option<usize> {
        let name = variable_of(name);
        self.columns.iter().position(|column| variable_of(column) == name)
    }

    fn lacks(&self, name: &str) -> String {
        let known = Vec::from_iter(self.columns.iter().map(|column| variable_of(column)));
        let is_like_it = |it: &&str| it.to_lowercase() == name.to_lowercase();
        let names = || known.iter().map(String::as_str);
        match names().find(is_like_it).or_else(|| closest_name(name, names())) {
            Some(known) => format!("the table has no column `{name}`; did you mean `{known}`?"),
            None => format!(
                "the table has no column `{name}`; its first line names `{}`",
                known.join("`, `")
            ),
        }
    }

    fn validate(&self) -> Result<()> {
        let (mut names, width) = (BTreeSet::new(), self.columns.len());
        let is_bad =
            |column: &&String| variable_of(column).is_empty() || !names.insert(variable_of(column));
        Err(ServiceError::Invalid(if self.rows.len() > MAX_BATCH_TASKS || width > MAX_COLUMNS {
            let fault = "the table is too large: the limits are 1,000,000 rows and 256 columns";
            return Err(ServiceError::TooLarge(fault.into()));
        } else if self.rows.is_empty() || width == 0 {
            "the table has no rows".into()
        } else if let Some(column) = self.columns.iter().find(is_bad) {
            format!("the table's column `{column}` needs a name of its own, with a letter or digit")
        } else if let Some(row) = self.rows.iter().position(|row| row.len() != width) {
            format!("{} of the table needs {width} cells", self.name_of_row(row))
        } else {
            return Ok(());
        }))
    }
}

/// Makes the task of each row. What is a template is taken out of the submission, which is left
/// with what all rows share. `pool_variables` are set by pools, and so are no names for columns.
pub(crate) fn take_rows(new: &mut Submission, pool_variables: &[String]) -> Result<Vec<Row>> {
    let Some(table) = new.table.take() else { return Ok(Vec::new()) };
    table.validate()?;
    let (pattern, mut keys, mut bytes) =
        (RowPattern::of(new, &table, pool_variables)?, BTreeMap::new(), 0);
    let shared = pattern.work.to_payload().as_str().len();
    let row = |(number, cells): (usize, &Vec<String>)| {
        let fault = |fault| {
            ServiceError::Invalid(format!("{} of the table: {fault}", table.name_of_row(number)))
        };
        let row = pattern.row(cells).map_err(|error| fault(error.to_string()))?;
        if let Some(twin) = row.options.key.clone().and_then(|key| keys.insert(key, number)) {
            return Err(fault(format!("it has the key of {}", table.name_of_row(twin))));
        }
        bytes += match &row.work {
            Payload::Prompt(prompt) => prompt.text.len(),
            _ => shared + cells.iter().map(String::len).sum::<usize>(),
        };
        let too_large =
            || ServiceError::TooLarge("the table's tasks are too large: the limit is 1 GiB".into());
        (bytes <= MAX_BYTES).then_some(row).ok_or_else(too_large)
    };
    table.rows.iter().enumerate().map(row).collect()
}

impl Row {
    pub(crate) fn into_item(self) -> BatchItem {
        BatchItem::new(self.title, self.work.to_payload()).with(self.options)
    }
}

impl<'a> RowPattern<'a> {
    fn of(new: &mut Submission, table: &'a Table, pool_variables: &[String]) -> Result<Self> {
        let take = |what, text: &mut Option<String>| {
            text.take_if(|text| text.contains("{{"))
                .map(|text| Template::parse(what, &text, table))
                .transpose()
        };
        let spec = new.spec();
        let (work, script, text, agent) = match &new.work {
            Work::Shell(line) => {
                let script = line.as_os_str().to_string_lossy().into_owned();
                (
                    Payload::Command(runnable(shell_command(line, spec.clone())?)?),
                    Some(script),
                    None,
                    None,
                )
            }
            Work::Command(argv) => {
                variables::must_need_no_shell(argv, table)?;
                (Payload::Command(runnable(Command::new(argv.clone()))?), None, None, None)
            }
            Work::Prompt { text, agent } => {
                let (own, agent) = (
                    Template::parse("the prompt", text, table)?,
                    take("the agent", &mut Some(agent.clone()))?,
                );
                (Payload::Prompt(prompt(text)?), None, Some(own), agent)
            }
            _ => return Err(ServiceError::invalid("that work takes no table")),
        };
        for entry in new.env.iter().flatten() {
            if new.pass_env.iter().any(|name| name.as_bytes() == name_in(entry)) {
                variables::must_have_no_template(&entry.as_os_str().to_string_lossy(), table)?;
            }
        }
        let has_variables = text.is_none() || new.check.is_some();
        if has_variables {
            let is_set = |name: &str| {
                new.env.iter().flatten().any(|entry| name_in(entry) == name.as_bytes())
                    || pool_variables.iter().any(|it| it == name)
            };
            variables::must_replace_nothing(table, is_set)?;
            let mut scripts = script.iter().chain(&new.check);
            scripts
                .try_for_each(|script| variables::must_find_its_columns(script, table, is_set))?;
        }
        let locks = new.locks.extract_if(.., |name| name.contains("{{"));
        let slots = |name: &String| {
            table.place_of(name).ok_or_else(|| ServiceError::Invalid(table.lacks(name)))
        };
        Ok(Self {
            table,
            work: work.with_spec(spec),
            variables: table
                .columns
                .iter()
                .filter(|_| has_variables)
                .map(|it| variable_of(it))
                .collect(),
            prompt: text,
            locks: locks
                .map(|name| Template::parse("the lock", &name, table))
                .collect::<Result<_>>()?,
            title: new
                .title
                .take()
                .map(|title| Template::parse("the title", &title, table))
                .transpose()?,
            key: take("the key", &mut new.key)?,
            pool: take("the pool", &mut new.pool)?,
            agent,
            slots: table.slots.as_ref().map(slots).transpose()?,
        })
    }

    fn row(&self, cells: &[String]) -> Result<Row> {
        let mut spec = self.work.spec();
        for (name, cell) in self.variables.iter().zip(cells) {
            if cell.contains('\0') || name.len() + cell.len() > MAX_VARIABLE_BYTES {
                return Err(ServiceError::Invalid(format!(
                    "`{name}` holds a NUL byte, or more than a variable's 128 KiB"
                )));
            }
            spec.env.insert(name.clone(), cell.clone());
        }
        let work = match &self.prompt {
            Some(text) => Payload::Prompt(prompt(&text.fill(cells))?),
            None => self.work.clone(),
        };
        // An empty cell stands for the default pool, or for no lock.
        let name = |template: &Template| {
            Some(template.fill(cells).trim().to_owned()).filter(|it| !it.is_empty())
        };
        let mut options = ItemOptions::default();
        options.key = self.key.as_ref().map(|key| key.fill(cells));
        options.pool = self.pool.as_ref().and_then(name);
        options.assignee =
            self.agent.as_ref().map(|it| Assignee::from_address(it.fill(cells).trim()));
        options.limits = self.locks.iter().filter_map(name).map(Limit::lock).collect();
        options.slots = self.slots.map(|place| slots_in(&cells[place])).transpose()?;
        if let Some(key) = &options.key {
            dispatch_state::check_name("key", key).map_err(ServiceError::invalid)?;
            must_not_be_a_schedules_key(key)?;
        }
        let pairs =
            self.table.columns.iter().zip(cells).map(|(name, cell)| format!("{name}={cell}"));
        let title = self
            .title
            .as_ref()
            .map_or_else(|| Vec::from_iter(pairs).join(" "), |it| it.fill(cells));
        let named =
            self.table.columns.iter().map(String::as_str).zip(cells.iter().map(String::as_str));
        let title = dispatch_state::Secrets::among(named).mask(&title);
        Ok(Row { title, work: work.with_spec(spec), options })
    }
}

pub(crate) fn must_not_be_a_schedules_key(key: &str) -> Result<()> {
    match key.starts_with(Schedule::PREFIX) {
        true => {
            Err(ServiceError::invalid("keys that begin with `schedule:` are the schedules' own"))
        }
        false => Ok(()),
    }
}

fn slots_in(cell: &str) -> Result<u32> {
    let slots = if cell.trim().is_empty() { Some(1) } else { cell.trim().parse().ok() };
    let fault =
        || ServiceError::Invalid(format!("its slots must be a whole number from 1, not {cell:?}"));
    slots.filter(|slots| *slots > 0).ok_or_else(fault)
}
