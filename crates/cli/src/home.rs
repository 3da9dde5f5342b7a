//! The folder that one daemon and its clients share.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use rustix::process::geteuid;

use crate::error::{Error, Result};
use crate::terminal;

const LAST_CONFIG: &str = "last-config";
const PRIVATE: u32 = 0o700;
const STICKY: u32 = 0o1000;

/// Where a daemon keeps everything.
#[derive(Clone, Debug)]
pub(crate) struct Home {
    folder: PathBuf,
    /// Whether the folder was named, by the flag or the variable.
    named: bool,
    /// The config file that the user named.
    config: Option<PathBuf>,
}

impl Home {
    /// Works out the paths, and touches nothing.
    pub(crate) fn locate(flag: Option<PathBuf>, config: Option<PathBuf>) -> Result<Self> {
        let named = flag.or_else(|| variable("DOGWATCH_HOME").map(PathBuf::from));
        let folder = named.clone().or_else(default_folder);
        let folder = folder.ok_or_else(|| {
            Error::Usage("there is no home folder; pass --home DIR or set DOGWATCH_HOME".into())
        })?;
        let config = config.as_deref().map(absolute).transpose()?;
        Ok(Self { folder: absolute(&folder)?, named: named.is_some(), config })
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn is_named(&self) -> bool {
        self.named
    }

    pub(crate) fn layout(&self) -> service::Folder {
        service::Folder::new(&self.folder)
    }

    pub(crate) fn ledger(&self) -> PathBuf {
        self.layout().ledger()
    }

    /// For a command that must not make a ledger by asking a daemon about it.
    pub(crate) fn require_ledger(&self) -> Result<()> {
        use io::ErrorKind::{NotADirectory, NotFound};
        match self.ledger().symlink_metadata() {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => {
                let (ledger, advice) =
                    (self.ledger(), "if this home is new, `dogwatch status` makes one");
                Err(Error::Failed(format!(
                    "there is no ledger at `{}`; {advice}",
                    ledger.display()
                )))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn socket(&self) -> PathBuf {
        self.layout().socket()
    }

    pub(crate) fn daemon_log(&self) -> PathBuf {
        self.folder.join("daemon.log")
    }

    pub(crate) fn token(&self) -> PathBuf {
        self.layout().token()
    }

    /// The port of the last link that `ui` gave.
    pub(crate) fn ui_port(&self) -> PathBuf {
        self.folder.join("ui.port")
    }

    /// Reads the port of the last link that `ui` printed.
    pub(crate) fn last_ui_port(&self) -> Option<u16> {
        std::fs::read_to_string(self.ui_port()).ok()?.trim().parse().ok()
    }

    /// The config file that the user named, which must exist.
    pub(crate) fn named_config(&self) -> Option<&Path> {
        self.config.as_deref()
    }

    /// That file, or else the one that is read if it exists.
    pub(crate) fn config(&self) -> Option<PathBuf> {
        // The default home has its config in the XDG folder even when it is named, since every run
        // and notifier is given its home by name.
        let folder = match default_folder() {
            Some(default) if default == self.folder => xdg_folder("XDG_CONFIG_HOME", ".config"),
            _ => Some(self.folder.clone()),
        };
        self.config.clone().or(folder.map(|folder| folder.join("config.toml")))
    }

    /// Remembers which file `--config` named for this daemon, if any.
    pub(crate) fn note_config(&self) -> io::Result<()> {
        let link = self.folder.join(LAST_CONFIG);
        if fs::read_link(&link).ok() == self.config {
            return Ok(());
        }
        let _ = fs::remove_file(&link);
        self.config.iter().try_for_each(|file| std::os::unix::fs::symlink(file, &link))
    }

    /// This home with the config of its last daemon, unless another is named. A command that
    /// happens to start a daemon must not give it other ages for retention, or no agents.
    pub(crate) fn as_last_served(&self) -> Result<Self> {
        let link = self.folder.join(LAST_CONFIG);
        match fs::read_link(&link).ok().filter(|_| self.config.is_none()) {
            Some(file) if !file.exists() => Err(Error::Usage(format!(
                "the last daemon's config, `{}`, is gone; pass --config, or remove `{}`",
                file.display(),
                link.display()
            ))),
            last => Ok(Self { config: self.config.clone().or(last), ..self.clone() }),
        }
    }

    /// The flags that lead another process, in any folder, to this home and its config file.
    pub(crate) fn flags(&self) -> Vec<OsString> {
        let home = self.named.then(|| ["--home".into(), self.folder.clone().into()]);
        let config = self.config.clone().map(|file| ["--config".into(), file.into()]);
        home.into_iter().chain(config).flatten().collect()
    }

    /// Makes the folder if it is missing, and private: whoever reaches the socket can run commands.
    pub(crate) fn prepare(&self) -> Result<()> {
        let prepare = || {
            if self.folder.is_file() {
                return Err(io::Error::other("it is a file, not a folder"));
            }
            DirBuilder::new().recursive(true).mode(PRIVATE).create(&self.folder)?;
            let found = self.folder.metadata()?;
            if found.mode() & STICKY != 0 || found.uid() != geteuid().as_raw() {
                return Err(io::Error::other(
                    "it is shared or another user's; name one of your own",
                ));
            }
            if found.mode() & 0o777 != PRIVATE {
                fs::set_permissions(&self.folder, Permissions::from_mode(PRIVATE))?;
                terminal::note(format_args!(
                    "changed the mode of `{}` from {:04o} to {PRIVATE:04o}, since a home must be private",
                    self.folder.display(),
                    found.mode() & 0o7777
                ));
            }
            Ok(())
        };
        prepare().map_err(|error| {
            Error::Usage(format!("cannot use `{}` as the home: {error}", self.folder.display()))
        })
    }

    /// The process id of the home's daemon; 0 if it is in another pid namespace.
    pub(crate) fn daemon_pid(&self) -> Option<u32> {
        self.layout().occupant()
    }

    /// Refuses to start a daemon in the home of a program with handlers of its own.
    pub(crate) fn must_not_be_embedded(&self) -> Result<()> {
        let mark = dispatcher::embedded_mark(&self.ledger());
        let Ok(program) = fs::read(&mark) else { return Ok(()) };
        Err(Error::Unreachable(format!(
            "`{}` belongs to `{}`, which is not serving it; start that, or remove `{}` if it no longer does",
            self.folder.display(),
            String::from_utf8_lossy(&program),
            mark.display()
        )))
    }
}

/// A variable of this process. An empty one counts as unset.
pub(crate) fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

pub(crate) fn absolute(path: &Path) -> Result<PathBuf> {
    path::absolute(path)
        .map_err(|error| Error::Usage(format!("cannot use `{}`: {error}", path.display())))
}

fn default_folder() -> Option<PathBuf> {
    xdg_folder("XDG_STATE_HOME", ".local/state")
}

/// Our folder below an XDG base folder. A relative path in the variable is ignored, as XDG requires.
fn xdg_folder(name: &str, default: &str) -> Option<PathBuf> {
    let set = variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(set.or_else(|| Some(std::env::home_dir()?.join(default)))?.join("dogwatch"))
}

/// The token of the run that this process is part of. A worker that has only exported a token is
/// not inside a run.
pub(crate) fn enclosing_run_token() -> Option<String> {
    variable("DOGWATCH_TASK").and(variable("DOGWATCH_RUN_TOKEN"))?.into_string().ok()
}

pub(crate) fn is_inside_a_run_of(home: &Home) -> bool {
    enclosing_run_token().and(variable("DOGWATCH_HOME")).is_some_and(|own| own == home.folder())
}
