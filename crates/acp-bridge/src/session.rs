//! Opening a session: the handshake, a new or an earlier session, its mode and its model.

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    EnvVariable, InitializeRequest, McpServer, McpServerStdio,
};
use agent_client_protocol::{Agent, UntypedMessage};
use serde_json::{Value, json};

use crate::report::{Breakage, Report};
use crate::{Options, Permissions};

/// The name that an agent knows Dogwatch's MCP server by.
pub(crate) const MCP_SERVER: &str = "dogwatch";
/// An agent may give a server only the variables that are listed.
const MCP_VARIABLES: [&str; 5] =
    ["DOGWATCH_CACERT", "DOGWATCH_HOME", "DOGWATCH_RUN_TOKEN", "DOGWATCH_TASK", "DOGWATCH_URL"];
/// The modes in which known agents ask before they act. Several start in one where a model decides instead.
const ASKING_MODES: [&str; 2] = ["default", "workspace-write"];
const READ_ONLY: &str = "read-only";
const STRICTER_MODES: [&str; 3] = [READ_ONLY, "plan", "dontAsk"];
/// Claude Code's tools that put work off until it has gone, or leave the task's folder.
const BARRED_TOOLS: [&str; 3] = ["ScheduleWakeup", "CronCreate", "EnterWorktree"];

pub(crate) struct Session {
    pub(crate) agent: ConnectionTo<Agent>,
    pub(crate) id: String,
    /// True if it takes a message in mid-turn.
    pub(crate) can_be_steered: bool,
}

impl Session {
    pub(crate) async fn open(
        agent: ConnectionTo<Agent>,
        options: &Options,
    ) -> Result<Self, Report> {
        let mut greeting = json!(InitializeRequest::new(ProtocolVersion::V1));
        greeting["clientCapabilities"]["elicitation"] = json!({ "form": {} });
        greeting["clientInfo"] =
            json!({ "name": "dogwatch", "version": env!("CARGO_PKG_VERSION") });
        let about = request(&agent, "initialize", greeting).await?;
        if about["protocolVersion"] != 1 {
            return Err(Breakage::Protocol
                .because(format!("it speaks version {}, and not 1", about["protocolVersion"])));
        }
        let can = &about["agentCapabilities"];
        let way_back = match can["sessionCapabilities"]["resume"].is_object() {
            true => Some("session/resume"),
            false => (can["loadSession"] == true).then_some("session/load"),
        };
        let mut terms = json!({
            "cwd": std::env::current_dir().unwrap_or_default().to_string_lossy(),
            "mcpServers": Vec::from_iter(mcp_server(&options.mcp_server)),
            "_meta": { "claudeCode": { "options": { "disallowedTools": BARRED_TOOLS } } },
        });
        let (id, opened) = match &options.resume {
            Some(id) => {
                terms["sessionId"] = id.as_str().into();
                (id.clone(), request(&agent, way_back.unwrap_or("session/load"), terms).await?)
            }
            None => {
                let opened = request(&agent, "session/new", terms).await?;
                let id = opened["sessionId"]
                    .as_str()
                    .ok_or_else(|| Breakage::Protocol.because("its new session has no id"))?;
                (id.to_owned(), opened)
            }
        };
        let session =
            Self { agent, id, can_be_steered: about["_meta"]["steering"]["supported"] == true };
        session.choose_mode(&opened, options).await?;
        if let Some(model) = &options.model {
            session.choose_model(&opened, model).await?;
        }
        Report::Session { id: way_back.map(|_| session.id.clone()) }.write();
        Ok(session)
    }

    pub(crate) async fn request(&self, method: &str, mut terms: Value) -> Result<Value, Report> {
        terms["sessionId"] = self.id.as_str().into();
        request(&self.agent, method, terms).await
    }

    async fn choose_mode(&self, opened: &Value, options: &Options) -> Result<(), Report> {
        let offered = opened["modes"]["availableModes"].as_array().into_iter().flatten();
        let offered = Vec::from_iter(offered.filter_map(|mode| mode["id"].as_str()));
        let current = opened["modes"]["currentModeId"].as_str().unwrap_or_default();
        let asking = ASKING_MODES
            .into_iter()
            .find(|mode| offered.contains(mode) && !STRICTER_MODES.contains(&current));
        // Codex edits its folder without asking, in any other.
        let harmless = Some(READ_ONLY)
            .filter(|mode| options.permissions == Permissions::None && offered.contains(mode));
        match harmless.or(options.mode.as_deref()).or(asking).filter(|mode| *mode != current) {
            Some(mode) if !offered.contains(&mode) => Err(Breakage::Settings
                .because(format!("it has no mode `{mode}`; it has: {}", offered.join(", ")))),
            Some(mode) => {
                self.request("session/set_mode", json!({ "modeId": mode })).await.map(drop)
            }
            None => Ok(()),
        }
    }

    async fn choose_model(&self, opened: &Value, model: &str) -> Result<(), Report> {
        let option = opened["configOptions"]
            .as_array()
            .and_then(|all| all.iter().find(|option| option["category"] == "model"));
        let chosen = match option {
            Some(option) if option["currentValue"] == model => return Ok(()),
            Some(option) => {
                self.request(
                    "session/set_config_option",
                    json!({ "configId": option["id"], "value": model }),
                )
                .await
            }
            None => self.request("session/set_model", json!({ "modelId": model })).await,
        };
        chosen.map(drop).map_err(|error| match error {
            Report::Error { text, .. } => {
                Breakage::Settings.because(format!("it cannot use the model `{model}`: {text}"))
            }
            other => other,
        })
    }
}

async fn request(
    agent: &ConnectionTo<Agent>,
    method: &str,
    params: Value,
) -> Result<Value, Report> {
    let answer =
        agent.send_request(UntypedMessage { method: method.into(), params }).block_task().await;
    answer.map_err(|error| Report::Error {
        code: json!(error.code),
        text: error.message.clone(),
        data: error.data.clone().unwrap_or_default(),
    })
}

fn mcp_server(argv: &[String]) -> Option<McpServer> {
    let (program, arguments) = argv.split_first()?;
    let variables = MCP_VARIABLES
        .iter()
        .filter_map(|name| Some(EnvVariable::new(*name, std::env::var(name).ok()?)));
    Some(McpServer::Stdio(
        McpServerStdio::new(MCP_SERVER, program).args(arguments.to_vec()).env(variables.collect()),
    ))
}
