//! Whatever an agent prints, each program's listener concludes, and its log can be shown.
#![no_main]

use agents::{Agent, Program, Transcript};
use dispatch_state::TaskId;
use runtime::{Ending, Stream};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let known = Program::ALL.iter().map(|program| Agent::of(*program));
    for agent in known.chain([Agent::command(["mine"])]) {
        let spec = agent.command_for_a_question().listener.unwrap();
        let (mut listener, mut log) = (agents::listener(&spec).unwrap(), Vec::new());
        // A NUL changes the stream.
        let streams = [Stream::Output, Stream::Error].into_iter().cycle();
        for (piece, stream) in bytes.split(|byte| *byte == 0).zip(streams) {
            listener.hear(stream, piece, &mut log);
            listener.looping();
        }
        listener.conclude(&Ending::new(Some(bytes.len() as i32 % 2 * 75), "exited"), &mut log);
        let mut transcript = Transcript::of(TaskId::new(0));
        transcript.feed(&log);
        transcript.finish();
    }
});
