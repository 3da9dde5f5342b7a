//! What `work.sh` writes down about itself, and the gates that hold it up.

use std::fs::{self, File};
use std::path::PathBuf;

use crate::support::eventually;

pub(crate) struct Witness(PathBuf);

/// The work of this name, or any that is given this gate, waits until it is opened.
pub(crate) struct Gate(File);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Start {
    pub(crate) name: String,
    pub(crate) task: String,
    pub(crate) attempt: u32,
    pub(crate) node: String,
}

impl Witness {
    pub(crate) fn in_folder(folder: PathBuf) -> Self {
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("work.sh"), include_str!("work.sh")).unwrap();
        Self(folder)
    }

    pub(crate) fn script(&self) -> String {
        self.0.join("work.sh").display().to_string()
    }

    pub(crate) fn gate(&self, name: &str) -> Gate {
        let file = File::create(self.0.join(format!("{name}.gate"))).unwrap();
        file.lock().unwrap();
        Gate(file)
    }

    pub(crate) fn starts(&self) -> Vec<Start> {
        let start = |line: &String| {
            let [name, task, attempt, node] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("bad line {line:?}");
            };
            let attempt = attempt.parse().unwrap();
            Start { name: name.into(), task: task.into(), attempt, node: node.into() }
        };
        self.lines("starts").iter().map(start).collect()
    }

    /// The attempt that each start of this work believed itself to be.
    pub(crate) fn attempts(&self, name: &str) -> Vec<u32> {
        let starts = self.starts().into_iter().filter(|start| start.name == name);
        starts.map(|start| start.attempt).collect()
    }

    pub(crate) fn finishes(&self) -> Vec<String> {
        self.lines("finishes")
    }

    /// Whether any process of this work is left. Looking takes no lock, which work might run into.
    pub(crate) fn is_alive(&self, name: &str) -> bool {
        let lock = self.0.join(format!("{name}.lock"));
        let holds = |process: fs::DirEntry| fs::read_link(process.path().join("fd/9"));
        fs::read_dir("/proc").unwrap().flatten().flat_map(holds).any(|file| file == lock)
    }

    #[track_caller]
    pub(crate) fn await_start(&self, name: &str, attempt: u32) -> Start {
        let find = || self.starts().into_iter().find(|it| it.name == name && it.attempt == attempt);
        eventually(&format!("attempt {attempt} of {name} starts"), || find().is_some());
        find().unwrap()
    }

    /// Fails as soon as there is an overlap, and not only once the wait has run out.
    #[track_caller]
    pub(crate) fn without_overlap_until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        eventually(what, || !self.lines("overlaps").is_empty() || holds());
        self.expect_no_overlap();
    }

    #[track_caller]
    pub(crate) fn expect_no_overlap(&self) {
        assert_eq!(self.lines("overlaps"), [""; 0], "work has overlapped itself");
    }

    fn lines(&self, file: &str) -> Vec<String> {
        let text = fs::read_to_string(self.0.join(file)).unwrap_or_default();
        text.split_inclusive('\n')
            .filter_map(|line| line.strip_suffix('\n'))
            .map(Into::into)
            .collect()
    }
}

impl Gate {
    pub(crate) fn open(&self) {
        self.0.unlock().unwrap();
    }
}
