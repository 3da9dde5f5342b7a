//! `slots` and `reload`: changing a running daemon's settings.

use std::num::NonZeroU32;
use std::path::Path;

use clap::Args;
use serde_json::json;
use server::api::{Daemon, PoolUse, Slots};

use crate::client::{Call, Client};
use crate::error::{Error, Exit, Result};
use crate::terminal::{Output, inert};

#[derive(Args)]
pub(crate) struct Options {
    /// The new number. It holds until the config gives the pool another [default: only show it]
    #[arg(value_name = "N")]
    slots: Option<NonZeroU32>,
    /// This pool, and not the default one
    #[arg(long, value_name = "P")]
    pool: Option<String>,
}

pub(super) async fn slots(
    Options { slots, pool }: Options,
    client: &Client,
    output: Output,
) -> Result {
    let pool: PoolUse = match slots {
        Some(slots) => {
            client.ask(Call::post("/slots", &Slots { pool, slots })?.repeatable()).await?
        }
        None => {
            let found = client.overview().await?.pools.into_iter().find(|it| it.name == pool);
            found.ok_or_else(|| {
                Error::Failed(format!("there is no pool `{}`", pool.unwrap_or_default()))
            })?
        }
    };
    Exit::Fine.after(output.show(&pool, |pool| inert(&describe(pool))))
}

pub(super) async fn reload(client: &Client, output: Output) -> Result {
    let daemon: Daemon = client.ask(Call::post("/reload", &json!({}))?.repeatable()).await?;
    Exit::Fine.after(output.show(&daemon, |daemon| {
        match daemon.config.as_ref().map(|file| Path::new(file.as_os_str())) {
            Some(file) if file.exists() => inert(&format!("reloaded `{}`", file.display())),
            Some(file) => inert(&format!("there is no `{}`, so the defaults hold", file.display())),
            None => "there is no config file, so the defaults hold".into(),
        }
    }))
}

/// As in "gpu: 1 of 4 slots busy (the config has 2)".
pub(super) fn describe(pool: &PoolUse) -> String {
    let name = pool.name.as_deref().unwrap_or("(default)");
    let configured = pool.configured.map(|slots| format!(" (the config has {slots})"));
    format!("{name}: {} of {} slots busy{}", pool.busy, pool.slots, configured.unwrap_or_default())
}
