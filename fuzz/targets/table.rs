//! A table file gives rows that each have a line and a cell for each column, or is refused.
#![no_main]

extern crate self as server;

mod error;
#[path = "../../crates/cli/src/table_file.rs"]
mod table_file;

mod api {
    pub(crate) use service::Table;
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(table) = error::read_as_a_file(bytes, table_file::read) {
        assert_eq!(table.rows.len(), table.lines.len());
        assert!(table.rows.iter().all(|row| row.len() == table.columns.len()));
    }
});
