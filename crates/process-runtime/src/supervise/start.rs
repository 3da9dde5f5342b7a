//! Finds a program and starts it, or says what to change.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use dispatch_state::{Environment, Failure, FailureKind};
use runtime::{Command, FALLBACK_SHELL, OsText, RunSpec, ShellText};
use rustix::fs::{Access, Mode};
use rustix::io::Errno;
use rustix::process::{Pid, umask};
use serde::{Deserialize, Serialize};

use super::bash;
use super::sandbox::Init;
use super::streams::Streams;
use crate::linux::{self, ProcessLimits};

/// Searched for a task that has no PATH, and for a shell that is not on the task's.
pub(super) const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const NEEDS_A_SHELL: &str = "a command line needs a shell, as with `--shell` or `sh -c`";
/// Python holds its output back when that goes to a pipe, and would look stuck with an empty log.
const UNBUFFERED: (&str, &str) = ("PYTHONUNBUFFERED", "1");

pub(super) struct Started {
    /// The command's first process or, in a sandbox, bubblewrap.
    pub(super) leader: Pid,
    pub(super) init: Option<Init>,
    pub(super) streams: Streams,
}

/// How a command is run otherwise than was asked.
#[derive(Serialize, Deserialize)]
pub(super) struct Remarks {
    /// Which of its submitter's limits it could not be given.
    pub(super) shortfall: Option<String>,
    /// How its script is run otherwise than usual.
    pub(super) note: Option<String>,
}

/// All that a program is started with, but its arguments.
struct Spawner<'a> {
    variables: BTreeMap<&'a OsStr, &'a OsStr>,
    stdio: [BorrowedFd<'a>; 3],
    mask: Option<Mode>,
    /// `None` if they are this process's own.
    limits: Option<ProcessLimits>,
    note: Option<&'static str>,
}

/// Starts a command or its check. A script writes the line that fails it to `failed_line`.
pub(super) fn start(
    command: &Command,
    environment: &Environment,
    stdio: [BorrowedFd<'_>; 3],
    failed_line: &Path,
) -> Result<(Pid, Remarks), Failure> {
    // A command and its check both start here, so this is where a run option takes effect. With a
    // sandbox, this process is already inside it.
    let RunSpec { cwd, env, shell, cwd_is_implied: _, check: _, sandbox: _, non_exhaustive: () } =
        command.spec();
    let folder = cwd.unwrap_or_default();
    let folder = folder.as_os_str();
    std::env::set_current_dir(folder).map_err(|error| {
        Failure::structural(format!(
            "cannot run in folder `{}`: {error}; make it, or change the task's `cwd`",
            folder.display()
        ))
    })?;
    let mut variables = BTreeMap::from([(UNBUFFERED.0.as_ref(), UNBUFFERED.1.as_ref())]);
    variables.extend(environment.iter());
    // `make` and others believe PWD, which still names the submitter's folder.
    variables.entry("PWD".as_ref()).and_modify(|stale| *stale = folder);
    variables.extend(env.iter().map(|(name, value)| (OsStr::new(name), OsStr::new(value))));
    let mask = variables.remove(OsStr::new(Command::UMASK_VARIABLE)).map(mask).transpose()?;
    let limits = variables.remove(OsStr::new(Command::LIMITS_VARIABLE)).map(limits).transpose()?;
    let limits = limits.filter(|wanted| wanted != ProcessLimits::at_start());

    let mut spawner = Spawner { variables, stdio, mask, limits, note: None };
    let argv: Vec<_> = command.argv.iter().map(OsText::as_os_str).collect();
    let leader = match (command.shell_text, argv.as_slice()) {
        (Some(form), [program, options @ .., text]) => {
            refuse_bash_in_sh(shell.as_deref(), text)?;
            spawner.run_text(program, options, text, form, failed_line)?
        }
        _ => spawner.run_program(&argv, shell.as_deref())?,
    };
    Ok((
        leader,
        Remarks { shortfall: spawner.shortfall(leader), note: spawner.note.map(Into::into) },
    ))
}

pub(super) fn cannot_open(error: io::Error) -> Failure {
    Failure::transient(format!("cannot open the command's streams: {error}"))
}

impl<'a> Spawner<'a> {
    fn run_program(&self, argv: &[&OsStr], shell: Option<&str>) -> Result<Pid, Failure> {
        let empty = || Failure::structural("the command is empty; name a program");
        let program = find(argv.first().ok_or_else(empty)?, self.path())?;
        let leader = match self.spawn(&program, argv)? {
            // As a shell does: a script without a `#!` line is a shell script.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NOEXEC) => {
                let name = shell.and_then(|shell| shell.split_whitespace().next()).unwrap_or("sh");
                let argv = [&[name.as_ref(), program.as_os_str()], &argv[1..]].concat();
                self.spawn(&self.find_shell(name.as_ref())?, &argv)?
            }
            leader => leader,
        };
        leader.map_err(|error| explain(&program, &error))
    }

    /// `options` ends in `-c`.
    fn run_text(
        &mut self,
        shell: &OsStr,
        options: &[&OsStr],
        text: &OsStr,
        form: ShellText,
        failed_line: &'a Path,
    ) -> Result<Pid, Failure> {
        let (mut argv, mut text, mut options) = (vec![shell], text.to_owned(), options);
        if bash::is_bash(shell, options) {
            // Whatever goes wrong with a plain line, bash is left to meet it, and say so in its words.
            if shell == "bash"
                && options.len() == 1
                && let Some(words) = bash::plain_words(text.as_bytes(), &self.variables)
                && let Ok(program) = find(words[0], self.path())
                && let Ok(leader) = self.spawn(&program, &words)?
            {
                return Ok(leader);
            }
            if !bash::is_bash(shell, &[]) {
                argv.extend(options.split_off_first());
            }
            // With a socket for input, or under ssh, it would read the user's start-up file.
            argv.push("--norc".as_ref());
            if form == ShellText::Script {
                self.variables.insert(bash::FAILED_LINE_VARIABLE.as_ref(), failed_line.as_os_str());
                let (strict, note) = bash::strict(text.as_bytes());
                (text, self.note) = (OsString::from_vec(strict), note);
            }
        }
        let program = self.find_shell(shell)?;
        let leader = self.spawn(&program, &[&argv, options, &[text.as_os_str()]].concat())?;
        leader.map_err(|error| explain(&program, &error))
    }

    fn find_shell(&self, name: &OsStr) -> Result<PathBuf, Failure> {
        let found = find(name, self.path()).or_else(|_| find(name, None)).ok();
        found.filter(|program| program.exists()).ok_or_else(|| {
            Failure::structural(format!(
                "the shell `{}` is not installed here; install it, or name another with `shell`",
                name.display()
            ))
        })
    }

    fn path(&self) -> Option<&OsStr> {
        self.variables.get(OsStr::new("PATH")).copied()
    }

    /// Starts the program. The outer error means a bad argument or variable, and the inner one that
    /// the system could not start it.
    fn spawn(&self, program: &Path, argv: &[&OsStr]) -> Result<io::Result<Pid>, Failure> {
        let argv = argv.iter().map(|word| c_string(word, "an argument"));
        let argv = argv.collect::<Result<Vec<_>, _>>()?;
        let environment = self.variables.iter().map(|(name, value)| variable(name, value));
        let environment = environment.collect::<Result<Vec<_>, _>>()?;
        let path = c_string(program.as_os_str(), "the program's path")?;
        // Only for the spawn: the keeper's own files must stay readable.
        let own = self.mask.map(umask);
        let leader = linux::spawn(&path, &argv, &environment, self.stdio, self.limits.as_ref());
        own.map(umask);
        Ok(leader)
    }

    /// Describes a limit of the submitter's that the command did not get. A privileged keeper can
    /// grant more than it has, so the leader's real limits are checked too.
    fn shortfall(&self, leader: Pid) -> Option<String> {
        let wanted = self.limits.as_ref()?;
        wanted.beyond(ProcessLimits::at_start())?;
        let lacking = wanted.beyond(&ProcessLimits::of(leader.as_raw_pid()).ok()?)?;
        Some(format!("it has the daemon's {lacking}, which is stricter than its submitter's"))
    }
}

/// Refuses `&>` under the fallback shell. Plain sh would put the command in the background, and
/// report success.
fn refuse_bash_in_sh(shell: Option<&str>, text: &OsStr) -> Result<(), Failure> {
    if shell == Some(FALLBACK_SHELL) && text.as_bytes().windows(2).any(|pair| pair == b"&>") {
        return Err(Failure::structural(
            "`&>` needs bash, which is not installed; write `> FILE 2>&1`",
        ));
    }
    Ok(())
}

fn limits(text: &OsStr) -> Result<ProcessLimits, Failure> {
    serde_json::from_slice(text.as_bytes()).map_err(|_| {
        Failure::structural(format!("`{}` is Dogwatch's own; unset it", Command::LIMITS_VARIABLE))
    })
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

fn variable(name: &OsStr, value: &OsStr) -> Result<CString, Failure> {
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
