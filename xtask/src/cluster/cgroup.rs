//! A cgroup below our own, which holds all that the cluster tests start.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use procfs::process::Process;

use crate::{Result, child};

pub(super) struct Cgroup(PathBuf);

impl Cgroup {
    pub(super) fn make(name: &OsStr) -> Result<Self> {
        let cgroup = Self(own_folder()?.join(name));
        fs::create_dir_all(cgroup.inner())
            .map_err(|error| format!("cannot make the cgroup `{}`: {error}", cgroup.0.display()))?;
        Ok(cgroup)
    }

    /// Where the processes go. Its parent hands it no controllers, on any machine. Nomad then moves
    /// no task to a cgroup of its choosing, and so a test can freeze a client with all its tasks.
    pub(super) fn inner(&self) -> PathBuf {
        self.0.join("inner")
    }

    /// Kills what is in it, frozen or not.
    pub(super) fn remove(&self) -> Result {
        fs::write(self.0.join("cgroup.kill"), "1")?;
        child::until("the cluster's processes are dead", || {
            Ok(fs::read_to_string(self.0.join("cgroup.events"))?.contains("populated 0"))
        })?;
        Ok(remove_tree(&self.0)?)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = self.remove();
    }
}

fn own_folder() -> Result<PathBuf> {
    let missing = "the cluster tests need cgroups of version 2, and none are mounted";
    let myself = Process::myself()?;
    let mount = myself.mountinfo()?.into_iter().find(|mount| mount.fs_type == "cgroup2");
    let own = myself.cgroups()?.into_iter().find(|cgroup| cgroup.hierarchy == 0);
    let (mount, own) = mount.zip(own).ok_or(missing)?;
    Ok(mount.mount_point.join(Path::new(&own.pathname).strip_prefix(&mount.root)?))
}

/// A cgroup's files cannot be removed; they go with their folder.
fn remove_tree(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_tree(&entry.path())?;
        }
    }
    fs::remove_dir(folder)
}
