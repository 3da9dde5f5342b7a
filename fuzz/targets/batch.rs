//! A batch file gives commands that a shell can be handed, or is refused.
#![no_main]

#[path = "../../crates/cli/src/batch.rs"]
mod batch;
mod error;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for command in error::read_as_a_file(bytes, batch::read).unwrap_or_default() {
        let command = command.as_os_str().as_encoded_bytes();
        assert!(!command.is_empty() && !command.contains(&0));
    }
});
