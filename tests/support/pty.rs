//! Running a command on a terminal.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use super::{DEADLINE, Scratch};

impl Scratch {
    /// Runs a command that must succeed on a terminal of 24 by 60, and gives all that it drew.
    /// `on_screen` is called with what it has drawn so far, and gives the keys to type.
    pub(crate) fn on_terminal(
        &self,
        arguments: &[&str],
        mut on_screen: impl FnMut(&str) -> &'static str,
    ) -> String {
        let master =
            openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        tcsetwinsize(&master, Winsize { ws_row: 24, ws_col: 60, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
        let name = ptsname(&master, Vec::new()).unwrap();
        let side = || {
            File::options().read(true).write(true).open(OsStr::from_bytes(name.as_bytes())).unwrap()
        };
        let mut child = self
            .command(arguments)
            .env("TERM", "xterm")
            .stdin(side())
            .stdout(side())
            .stderr(side())
            .spawn()
            .unwrap();

        let (mut master, mut drawn, mut buffer) = (File::from(master), Vec::new(), [0; 4096]);
        let (began, patience) = (std::time::Instant::now(), Timespec::try_from(DEADLINE).unwrap());
        while poll(&mut [PollFd::new(&master, PollFlags::IN)], Some(&patience)) != Ok(0)
            && began.elapsed() < DEADLINE
            && let Ok(length @ 1..) = master.read(&mut buffer)
        {
            drawn.extend_from_slice(&buffer[..length]);
            master.write_all(on_screen(&String::from_utf8_lossy(&drawn)).as_bytes()).unwrap();
        }
        let drawn = String::from_utf8_lossy(&drawn).into_owned();
        if began.elapsed() >= DEADLINE {
            child.kill().unwrap();
        }
        assert!(child.wait().unwrap().success(), "{drawn}");
        drawn
    }
}
