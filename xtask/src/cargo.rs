//! Calls on the Cargo that runs this chore.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use cargo_metadata::{Artifact, Message, Metadata, MetadataCommand};

use crate::Result;

pub(crate) fn command() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // Cargo's variables about xtask itself are removed. `ring`'s build script watches them, so it
    // and all that uses it would be built again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// The workspace around the current folder, without its dependencies.
pub(crate) fn workspace() -> Result<Metadata> {
    Ok(MetadataCommand::new().no_deps().exec()?)
}

/// Runs a command with its output shown, and fails if it does.
pub(crate) fn succeed(what: &str, command: &mut Command) -> Result {
    match command.status()? {
        status if status.success() => Ok(()),
        status => Err(format!("{what} ended with {status}").into()),
    }
}

/// Builds `dogwatch`, and gives its path.
pub(crate) fn build_dogwatch(profile: &str) -> Result<PathBuf> {
    let arguments = ["build", "--locked", "--package", "dogwatch", "--profile", profile];
    program(&build(command().args(arguments))?)
}

/// Runs a `cargo build`, and gives all that it made or found fresh.
pub(crate) fn build(command: &mut Command) -> Result<Vec<Artifact>> {
    command.args(["--message-format", "json-render-diagnostics"]).stderr(Stdio::inherit());
    let built = command.output()?;
    if !built.status.success() {
        return Err(format!("`cargo build` ended with {}", built.status).into());
    }
    let mut artifacts = Vec::new();
    for message in Message::parse_stream(built.stdout.as_slice()) {
        if let Message::CompilerArtifact(artifact) = message? {
            artifacts.push(artifact);
        }
    }
    Ok(artifacts)
}

/// The program of a build that made one.
pub(crate) fn program(artifacts: &[Artifact]) -> Result<PathBuf> {
    let program = artifacts.iter().find_map(|artifact| artifact.executable.clone());
    Ok(program.ok_or("the build made no program")?.into())
}
