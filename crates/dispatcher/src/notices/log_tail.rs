//! The end of a task's log, fit to be sent elsewhere.

use dispatch_state::{EventId, EventKind, Kind, Task, View};

use crate::engine::Engine;
use crate::needs_person::with_ancestors;

const PIECE_BYTES: usize = 1 << 20;
/// Far more is masked than is sent, so that no cut leaves the end of a secret.
const MASKED_BYTES: usize = 64 << 10;
const SENT_BYTES: usize = 2 << 10;

impl Engine {
    /// Reads the last lines of a task's latest run. There are none if its secrets are no longer
    /// known, and none of an agent, whose log is a stream of events.
    pub(super) async fn log_tail(&self, task: &Task, lines: usize) -> Option<String> {
        let (run, secrets) = {
            let view = self.state.snapshot().ok()?;
            let run = view.run(task.last_run?).ok().filter(|run| run.kind != Kind::Prompt)?;
            // The secrets that the run had are not known once they have been replaced.
            for bearer in with_ancestors(&view, Some(task.id)).ok()? {
                let events = view.events(Some(bearer), EventId::new(0), usize::MAX).ok()?;
                let replaces = |kind: &EventKind| match kind {
                    EventKind::TaskEdited(parts) => parts
                        .iter()
                        .any(|it| ["env", "variables", "workflow"].contains(&it.as_str())),
                    other => *other == EventKind::EnvironmentRefreshed,
                };
                if events.iter().any(|event| event.at > run.claimed.wall && replaces(&event.kind)) {
                    return None;
                }
            }
            let secrets = view.secrets(&run).ok()?;
            (run, secrets)
        };
        let (runtime, mut end, mut offset) = (self.runtimes.of(&run).ok()?, Vec::new(), 0);
        loop {
            let piece = runtime.log(&run, offset, PIECE_BYTES).await.ok()?;
            if piece.bytes.is_empty() {
                break;
            }
            end.extend(piece.bytes);
            end.drain(..end.len().saturating_sub(MASKED_BYTES));
            offset = piece.next;
        }
        let text = secrets.mask(&String::from_utf8_lossy(&end));
        // A progress bar redraws its line, and only the last drawing counts.
        let last = text.trim_end().lines().rev().take(lines);
        let mut last = Vec::from_iter(last.filter_map(|line| line.trim_end().rsplit('\r').next()));
        last.reverse();
        let text = last.join("\n");
        let text = &text[text.ceil_char_boundary(text.len().saturating_sub(SENT_BYTES))..];
        (!text.is_empty()).then(|| text.into())
    }
}
