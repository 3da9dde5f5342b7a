//! The scratch folder of one storm: a home, a copy of the program, and what the tasks write down.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::Result;

const FILES: [(&str, &str); 4] = [
    ("home/config.toml", include_str!("config.toml")),
    ("work.sh", include_str!("work.sh")),
    ("outer.yaml", include_str!("outer.yaml")),
    ("inner.yaml", include_str!("inner.yaml")),
];

pub(super) struct Site(PathBuf);

impl Site {
    /// The program is copied, so that a build during the storm changes nothing.
    pub(super) fn make(program: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("dogwatch-chaos-").tempdir()?;
        fs::copy(program, folder.path().join("dogwatch"))
            .map_err(|error| format!("cannot copy `{}`: {error}", program.display()))?;
        let site = Self(folder.keep());
        ["home", "locks"].iter().try_for_each(|name| fs::create_dir(site.path(name)))?;
        FILES.iter().try_for_each(|(name, text)| fs::write(site.path(name), text))?;
        ["starts", "overlaps"].iter().try_for_each(|name| fs::write(site.path(name), ""))?;
        Ok(site)
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub(super) fn dogwatch(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.path("dogwatch"));
        command
            .args(arguments)
            .current_dir(&self.0)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("DOGWATCH_HOME", self.path("home"))
            .env("DOGWATCH_AUTOSTART", "0")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub(super) fn serve(&self) -> Result<Child> {
        let log = File::options().create(true).append(true).open(self.path("daemon.log"))?;
        Ok(self.dogwatch(&["serve"]).stdout(Stdio::null()).stderr(log).spawn()?)
    }

    /// How many pieces of work have started at least once.
    pub(super) fn begun(&self) -> Result<usize> {
        Ok(fs::read_dir(self.path("locks"))?.count())
    }

    pub(super) fn remove(self) -> Result {
        Ok(fs::remove_dir_all(self.0)?)
    }
}
