//! `doctor`.

use std::io::ErrorKind::{NotADirectory, NotFound};

use server::api::{Diagnosis, Problem};

use crate::client::{Call, Client};
use crate::error::{Error, Exit, Result};
use crate::terminal::{Output, counted, inert};

pub(super) async fn doctor(client: &Client, output: Output) -> Result {
    // Asking would start a daemon, which would make a ledger and find it sound.
    let ledger = client.home().ledger();
    if ledger
        .symlink_metadata()
        .is_err_and(|error| matches!(error.kind(), NotFound | NotADirectory))
    {
        return Err(Error::Failed(format!("there is no ledger at `{}`", ledger.display())));
    }
    let diagnosis = match client.ask(Call::get("/doctor")).await {
        Err(error) if error.code() == Problem::DAMAGED => {
            let mut diagnosis = Diagnosis::default();
            diagnosis.violations.push(error.to_string());
            diagnosis
        }
        answer => answer?,
    };
    let exit = if diagnosis.ok { Exit::Fine } else { Exit::Failed };
    exit.after(output.show(&diagnosis, |Diagnosis { ok, tasks, violations, more, .. }| {
        if *ok {
            return format!("the ledger is sound: {}", counted(tasks.unwrap_or_default(), "task"));
        }
        let lines: String = violations.iter().map(|violation| inert(violation) + "\n").collect();
        format!(
            "{lines}the ledger is not sound: {}",
            counted(violations.len() as u64 + more, "violation")
        )
    }))
}
