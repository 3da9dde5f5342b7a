//! Aligned columns. Every cell is made inert here, so no caller can forget to.

use std::fmt;

use comfy_table::{ColumnConstraint, ContentArrangement, Row, presets};

use super::text::inert;

/// A table with one line a row. On a terminal, its last column is cut to fit.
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
        for cells in &self.rows {
            let mut row = Row::from(used.iter().map(|column| &cells[*column]));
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

fn terminal_width() -> Option<u16> {
    let size = rustix::termios::tcgetwinsize(std::io::stdout()).ok()?;
    Some(size.ws_col).filter(|columns| *columns > 0)
}
