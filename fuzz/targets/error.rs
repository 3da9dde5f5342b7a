//! Stands in for the binary's module of this name, so that its readers of files build alone.

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) enum Error {
    Usage(String),
}

/// Reads these bytes as a file. What is refused must be refused with a reason.
pub(crate) fn read_as_a_file<T>(
    bytes: &[u8],
    read: fn(&std::path::Path) -> Result<T>,
) -> Option<T> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    read(file.path()).inspect_err(|Error::Usage(why)| assert!(!why.is_empty())).ok()
}
