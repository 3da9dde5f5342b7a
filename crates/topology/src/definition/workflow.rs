//! A checked workflow, ready to be expanded into tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dispatch_state::{OnLost, StuckAfter};

use super::order::Order;
use super::{Expression, Input, OutputSchema, Problem, Template};

/// The workflows of a bundle, one for each file.
#[derive(Debug)]
pub struct Compiled {
    pub(super) workflows: Vec<Workflow>,
    pub(super) warnings: Vec<Problem>,
}

impl Compiled {
    /// The index of the workflow that was submitted.
    pub const ROOT: usize = 0;

    /// The workflow that was submitted.
    pub fn root(&self) -> &Workflow {
        &self.workflows[Self::ROOT]
    }

    /// The workflow at an index, which is the same each time that a bundle is compiled.
    pub fn workflow(&self, index: usize) -> Option<&Workflow> {
        self.workflows.get(index)
    }

    /// What is legal, but unlikely to be what its author meant.
    pub fn warnings(&self) -> &[Problem] {
        &self.warnings
    }
}

/// One workflow file.
#[derive(Debug)]
#[non_exhaustive]
pub struct Workflow {
    /// Its `name`, or else the file's name without the extension.
    pub name: String,
    /// What it is for.
    pub description: Option<String>,
    /// What it takes, in file order.
    pub inputs: Vec<Input>,
    /// Its steps, in file order. There is at least one.
    pub steps: Vec<Step>,
    /// Its result. Without one, that is the last step's output.
    pub output: Option<Expression>,
    /// What `output` reads.
    pub output_references: References,
    pub(super) order: Order,
}

impl Workflow {
    /// The index of the step with this id.
    pub fn step_index(&self, id: &str) -> Option<usize> {
        self.order.index_of(id)
    }

    /// Whether `step` needs `earlier`, directly or through other steps.
    pub fn is_upstream(&self, earlier: usize, step: usize) -> bool {
        self.order.is_upstream(earlier, step)
    }
}

/// One step. Other steps are named by their index in [`Workflow::steps`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Step {
    /// Its `id`, or else `step-N`, counting from 1.
    pub id: String,
    /// The steps that it waits for, ascending. They may come later in the file.
    pub needs: Vec<usize>,
    /// What it does.
    pub body: Body,
    /// Its `if`. For a map it is asked once, not for each item.
    pub condition: Option<Expression>,
    /// What its failure, or that of one of its items, does to the rest.
    pub on_failure: OnFailure,
    /// How often a failed run is repeated, if the file says.
    pub retries: Option<u32>,
    /// The bound on a run's total time.
    pub timeout: Option<Duration>,
    /// How long a run may go without progress.
    pub stuck_after: StuckAfter,
    /// What happens when a run is lost, if the file says.
    pub on_lost: Option<OnLost>,
    /// Variables to add to its environment.
    pub env: BTreeMap<String, Template>,
    /// The folder to run in, as written.
    pub cwd: Option<String>,
    /// The pool that it takes a slot of.
    pub pool: Option<String>,
    /// A shell line that must exit 0 for a run to count.
    pub check: Option<String>,
    /// What its output must look like.
    pub output_schema: Option<OutputSchema>,
    /// What its expressions and templates read.
    pub references: References,
}

/// What a step does.
#[derive(Debug)]
#[non_exhaustive]
pub enum Body {
    /// One action.
    Single(Action),
    /// One action for each item of a list.
    Map {
        /// Gives the list.
        items: Expression,
        /// How many items may be open at once; at least 1.
        max_parallel: Option<u32>,
        /// Its templates, and the step's `env`, see `item` and `index`.
        action: Action,
    },
    /// A question that waits for a person.
    Gate {
        /// What is asked.
        question: Template,
        /// Where a rejection leads.
        on_reject: Option<Rewind>,
    },
}

/// Work that a step does once, or once for each item.
#[derive(Debug)]
#[non_exhaustive]
pub enum Action {
    /// A shell line, which is never a template.
    Run(String),
    /// A prompt for an agent.
    Prompt {
        /// What the agent is asked.
        prompt: Template,
        /// An agent's name, or `team:NAME`.
        agent: Template,
    },
    /// Another workflow.
    Workflow {
        /// Its index, for [`Compiled::workflow`].
        workflow: usize,
        /// Its inputs; take each with [`Template::value`].
        with: BTreeMap<String, Template>,
    },
}

/// Where a rejected gate sends the workflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rewind {
    /// The step to run again, which is upstream of the gate.
    pub goto: usize,
    /// How often; at least 1.
    pub max: u32,
}

/// What a step's failure does to the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnFailure {
    /// What needs the step waits for a person.
    #[default]
    Block,
    /// The rest goes on.
    Continue,
    /// The rest is cancelled.
    Cancel,
}

/// All that a [`Scope`](super::Scope) must hold for some expressions and templates.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct References {
    /// Steps, by index.
    pub steps: BTreeSet<usize>,
    /// Inputs, by name.
    pub inputs: BTreeSet<String>,
}
