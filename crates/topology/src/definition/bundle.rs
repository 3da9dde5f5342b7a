//! A workflow file and all that it names, in the form that is submitted and stored.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files::{self, Disk, Files};
use super::limits::{MAX_BUNDLE_BYTES, MAX_FILE_BYTES, MAX_FILES};
use super::problems::{Report, quoted};
use super::reader::Reader;
use super::yaml::ExpandedSize;
use super::{Compiled, Names, Problems, links};

/// The source text of a workflow file and of every file that it names, each once.
///
/// It serialises as `{"files": [{"name", "source", "links"}]}`. The root comes first, and `links`
/// maps each `workflow:` path, as written, to an index. Deserialising checks nothing:
/// call [`Bundle::compile`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bundle {
    files: Vec<File>,
}

impl Bundle {
    /// Reads and checks the file at `path` and every file that it names.
    ///
    /// # Errors
    /// When a file cannot be read, or as for [`compile`](Self::compile).
    pub fn load(path: impl AsRef<Path>, names: &Names) -> Result<Self, Problems> {
        Self::load_from(&Disk, path, names)
    }

    /// Creates a bundle of one file that names no other. It is not checked until it is compiled.
    pub fn from_source(name: impl Into<String>, source: impl Into<String>) -> Self {
        Self { files: vec![File::new(name.into(), source.into())] }
    }

    /// Creates and checks a bundle from `(name, text)` pairs, the root file first. A `workflow:` path
    /// is relative to the name of the file that holds it.
    ///
    /// # Errors
    /// When a file is missing, or as for [`compile`](Self::compile).
    pub fn from_sources(sources: &[(&str, &str)], names: &Names) -> Result<Self, Problems> {
        Self::load_from(
            &files::InMemory(sources),
            sources.first().map_or("", |(root, _)| root),
            names,
        )
    }

    /// Parses and checks every file in the bundle, without touching the disk.
    ///
    /// # Errors
    /// When a file is invalid or passes a limit. The error lists the problems with their lines.
    pub fn compile(&self, names: &Names) -> Result<Compiled, Problems> {
        self.compile_into(Report::default(), names)
    }

    /// Compiles files that were stored, without the checks that an earlier release did not make.
    pub(crate) fn compile_stored(&self, names: &Names) -> Result<Compiled, Problems> {
        self.compile_into(Report::of_stored_files(), names)
    }

    /// True if the two differ in nothing but their files' names.
    pub(crate) fn has_sources_of(&self, other: &Self) -> bool {
        self.files.iter().map(File::text).eq(other.files.iter().map(File::text))
    }

    fn compile_into(&self, report: Report, names: &Names) -> Result<Compiled, Problems> {
        let Some(root) = self.files.first() else {
            return Err(Problems::whole_file("bundle", "it holds no file"));
        };
        if let Some(file) = self.files.iter().find(|file| file.source.len() > MAX_FILE_BYTES) {
            return Err(Problems::whole_file(&file.name, files::TOO_LARGE));
        }
        check_total(&self.files, None).map_err(|cause| Problems::whole_file(&root.name, &cause))?;
        assemble(&mut self.files.as_slice(), names, report)
    }

    fn load_from(
        origin: &dyn Files,
        path: impl AsRef<Path>,
        names: &Names,
    ) -> Result<Self, Problems> {
        let path = path.as_ref();
        let mut loading = Loading { origin, files: Vec::new(), identities: Vec::new() };
        loading.add(path, path).map_err(|cause| {
            Problems::whole_file(&path.to_string_lossy(), &format!("cannot read the file: {cause}"))
        })?;
        assemble(&mut loading, names, Report::default())?;
        Ok(Self { files: loading.files })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct File {
    pub(super) name: String,
    source: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    links: BTreeMap<String, usize>,
}

impl File {
    fn new(name: String, source: String) -> Self {
        Self { name, source, links: BTreeMap::new() }
    }

    /// The source without its byte order mark. Every offset counts from here.
    pub(super) fn text(&self) -> &str {
        self.source.trim_start_matches('\u{feff}')
    }
}

/// A bundle that is complete, or one that grows as its links are followed.
trait Sources {
    fn files(&self) -> &[File];
    fn follow(&mut self, from: usize, written: &str) -> Result<usize, String>;
}

impl Sources for &[File] {
    fn files(&self) -> &[File] {
        self
    }

    fn follow(&mut self, from: usize, written: &str) -> Result<usize, String> {
        let target = self[from].links.get(written).copied();
        target
            .filter(|target| *target < self.len())
            .ok_or_else(|| "it is not in the bundle".to_owned())
    }
}

struct Loading<'a> {
    origin: &'a dyn Files,
    files: Vec<File>,
    identities: Vec<PathBuf>,
}

impl Loading<'_> {
    fn add(&mut self, name: &Path, path: &Path) -> Result<usize, String> {
        let identity = self.origin.identify(path);
        if let Some(index) = self.identities.iter().position(|known| *known == identity) {
            return Ok(index);
        }
        let source = files::read_text(self.origin, &identity)?;
        let file = File::new(name.to_string_lossy().into_owned(), source);
        check_total(&self.files, Some(&file))?;
        self.files.push(file);
        self.identities.push(identity);
        Ok(self.files.len() - 1)
    }
}

impl Sources for Loading<'_> {
    fn files(&self) -> &[File] {
        &self.files
    }

    fn follow(&mut self, from: usize, written: &str) -> Result<usize, String> {
        let beside = |file: &Path| file.parent().unwrap_or(file).join(written);
        let name: PathBuf = beside(Path::new(&self.files[from].name)).components().collect();
        let target = self.add(&name, &beside(&self.identities[from]))?;
        self.files[from].links.insert(written.to_owned(), target);
        Ok(target)
    }
}

fn check_total(files: &[File], another: Option<&File>) -> Result<(), String> {
    let sizes = || files.iter().chain(another).map(|file| file.source.len());
    if sizes().count() > MAX_FILES {
        return Err(format!("a workflow may use at most {MAX_FILES} files"));
    }
    if sizes().sum::<usize>() > MAX_BUNDLE_BYTES {
        let limit = MAX_BUNDLE_BYTES >> 20;
        return Err(format!("a workflow's files may hold at most {limit} MiB together"));
    }
    Ok(())
}

/// Reads each file once, however many name it, and then checks what lies between the files.
fn assemble(
    sources: &mut dyn Sources,
    names: &Names,
    mut report: Report,
) -> Result<Compiled, Problems> {
    let mut size = ExpandedSize::default();
    let mut drafts = Vec::new();
    while let Some(file) = sources.files().get(drafts.len()) {
        let index = drafts.len();
        let mut draft = Reader::new(index, file, names, &mut report).read_file(&mut size);
        for call in &mut draft.calls {
            if report.is_full() {
                break;
            }
            match sources.follow(index, &call.path) {
                Ok(target) => call.target = Some(target),
                Err(cause) => {
                    report.error(call.place, format!("cannot read {}: {cause}", quoted(&call.path)))
                }
            }
        }
        drafts.push(draft);
    }
    links::check(&drafts, sources.files(), &mut report);
    let warnings = report.finish(sources.files())?;
    let workflows = drafts.into_iter().filter_map(links::Draft::link).collect();
    Ok(Compiled { workflows, warnings })
}
