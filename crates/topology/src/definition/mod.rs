//! Workflow files: reading, checking, and the templates and expressions in them.
//!
//! A [`Bundle`] is a workflow file with every file that it names, as source text. It is what is
//! submitted and stored. [`Bundle::compile`] turns it into [`Workflow`]s, or into [`Problems`] that
//! each point at a line. Nothing here knows the ledger, and only [`Bundle::load`] reads the disk.
//!
//! ```
//! use topology::definition::{Action, Body, Bundle, Names, Scope};
//!
//! let source = "
//! inputs:
//!   topic: { default: tides }
//! steps:
//!   - id: ask
//!     agent: writer
//!     prompt: Explain {{ inputs.topic }}.
//! ";
//! let compiled = Bundle::from_source("ask.yaml", source).compile(&Names::new())?;
//! let workflow = compiled.root();
//! let scope = Scope::new(&workflow.bind_inputs(Default::default())?);
//! let Body::Single(Action::Prompt { prompt, .. }) = &workflow.steps[0].body else { unreachable!() };
//! assert_eq!(prompt.render(&scope)?, "Explain tides.");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bundle;
mod files;
mod format;
mod inputs;
pub mod limits;
mod links;
mod names;
mod order;
mod output_schema;
mod problems;
mod read_step;
mod read_workflow;
mod reader;
mod references;
mod template;
mod workflow;
mod yaml;

pub use bundle::Bundle;
pub use files::Files;
pub use format::json_schema;
pub use inputs::{Input, InputError};
pub use names::{Names, closest_name};
pub use output_schema::OutputSchema;
pub use problems::{Problem, Problems, Severity};
pub use template::{Expression, Scope, Template, TemplateError};
pub use workflow::{Action, Body, Compiled, OnFailure, References, Rewind, Step, Workflow};
