//! An engine of your own, with no `dispatcher`: `example-own-engine LEDGER [FATAL_WORD]`.
//!
//! A workflow maps a prompt over three words, and a team shares them. The process dies in the middle
//! of `FATAL_WORD`, and the next one recovers that task and finishes the map.

use std::error::Error;
use std::sync::Arc;

use dispatch_state::{
    Claim, DispatchState, Exit, Failure, Json, Kind, Lane, NewTask, Run, StartId, StateError, Txn,
    View,
};
use recovery::{Policy, Probe, Recovery, Stop, Supervisor, async_trait};
use team_routing::{Load, Resolution, Router, Team};
use topology::definition::{Bundle, Names};
use topology::{Instruction, NewWorkflow, Work, Workflows};
use watchdog::Watchdog;

const WORKFLOW: &str =
    "steps: [{ id: shout, map: [one, two, three], agent: 'team:criers', prompt: '{{ item }}' }]";
const SLOTS: u64 = 2;

/// The work is done in this process, so the runs of any earlier one are dead.
struct ThisProcess(StartId);

#[async_trait]
impl Supervisor for ThisProcess {
    async fn probe(&self, run: &Run) -> Probe {
        if run.start == self.0 { Probe::Alive { progress: 0 } } else { Probe::Gone }
    }

    async fn stop(&self, run: &Run) -> Stop {
        if run.start == self.0 { Stop::Dying } else { Stop::Dead(None) }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let state = DispatchState::open(std::env::args().nth(1).ok_or("give a ledger")?)?;
    let fatal_word = std::env::args().nth(2);
    let supervisor = Arc::new(ThisProcess(state.start_id()));
    let recovery = Recovery::new(state.clone(), supervisor, Policy::default());
    println!("recovered {}", recovery.after_restart().await.verdicts.len());
    let watchdog = Watchdog::new(recovery);

    let (workflows, names) = (Arc::new(Workflows::new(encode)), Names::new().teams(["criers"]));
    let bundle = Bundle::from_sources(&[("shout.yaml", WORKFLOW)], &names)?;
    let (flows, workflow) = (workflows.clone(), NewWorkflow::new(bundle).validate(&names)?);
    let task = NewTask::new(Kind::Workflow, "shout").key("shout");
    let task = state.with_lock(move |txn| flows.submit(txn, task, workflow)).await?.id;

    loop {
        let flows = workflows.clone();
        let runs = state.with_lock(move |txn| plan(txn, &flows)).await?;
        if runs.is_empty() {
            break;
        }
        for run in runs {
            let prompt = state.snapshot()?.payload(run.task)?;
            if fatal_word.as_deref() == Some(prompt.as_str().trim_matches('"')) {
                std::process::exit(1);
            }
            println!("{} shouts {}", run.agent.unwrap_or_default(), prompt.as_str());
            let exit = Exit::new(Ok(Some(Json::from_text(prompt.as_str().to_uppercase()))));
            state.with_lock(move |txn| txn.settle(run.id, exit)).await?;
        }
        watchdog.tick().await.log();
    }
    println!("{}", state.snapshot()?.output(task)?.unwrap_or_default().as_str());
    Ok(())
}

/// Advances the workflow, and routes and claims what is ready. It is one section, so no agent's
/// load can change between the pick and the claim.
fn plan(txn: &mut Txn<'_>, workflows: &Workflows) -> Result<Vec<Run>, StateError> {
    while txn.catch_up()? | workflows.advance(txn, SLOTS)? {}
    let team = Team::new(["ada", "bob"], Router::LeastBusy);
    let load = |txn: &Txn<'_>, agent: &str| {
        Ok(if txn.agent_runs(agent)?.is_empty() { Load::Free(0) } else { Load::Full })
    };
    let mut runs = Vec::new();
    for lane in txn.lanes()?.into_iter().filter(|lane| matches!(lane, Lane::Pool { .. })) {
        while let Some(task) = txn.next_ready(&lane)?
            && let Resolution::Agent(agent) =
                team_routing::resolve(txn, task.id, Some(&team), load)?
        {
            runs.push(txn.claim(task.id, Claim::new().agent(agent))?);
        }
    }
    Ok(runs)
}

/// A step's payload is its prompt, which here is a plain word.
fn encode(work: Work) -> Result<Json, Failure> {
    match work.instruction {
        Instruction::Prompt(word) => Ok(Json::from_text(format!("{word:?}"))),
        _ => Err(Failure::structural("this engine runs only prompts")),
    }
}
