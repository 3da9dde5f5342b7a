//! `mcp`: a run's own part of the API, as tools for its agent.
//!
//! Every request bears the run's token, so the daemon confines it to that run's task.

mod arguments;
mod tools;

use clap::Args;
use rmcp::ServiceExt;
use tokio::task::LocalSet;

use super::worker::Holder;
use crate::client::Client;
use crate::config::mcp_flags::Allowances;
use crate::error::{Error, Exit, Result};

#[derive(Args)]
pub(crate) struct Options {
    #[command(flatten)]
    holder: Holder,
    #[command(flatten)]
    allowances: Allowances,
}

pub(super) async fn serve(options: Options, client: &Client) -> Result {
    let tools = tools::Tools {
        client: Client::new(client.home().clone()),
        token: options.holder.token()?,
        allows_shell: options.allowances.allow_shell,
        allowed_agents: options.allowances.allow_agent,
        open_questions: Default::default(),
    };
    let serving = async {
        let service = tools.serve(rmcp::transport::stdio()).await;
        let service = service.map_err(Error::cannot("greet the MCP client"))?;
        service.waiting().await.map_err(Error::cannot("serve the MCP client"))
    };
    LocalSet::new().run_until(serving).await.map(|_| Exit::Fine)
}
