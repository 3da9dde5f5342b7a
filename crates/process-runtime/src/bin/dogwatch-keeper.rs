//! The keeper as a program of its own, for `Keeper::at`.

use std::io::Write;
use std::process::ExitCode;

fn main() -> ExitCode {
    process_runtime::keep_if_asked();
    let _ = writeln!(
        std::io::stderr(),
        "dogwatch-keeper watches runs, and is started by Dogwatch, not by hand"
    );
    ExitCode::from(2)
}
