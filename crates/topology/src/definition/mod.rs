//! Reads and checks workflow files.
//!
//! A [`Bundle`] is a workflow file with every file that it names, as source text. It is what is
//! submitted and stored. [`Bundle::compile`] accepts it, or gives [`Problems`] that each point at a
//! line. Nothing here knows the ledger, and only [`Bundle::load`] reads the disk.
//!
//! ```
//! use topology::definition::{Bundle, Names};
//!
//! let source = "
//! steps:
//!   - agent: wirter
//!     prompt: Explain the tides.
//! ";
//! let bundle = Bundle::from_source("ask.yaml", source);
//! assert_eq!(bundle.compile(&Names::new())?.step_count(), 1);
//!
//! let problems = bundle.compile(&Names::new().agents(["writer"])).unwrap_err();
//! assert!(problems.to_string().starts_with("ask.yaml:3:12: unknown agent `wirter`; did you mean `writer`?"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bundle;
mod duration;
mod files;
mod format;
mod inputs;
pub(crate) mod limits;
mod links;
mod names;
mod numbers;
mod order;
mod output_schema;
mod problems;
mod read_step;
mod read_workflow;
mod reader;
mod references;
mod schema_keywords;
mod template;
#[cfg(test)]
mod tests;
mod workflow;
mod yaml;

pub use bundle::Bundle;
// Not promised: flags, config files and the API read their durations with it too.
#[doc(hidden)]
pub use duration::{DurationError, parse_duration};
pub use format::json_schema;
pub(crate) use inputs::Input;
pub use inputs::InputError;
pub use names::Names;
// Not promised: the dispatcher and the binary word their own "did you mean" with it.
#[doc(hidden)]
pub use names::closest_name;
// Not promised: the API checks inputs with it.
#[doc(hidden)]
pub use numbers::rounded_integer;
pub(crate) use output_schema::OutputSchema;
pub use problems::{Problem, Problems, Severity};
pub(crate) use template::{Bindings, Course, Expression, Template};
pub use workflow::Compiled;
pub(crate) use workflow::{Action, Body, Data, OnFailure, References, Rewind, Step, Workflow};
