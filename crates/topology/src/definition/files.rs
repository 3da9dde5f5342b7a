//! Reads workflow files, from the disk or from memory.

use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use super::limits::MAX_FILE_BYTES;

/// Where workflow files come from.
pub(super) trait Files {
    /// The one name of the file at `path`, however it was reached. The files that it names are
    /// looked for beside this.
    fn identify(&self, path: &Path) -> PathBuf;

    /// Opens a file by the name that [`Files::identify`] gave.
    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + '_>>;
}

pub(super) struct Disk;

/// Files in memory, by name and text.
pub(super) struct InMemory<'a>(pub(super) &'a [(&'a str, &'a str)]);

impl Files for InMemory<'_> {
    fn identify(&self, path: &Path) -> PathBuf {
        let mut plain = PathBuf::new();
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir if plain.file_name().is_some() => _ = plain.pop(),
                other => plain.push(other),
            }
        }
        plain
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + '_>> {
        let found = self.0.iter().find(|(name, _)| self.identify(Path::new(name)) == path);
        Ok(Box::new(found.ok_or(io::ErrorKind::NotFound)?.1.as_bytes()))
    }
}

impl Files for Disk {
    fn identify(&self, path: &Path) -> PathBuf {
        // A pipe has no such name, and what else is wrong `open` reports.
        path.canonicalize().unwrap_or_else(|_| path.to_owned())
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Read + '_>> {
        Ok(Box::new(std::fs::File::open(path)?))
    }
}

pub(super) const TOO_LARGE: &str = "it is larger than 1 MiB, the limit for a workflow file";

pub(super) fn read_text(files: &dyn Files, path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    files
        .open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(TOO_LARGE.to_owned());
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|byte| *byte == b'\n').count();
        format!("line {line} is not UTF-8; save the file as UTF-8, not as UTF-16 or in a code page")
    })
}
