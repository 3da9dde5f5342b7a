//! The real Codex and Gemini CLI, against a mock of their models' servers.
//!
//! `.ci/run` installs the two, and names their folder in `DOGWATCH_TEST_AGENTS`.

mod acp;
mod bench;
mod claude;
mod codex;
mod gemini;
mod model;
