//! Reads every row of a ledger as its type, and finds what of those types no row shows.

use std::collections::BTreeMap;
use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_reflection::{ContainerFormat, Format, FormatHolder, Samples, Tracer, TracerConfig};

use crate::batch::Batch;
use crate::model::schedule::Template;
use crate::model::task::Hold;
use crate::progress::Silence;
use crate::rules::calendar::{CALENDAR_KEY, Leads};
use crate::rules::calls::Call;
use crate::rules::cascade::Cascade;
use crate::rules::environments::WrappedKey;
use crate::rules::holdings::Holdings;
use crate::schema::{COUNTERS_KEY, Counters, Table, decode};
use crate::store::key::KeyRange;
use crate::store::volume::MASTER_KEY;
use crate::*;

/// Only a batch's chunk, of a thousand equal items, is longer.
const MAX_ROW_CHARS: usize = 2000;

/// A schedule's task is the only stored `NewTask`, and may have none of these.
const NEVER_STORED: [&str; 10] = [
    "NewTask.not_before",
    "NewTask.unique",
    "NewTask.after",
    "NewTask.builds_on",
    "NewTask.environment",
    "NewTask.on",
    "NewTask.key",
    "NewTask.parent",
    "NewTask.request",
    "NewTask.step",
];

pub(super) struct Reading {
    /// A line for each row, under its table's name.
    pub(super) text: String,
    empty_tables: Vec<String>,
    seen: Tracer,
}

impl Reading {
    pub(super) fn of(view: &impl View) -> Self {
        let seen = Tracer::new(TracerConfig::default());
        let mut reading = Self { text: String::new(), empty_tables: Vec::new(), seen };
        for &table in Table::ALL {
            let rows = view.rows().scan(table, &KeyRange::all()).unwrap();
            reading.empty_tables.extend(rows.is_empty().then(|| format!("`{}`", table.name())));
            reading.text += &format!("[{}]\n", table.name());
            for (key, bytes) in rows {
                let value = reading.value(table, &key, &bytes);
                let value: String = value.chars().take(MAX_ROW_CHARS).collect();
                reading.text += format!("{} {value}", spelled(&key)).trim_end();
                reading.text.push('\n');
            }
        }
        reading
    }

    /// The tables with no row, the variants in no row, and the fields that are empty in every row.
    pub(super) fn missing(self) -> Vec<String> {
        let (mut missing, enums) = (self.empty_tables, stored_enums());
        for (name, container) in self.seen.registry_unchecked() {
            match container {
                ContainerFormat::Struct(fields) => missing.extend(
                    fields
                        .into_iter()
                        .filter(|field| field.value.clone().normalize().is_err())
                        .map(|field| format!("{name}.{}", field.name))
                        .filter(|field| !NEVER_STORED.contains(&field.as_str())),
                ),
                // Its other variant is for Windows.
                ContainerFormat::Enum(_) if name == "OsString" => {}
                ContainerFormat::Enum(seen) if name == "Result" => assert_eq!(seen.len(), 2),
                ContainerFormat::Enum(seen) => {
                    let all = enums.get(&name);
                    let all = all.unwrap_or_else(|| panic!("add `{name}` to `stored_enums`"));
                    let is_whole = |variant: &&String| {
                        seen.values().any(|seen| {
                            seen.name == **variant && seen.value.clone().normalize().is_ok()
                        })
                    };
                    let unseen = all.iter().filter(|variant| !is_whole(variant));
                    missing.extend(unseen.map(|variant| format!("{name}::{variant}")));
                }
                _ => {}
            }
        }
        missing
    }

    fn value(&mut self, table: Table, key: &[u8], bytes: &[u8]) -> String {
        let read = match table {
            Table::Meta if key == COUNTERS_KEY => Self::typed::<Counters>,
            Table::Meta if key == CALENDAR_KEY => Self::typed::<Leads>,
            Table::Meta if key == MASTER_KEY => return bytes.escape_ascii().to_string(),
            Table::Environments => return bytes.escape_ascii().to_string(),
            Table::EnvironmentKeys => Self::typed::<WrappedKey>,
            Table::Silences => Self::typed::<Silence>,
            Table::Cascades => Self::typed::<Cascade>,
            Table::Meta | Table::BlobShares => Self::typed::<u64>,
            Table::Tasks => Self::typed::<Task>,
            Table::Runs => Self::typed::<Run>,
            Table::Events => Self::typed::<Event>,
            Table::Keys => Self::typed::<(TaskId, u64)>,
            Table::Tallies => Self::typed::<Counts>,
            Table::Pauses => Self::typed::<Pause>,
            Table::Alerts => Self::typed::<Alert>,
            Table::Batches => Self::typed::<Batch>,
            Table::Staged => Self::typed::<Vec<BatchItem>>,
            Table::Parks => Self::typed::<Park>,
            Table::Usage => Self::typed::<Usage>,
            Table::Spending => Self::typed::<(Timestamp, Spending)>,
            Table::Schedules => Self::typed::<Schedule>,
            Table::Templates => Self::typed::<Template>,
            Table::Outboxes => Self::typed::<Outbox>,
            Table::Holdings => Self::typed::<Holdings>,
            Table::Calls => Self::typed::<Call>,
            Table::Rates => Self::typed::<u32>,
            Table::Recorded => Self::typed::<Recorded>,
            Table::Records => Self::typed::<Record>,
            Table::PoolSizes => Self::typed::<crate::PoolSize>,
            Table::Questions => Self::typed::<Question>,
            Table::Signals
            | Table::Logs
            | Table::Payloads
            | Table::Outputs
            | Table::Reports
            | Table::Memos
            | Table::Blobs => {
                return bytes.escape_ascii().to_string();
            }
            _ if bytes.is_empty() => return String::new(),
            _ => panic!("`{}` is no index, so give its rows' type here", table.name()),
        };
        read(self, table, bytes)
    }

    fn typed<T: Debug + DeserializeOwned + Serialize>(
        &mut self,
        table: Table,
        bytes: &[u8],
    ) -> String {
        let row: T = decode(table, bytes).unwrap();
        self.seen.trace_value(&mut Samples::new(), &row).unwrap();
        format!("{row:?}")
    }
}

/// The variants of each, by its name.
fn stored_enums() -> BTreeMap<String, Vec<String>> {
    BTreeMap::from([
        variants::<Assignee>(),
        variants::<Batch>(),
        variants::<Cascade>(),
        variants::<CatchUp>(),
        variants::<Decider>(),
        variants::<EventKind>(),
        variants::<FailureKind>(),
        variants::<Finding>(),
        variants::<FireOutcome>(),
        variants::<Hold>(),
        variants::<Kind>(),
        variants::<Loop>(),
        variants::<OnLost>(),
        variants::<Overlap>(),
        variants::<Pause>(),
        variants::<Permit>(),
        variants::<Reason>(),
        variants::<RunEnd>(),
        variants::<Status>(),
        variants::<StepKind>(),
        variants::<StuckAfter>(),
    ])
}

fn variants<T: DeserializeOwned>() -> (String, Vec<String>) {
    let mut tracer = Tracer::new(TracerConfig::default());
    let (Format::TypeName(name), _) = tracer.trace_simple_type::<T>().unwrap() else {
        panic!("it has no name");
    };
    let Some(ContainerFormat::Enum(variants)) = tracer.registry_unchecked().remove(&name) else {
        panic!("`{name}` is no enum");
    };
    (name, variants.into_values().map(|variant| variant.name).collect())
}

/// Each byte as itself or in hex, but a zero as a dot, since keys are mostly small numbers.
fn spelled(key: &[u8]) -> String {
    key.escape_ascii().to_string().replace('.', r"\x2e").replace(r"\x00", ".")
}
