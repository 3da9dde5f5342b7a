//! Checks the calls between workflow files: the inputs that they pass, cycles, and depth.

use super::bundle::File;
use super::limits::MAX_NESTING;
use super::names::suggest;
use super::problems::{Place, Report, quoted};
use super::{Action, Body, Compiled, Input, Workflow};

/// As much of a file as could be read. Whatever is missing has been reported as an error.
#[derive(Default)]
pub(super) struct Draft {
    pub(super) inputs: Option<Vec<Input>>,
    pub(super) workflow: Option<Workflow>,
    pub(super) calls: Vec<Call>,
}

/// A step that names another file.
pub(super) struct Call {
    pub(super) step: usize,
    pub(super) path: String,
    pub(super) place: Place,
    pub(super) with: Vec<(String, Place)>,
    pub(super) target: Option<usize>,
}

impl Draft {
    /// Points each calling step at the workflow that it named.
    pub(super) fn link(self) -> Option<Workflow> {
        let mut linked = self.workflow?;
        for call in self.calls {
            if let Body::Single(action) | Body::Map { action, .. } =
                &mut linked.steps[call.step].body
                && let Action::Workflow { workflow, .. } = action
            {
                *workflow = call.target?;
            }
        }
        Some(linked)
    }
}

pub(super) fn check(drafts: &[Draft], files: &[File], report: &mut Report) {
    for call in drafts.iter().flat_map(|draft| &draft.calls) {
        if let Some(inputs) = call.target.and_then(|target| drafts[target].inputs.as_ref()) {
            check_inputs(call, inputs, report);
        }
    }
    let mut walk = CallWalk { drafts, files, chain: Vec::new(), deepest: vec![0; drafts.len()] };
    if let Err((place, message)) = walk.visit(Compiled::ROOT) {
        report.error(place, message);
    }
}

fn check_inputs(call: &Call, inputs: &[Input], report: &mut Report) {
    let file = quoted(&call.path);
    let known = || inputs.iter().map(|input| input.name.as_str());
    for (name, place) in &call.with {
        if !report.is_full() && known().all(|known| known != name) {
            let advice = suggest(name, known());
            report.error(*place, format!("{file} has no input {}{advice}", quoted(name)));
        }
    }
    for Input { name, default, .. } in inputs {
        if !report.is_full()
            && default.is_none()
            && call.with.iter().all(|(given, _)| given != name)
        {
            report.error(
                call.place,
                format!("{file} requires the input `{name}`; give it under `with`"),
            );
        }
    }
}

struct CallWalk<'a> {
    drafts: &'a [Draft],
    files: &'a [File],
    chain: Vec<usize>,
    /// A file is entered again only at a greater depth, so a diamond of files is not exponential.
    deepest: Vec<usize>,
}

impl CallWalk<'_> {
    fn visit(&mut self, file: usize) -> Result<(), (Place, String)> {
        self.chain.push(file);
        self.deepest[file] = self.chain.len();
        for call in &self.drafts[file].calls {
            let Some(target) = call.target else { continue };
            if let Some(start) = self.chain.iter().position(|above| *above == target) {
                let cycle = self.chain[start..].iter().chain([&target]);
                let names: Vec<_> = cycle.map(|&file| self.files[file].name.as_str()).collect();
                return Err((call.place, format!("a cycle of files: {}", names.join(" -> "))));
            }
            if self.chain.len() == MAX_NESTING {
                let message =
                    format!("workflows nest deeper here than the limit of {MAX_NESTING} files");
                return Err((call.place, message));
            }
            if self.deepest[target] <= self.chain.len() {
                self.visit(target)?;
            }
        }
        self.chain.pop();
        Ok(())
    }
}
