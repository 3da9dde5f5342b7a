//! `add`.

use serde_json::json;

use super::submission::Options;
use crate::client::Client;
use crate::error::{Exit, Result};
use crate::terminal::{self, Output};

pub(super) async fn add(options: Options, client: &Client, output: Output) -> Result {
    let receipt = options.submit(None, client, output).await?;
    if receipt.differs && !output.json {
        terminal::note(format_args!(
            "task {} has that key, and its work differs from this; nothing was added",
            receipt.id
        ));
    }
    let ids = receipt.ids();
    let lines = || ids.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n");
    let answer = json!({ "id": receipt.id, "ids": output.json.then_some(&ids), "created": receipt.created, "differs": receipt.differs, "reused": receipt.reused });
    Exit::Fine.after(output.show(&answer, |_| lines()))
}
