//! Finds a program and starts it, or says what to change.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use dispatch_state::{Failure, FailureKind};
use runtime::{Command, OsText, RunSpec};
use rustix::fs::{Access, Mode};
use rustix::io::Errno;
use rustix::process::{Pid, umask};

use super::Job;
use super::streams::{Capture, Streams};
use crate::linux;

pub(super) const SHELL: &str = "/bin/sh";
/// Searched for a task that has no PATH.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const NEEDS_A_SHELL: &str = "a command line needs a shell, as with `--shell` or `sh -c`";

pub(super) struct Started {
    pub(super) leader: Pid,
    pub(super) streams: Streams,
}

pub(super) fn start(
    job: &Job,
    argv: &[OsText],
    stdin: Option<String>,
    capture: Capture,
) -> Result<Started, Failure> {
    // A command and its check both start here, so this is where a run option takes effect.
    let RunSpec { cwd, env, cwd_is_implied: _, check: _, non_exhaustive: () } = job.command.spec();
    let name =
        argv.first().ok_or_else(|| Failure::structural("the command is empty; name a program"))?;
    let folder = cwd.unwrap_or_default();
    let folder = folder.as_os_str();
    std::env::set_current_dir(folder).map_err(|error| {
        Failure::structural(format!(
            "cannot run in folder `{}`: {error}; make it, or change the task's `cwd`",
            folder.display()
        ))
    })?;
    let mut variables: BTreeMap<&OsStr, &OsStr> = job.environment.iter().collect();
    // `make` and others believe PWD, which still names the submitter's folder.
    variables.entry("PWD".as_ref()).and_modify(|stale| *stale = folder);
    variables.extend(env.iter().map(|(name, value)| (OsStr::new(name), OsStr::new(value))));

    let program = find(name.as_os_str(), variables.get(OsStr::new("PATH")).copied())?;
    let argv = argv.iter().map(|word| c_string(word.as_os_str(), "an argument"));
    let mut argv = argv.collect::<Result<Vec<_>, _>>()?;
    let mask = variables.remove(OsStr::new(Command::UMASK_VARIABLE)).map(mask).transpose()?;
    let environment = variables.into_iter().map(variable).collect::<Result<Vec<_>, _>>()?;
    let path = c_string(program.as_os_str(), "the program's path")?;

    let (streams, ends) =
        Streams::open(stdin, capture).map_err(|error| explain(&program, &error))?;
    let stdio = ends.each_ref().map(AsFd::as_fd);
    let spawn = |path: &CString, argv: &[CString]| {
        // Only for the spawn: the keeper's own files must stay readable.
        let own = mask.map(umask);
        let leader = linux::spawn(path, argv, &environment, stdio);
        if let Some(own) = own {
            umask(own);
        }
        leader
    };
    let mut leader = spawn(&path, &argv);
    // As a shell does: a script without a `#!` line is a shell script.
    if leader.as_ref().is_err_and(|error| Errno::from_io_error(error) == Some(Errno::NOEXEC)) {
        let shell = c_string(SHELL.as_ref(), "the shell's path")?;
        argv.splice(..1, [shell.clone(), path]);
        leader = spawn(&shell, &argv);
    }
    let leader = leader.map_err(|error| explain(&program, &error))?;
    Ok(Started { leader, streams })
}

fn find(name: &OsStr, path: Option<&OsStr>) -> Result<PathBuf, Failure> {
    if name.as_bytes().contains(&b'/') {
        return Ok(name.into());
    }
    let path = path.unwrap_or(DEFAULT_PATH.as_ref());
    let files = || {
        std::env::split_paths(path).map(|folder| folder.join(name)).filter(|file| file.is_file())
    };
    files()
        .find(|file| rustix::fs::access(file, Access::EXEC_OK).is_ok())
        // Starting this one will fail, with the better message.
        .or_else(|| files().next())
        .ok_or_else(|| {
            let advice = if name.as_bytes().contains(&b' ') {
                NEEDS_A_SHELL
            } else {
                "install it, or give its full path"
            };
            Failure::structural(format!(
                "program `{}` is not on the task's PATH; {advice}",
                name.display()
            ))
        })
}

fn explain(program: &Path, error: &io::Error) -> Failure {
    let name = program.display();
    Failure::structural(match Errno::from_io_error(error) {
        Some(Errno::NOENT) if program.exists() => format!(
            "the interpreter of `{name}` does not exist; check its `#!` line, and that it has no CRLF line ends"
        ),
        Some(Errno::NOENT) if program.as_os_str().as_bytes().contains(&b' ') => {
            format!("program `{name}` does not exist; check its path; {NEEDS_A_SHELL}")
        }
        Some(Errno::NOENT | Errno::NOTDIR) => {
            format!("program `{name}` does not exist; check its path, and the task's `cwd`")
        }
        Some(Errno::ACCESS) if program.is_dir() => format!("`{name}` is a folder; name a program"),
        Some(Errno::ACCESS) => {
            format!("program `{name}` is not executable; allow it with `chmod +x`")
        }
        Some(Errno::TOOBIG) => {
            format!(
                "the arguments and environment of `{name}` are too long; pass large data in a file"
            )
        }
        Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE | Errno::TXTBSY) => {
            return Failure::new(
                FailureKind::Transient,
                format!("cannot start `{name}` for now: {error}"),
            );
        }
        _ => format!("cannot start `{name}`: {error}"),
    })
}

fn variable((name, value): (&OsStr, &OsStr)) -> Result<CString, Failure> {
    let shown = name.display();
    if name.is_empty() || name.as_bytes()[1..].contains(&b'=') {
        return Err(Failure::structural(format!(
            "`{shown}` cannot name a variable; change the task's `env`"
        )));
    }
    CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())
        .map_err(|_| Failure::structural(format!("variable `{shown}` holds a NUL byte; remove it")))
}

fn mask(text: &OsStr) -> Result<Mode, Failure> {
    let bits = text.to_str().and_then(|text| u32::from_str_radix(text, 8).ok());
    bits.filter(|bits| *bits <= 0o777).map(Mode::from_raw_mode).ok_or_else(|| {
        Failure::structural(format!(
            "`{}` must be an octal umask, as in 022",
            Command::UMASK_VARIABLE
        ))
    })
}

fn c_string(text: &OsStr, what: &str) -> Result<CString, Failure> {
    CString::new(text.as_bytes())
        .map_err(|_| Failure::structural(format!("{what} holds a NUL byte; remove it")))
}
