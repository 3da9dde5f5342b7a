//! `pause` and `resume`.

use clap::Args;
use server::api::{PauseState, PauseTarget};

use crate::client::{Call, Client};
use crate::error::{Exit, Result};
use crate::terminal::{Output, inert};

#[derive(Args)]
pub(crate) struct Options {
    /// Only this group's tasks
    #[arg(long, value_name = "G", conflicts_with = "agent")]
    group: Option<String>,
    /// Only this agent's tasks
    #[arg(long, value_name = "A")]
    agent: Option<String>,
}

pub(super) async fn pause(options: Options, client: &Client, output: Output) -> Result {
    let target = options.into_target();
    let state: PauseState = client.ask(Call::post("/pause", &target)?.repeatable()).await?;
    let verb = if state.changed { "paused" } else { "was already paused" };
    Exit::Fine.after(output.show(&state, |_| inert(&format!("{} {verb}", name(&target)))))
}

pub(super) async fn resume(options: Options, client: &Client, output: Output) -> Result {
    let target = options.into_target();
    let state: PauseState = client.ask(Call::post("/resume", &target)?.repeatable()).await?;
    let verb = if state.changed { "resumed" } else { "was not paused" };
    Exit::Fine.after(output.show(&state, |state| {
        let others: Vec<_> = state.pauses.iter().map(name).collect();
        let lead = if others.is_empty() { "" } else { "; still paused: " };
        inert(&format!("{} {verb}{lead}{}", name(&target), others.join(", ")))
    }))
}

pub(super) fn name(target: &PauseTarget) -> String {
    match (&target.group, &target.agent) {
        (Some(group), _) => format!("group `{group}`"),
        (_, Some(agent)) => format!("agent `{agent}`"),
        _ => "dispatch".into(),
    }
}

impl Options {
    fn into_target(self) -> PauseTarget {
        let mut target = PauseTarget::default();
        (target.group, target.agent) = (self.group, self.agent);
        target
    }
}
