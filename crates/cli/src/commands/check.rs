//! `check`, and the reading of workflow files that `run` and `add` share with it.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use topology::definition::{Bundle, Compiled, Names, Problems, json_schema};

use crate::config::Config;
use crate::error::{Error, Exit, Result};
use crate::home::Home;
use crate::terminal::{self, Output, counted, inert};

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Options {
    /// The workflow file
    file: Option<PathBuf>,
    /// Print the JSON Schema of workflow files, for editors
    #[arg(long)]
    schema: bool,
}

pub(super) fn check(options: Options, home: &Home, output: Output) -> Result {
    let Some(file) = options.file else {
        return Exit::Fine.after(output.show(&json_schema(), |schema| format!("{schema:#}")));
    };
    let compiled =
        match load(&file, &Config::load(&home.as_last_served()?)?.dispatch_settings().names()) {
            Ok((_, compiled)) => compiled,
            Err(problems) if output.json => {
                let report = json!({ "ok": false, "problems": Vec::from_iter(problems.iter()) });
                return Exit::BadUsage.after(output.show_if_json(&report));
            }
            Err(problems) => return Err(Error::Workflow(problems)),
        };
    warn(&compiled, output);
    Exit::Fine.after(output.show(&json!({ "ok": true, "problems": compiled.warnings() }), |_| {
        let (name, steps) = (compiled.name(), compiled.step_count() as u64);
        inert(&format!("{} is fine: `{name}`, {}", file.display(), counted(steps, "step")))
    }))
}

pub(super) fn load(file: &Path, names: &Names) -> Result<(Bundle, Compiled), Problems> {
    let bundle = Bundle::load(file, names)?;
    bundle.compile(names).map(|compiled| (bundle, compiled))
}

pub(super) fn warn(compiled: &Compiled, output: Output) {
    for warning in compiled.warnings().iter().filter(|_| !output.json) {
        terminal::passage(&warning.to_string());
    }
}
