//! Table files: CSV as spreadsheets save it, or JSON Lines.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use csv::{ReaderBuilder, StringRecord};
use dispatch_state::MAX_BATCH_TASKS;
use serde_json::value::RawValue;
use server::api::Table;

use crate::error::{Error, Result};

const MAX_FILE_MIB: u64 = 256;
/// The delimiters that are tried. If several split the header equally, the last wins.
const DELIMITERS: [u8; 4] = *b"|\t;,";
/// How many rows are looked at to tell a title from a header of one column.
const SAMPLE_ROWS: usize = 20;

/// Reads the table in a file, or in standard input for `-`.
pub(crate) fn read(path: &Path) -> Result<Table> {
    let (name, table) = if path == "-" {
        ("standard input".into(), table(io::stdin()))
    } else {
        (path.display().to_string(), File::open(path).map_err(Fault::from).and_then(table))
    };
    table.map_err(|fault| Error::Usage(format!("{name}: {fault}; nothing was added")))
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error(transparent)]
    Csv(#[from] csv::Error),
    #[error("line {0} {1}")]
    Line(u64, String),
    #[error("too large: the limits are 1,000,000 rows and {MAX_FILE_MIB} MiB")]
    TooLarge,
    #[error("it needs a line that names the columns, and rows below that")]
    Empty,
    #[error("it is a JSON array; write one object on each line, as `jq -c '.[]'` does")]
    Array,
}

fn table(source: impl Read) -> Result<Table, Fault> {
    let mut bytes = Vec::new();
    if source.take((MAX_FILE_MIB << 20) + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_MIB << 20 {
        return Err(Fault::TooLarge);
    }
    let text = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let good = text.find('\0').unwrap_or(text.len());
    if good < bytes.len() {
        let line = text[..good].split('\n').count() as u64;
        return Err(Fault::Line(line, "is not UTF-8 text; save the file as CSV in UTF-8".into()));
    }
    // A byte order mark is dropped from any line, because files get joined with `cat`.
    let text =
        text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace("\n\u{feff}", "\n");
    let table = match text.trim_start().as_bytes() {
        [b'{', ..] => json_lines(&text)?,
        [b'[', rest @ ..] if rest.trim_ascii_start().starts_with(b"{") => return Err(Fault::Array),
        _ => separated(&text)?,
    };
    if table.rows.is_empty() { Err(Fault::Empty) } else { Ok(table) }
}

fn push(table: &mut Table, line: u64, cells: Vec<String>) -> Result<(), Fault> {
    table.rows.push(cells);
    table.lines.push(line);
    if table.rows.len() > MAX_BATCH_TASKS { Err(Fault::TooLarge) } else { Ok(()) }
}

/// A value that is no string keeps its spelling, and `null` is empty.
fn json_lines(text: &str) -> Result<Table, Fault> {
    let mut table = Table::default();
    for (line, text) in (1..).zip(text.lines()).filter(|(_, text)| !text.trim().is_empty()) {
        let object: BTreeMap<String, &RawValue> = serde_json::from_str(text).map_err(|error| {
            Fault::Line(
                line,
                format!("is not one whole JSON object: see its column {}", error.column()),
            )
        })?;
        if table.rows.is_empty() {
            table.columns = object.keys().cloned().collect();
        }
        let missing = table.columns.iter().find(|name| !object.contains_key(*name));
        if let Some(name) = missing
            .or_else(|| object.keys().find(|name| table.columns.binary_search(name).is_err()))
        {
            return Err(Fault::Line(
                line,
                format!(
                    "and the first differ in `{name}`; give each line every key, with null for no value"
                ),
            ));
        }
        let cell = |value: &&RawValue| match serde_json::from_str::<Option<String>>(value.get()) {
            Ok(text) => text.unwrap_or_default(),
            Err(_) => value.get().into(),
        };
        push(&mut table, line, object.values().map(cell).collect())?;
    }
    Ok(table)
}

/// The delimiter is the one that splits the header best, unless Excel's `sep=` line names it.
fn separated(text: &str) -> Result<Table, Fault> {
    let (named, text) = match text.as_bytes() {
        [b's', b'e', b'p', b'=', named, b'\n', ..] => (Some(*named), &text[5..]),
        _ => (None, text),
    };
    let width = |delimiter: &u8| {
        records(text, *delimiter).next().map(|it| it.map_or(0, |(_, header)| header.len()))
    };
    let delimiter = named.or(DELIMITERS.into_iter().max_by_key(width)).unwrap_or(b',');
    check_quotes(text, delimiter)?;
    let mut rows = records(text, delimiter);
    let (first, header) = rows.next().ok_or(Fault::Empty)??;
    let not_a_header = || format!("line {first} must name the columns, with no title above it");
    if header.len() == 1 && named.is_none() && has_columns_below(text) {
        return Err(Fault::Line(first, "names one column, and the lines below have more; delete a title above the header, or put each cell in quotes".into()));
    }
    // A header such as `a, b` shows that the spaces around cells are only for the eye.
    let is_padded = header.iter().skip(1).any(|name| name.starts_with(' '));
    let names = Vec::from_iter(header.iter().map(str::trim));
    let needed = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    let mut table = Table::default();
    table.columns =
        names.iter().filter(|name| !name.is_empty()).map(|name| (*name).into()).collect();
    for row in rows {
        let (line, row) = row?;
        let is_named = |place: usize| names.get(place).is_some_and(|name| !name.is_empty());
        // An unnamed first column is the row numbers that pandas and R write.
        let stray = row
            .iter()
            .enumerate()
            .skip(1)
            .find(|(place, cell)| !is_named(*place) && !cell.trim().is_empty());
        let fault = if let Some((place, _)) = stray {
            format!(
                "has a value in column {}, which has no name; {}, and a cell with `{}` needs quotes",
                place + 1,
                not_a_header(),
                delimiter.escape_ascii()
            )
        } else if row.len() < needed {
            format!("has {} of the {needed} cells that line {first} names", row.len())
        } else if row.iter().map(str::trim).eq(names.iter().copied()) {
            "repeats the header".into()
        } else {
            let cells = row.iter().enumerate().filter(|(place, _)| is_named(*place));
            if is_padded
                && let Some((_, cell)) = cells
                    .clone()
                    .find(|(_, cell)| cell.starts_with(' ') && cell.trim_start().starts_with('"'))
            {
                return Err(Fault::Line(
                    line,
                    format!("has a space before the quote in `{cell}`; remove it"),
                ));
            }
            push(
                &mut table,
                line,
                cells.map(|(_, cell)| if is_padded { cell.trim() } else { cell }.into()).collect(),
            )?;
            continue;
        };
        return Err(Fault::Line(line, fault));
    }
    Ok(table)
}

/// True if the lines below the first all have several cells, and equally many.
fn has_columns_below(text: &str) -> bool {
    [b';', b'\t'].into_iter().any(|delimiter| {
        let rows = records(text, delimiter).skip(1).take(SAMPLE_ROWS).flatten();
        let widths = Vec::from_iter(rows.map(|(_, row)| row.len()));
        widths.len() > 1 && widths.iter().all(|width| *width > 1 && *width == widths[0])
    })
}

/// Lists the rows that are not empty, each with the line at which it begins.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = Result<(u64, StringRecord), Fault>> {
    let reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let numbered = reader.into_records().map(|row| {
        let row = row?;
        // The reader's position is before the blank lines that it has skipped.
        let line = row.position().map_or(0, |at| {
            at.line()
                + text.bytes().skip(at.byte() as usize).take_while(|byte| *byte == b'\n').count()
                    as u64
        });
        Ok((line, row))
    });
    numbered.filter(|row| !row.as_ref().is_ok_and(|(_, row)| row.as_slice().trim().is_empty()))
}

/// The reader takes any quoting, so a stray quote would silently join rows into one cell.
fn check_quotes(text: &str, delimiter: u8) -> Result<(), Fault> {
    let (mut bytes, mut line, mut is_at_start) = (text.bytes().peekable(), 1, true);
    let ends_a_cell = |byte: u8| [delimiter, b'\n', b'\r'].contains(&byte);
    while let Some(byte) = bytes.next() {
        line += u64::from(byte == b'\n');
        if std::mem::replace(&mut is_at_start, ends_a_cell(byte)) && byte == b'"' {
            let opened = line;
            loop {
                match bytes.next() {
                    None => {
                        return Err(Fault::Line(
                            opened,
                            "opens a quote that is never closed".into(),
                        ));
                    }
                    Some(b'"') if bytes.next_if_eq(&b'"').is_none() => break,
                    Some(byte) => line += u64::from(byte == b'\n'),
                }
            }
            if bytes.peek().is_some_and(|byte| !ends_a_cell(*byte)) {
                return Err(Fault::Line(opened, "opens a quote that has text after its end; put the whole cell in quotes, and double those inside".into()));
            }
        }
    }
    Ok(())
}
