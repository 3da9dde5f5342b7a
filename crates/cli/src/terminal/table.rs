//! Aligned columns. Every cell is made inert here, so no caller can forget to.

use std::fmt;

use comfy_table::{ColumnConstraint, ContentArrangement, Row, presets};

use super::text::inert;

/// A table with one line a row. On a terminal, its last column is cut to fit, and
/// neighbours that would then look alike lose the middle that they share.
pub(crate) struct Table {
    header: Vec<&'static str>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub(crate) fn new(header: &[&'static str]) -> Self {
        Self { header: header.to_vec(), rows: Vec::new() }
    }

    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| inert(&cell)).collect());
    }
}

impl fmt::Display for Table {
    /// Leaves out the columns that are empty in every row.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_used = |column: &usize| self.rows.iter().any(|row| !row[*column].is_empty());
        let used: Vec<usize> = (0..self.header.len()).filter(is_used).collect();

        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_truncation_indicator("…");
        // No cell holds this, so a cut falls mid-word and wastes no room.
        table.set_delimiter('\0');
        table.set_header(used.iter().map(|column| self.header[*column]));
        let Some((last, others)) = used.split_last() else { return f.write_str(&table.trim_fmt()) };
        let width_of = |column: &usize| {
            self.rows
                .iter()
                .map(|row| row[*column].chars().count())
                .fold(self.header[*column].len(), usize::max)
                + 2
        };
        let room = terminal_width().map_or(usize::MAX, |width| {
            usize::from(width).saturating_sub(others.iter().map(width_of).sum())
        });
        let ends =
            told_apart(&Vec::from_iter(self.rows.iter().map(|row| row[*last].as_str())), room);
        for (cells, end) in self.rows.iter().zip(&ends) {
            let mut row = Row::from(others.iter().map(|column| &cells[*column]).chain([end]));
            row.max_height(1);
            table.add_row(row);
        }
        for (place, column) in table.column_iter_mut().enumerate() {
            let is_last = place + 1 == used.len();
            column.set_padding((0, if is_last { 0 } else { 2 }));
            if !is_last {
                column.set_constraint(ColumnConstraint::ContentWidth);
            }
        }
        if let Some(width) = terminal_width() {
            table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
        }
        f.write_str(&table.trim_fmt())
    }
}

/// One line for each name that has a value, with the values aligned.
pub(crate) fn fields(fields: &[(&str, Option<String>)]) -> String {
    let given = || fields.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
    let width = given().map(|(name, _)| name.len()).max().unwrap_or(0);
    let lines: Vec<_> =
        given().map(|(name, value)| format!("{name:width$}  {}", inert(value))).collect();
    lines.join("\n")
}

/// Shortens what neighbours begin with, where they would differ only near or past a cut at `room`.
fn told_apart(cells: &[&str], room: usize) -> Vec<String> {
    let shared =
        |one: &str, other: &str| one.chars().zip(other.chars()).take_while(|(a, b)| a == b).count();
    let (kept, mut shown) = (room / 4, Vec::new());
    for alike in cells.chunk_by(|one, next| shared(one, next) > room / 2) {
        let common =
            alike.iter().filter(|cell| **cell != alike[0]).map(|cell| shared(cell, alike[0])).min();
        let common = common.filter(|_| alike.iter().any(|cell| cell.chars().count() > room));
        // From the start of the word that differs, unless that is far back.
        let word = |common: usize| {
            (common - kept..common).rfind(|place| alike[0].chars().nth(*place) == Some(' '))
        };
        let resumed = common
            .map(|common| word(common).unwrap_or(common - kept))
            .filter(|resumed| *resumed > kept + 1);
        shown.extend(alike.iter().map(|cell| match resumed {
            Some(resumed) => {
                cell.chars().take(kept).chain(['…']).chain(cell.chars().skip(resumed)).collect()
            }
            None => (*cell).to_owned(),
        }));
    }
    shown
}

fn terminal_width() -> Option<u16> {
    let size = rustix::termios::tcgetwinsize(std::io::stdout()).ok()?;
    Some(size.ws_col).filter(|columns| *columns > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn titles_that_differ_only_past_the_cut_show_where_they_differ() {
        let long =
            |seed| format!("python train.py --config experiments/base.yaml --seed {seed} --fast");
        let (one, two) = (long(11), long(12));
        let cells = [&*one, &two, "make test"];
        assert_eq!(
            told_apart(&cells, 32),
            ["python t… 11 --fast", "python t… 12 --fast", "make test"]
        );
        assert_eq!(told_apart(&cells, 80), cells);
        assert_eq!(told_apart(&[&one, &one], 32), [&*one, &one]);
    }
}
