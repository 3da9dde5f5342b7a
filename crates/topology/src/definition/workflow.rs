//! A checked workflow, ready to be expanded into tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dispatch_state::{OnLost, StuckAfter};
use runtime::RunSpec;

use super::order::StepGraph;
use super::{Expression, Input, OutputSchema, Problem, Template};

/// A checked [`Bundle`](super::Bundle): one workflow for each of its files.
#[derive(Debug)]
pub struct Compiled {
    pub(super) workflows: Vec<Workflow>,
    pub(super) warnings: Vec<Problem>,
}

impl Compiled {
    /// Returns the root workflow's `name`, or else its file's name without the extension.
    pub fn name(&self) -> &str {
        &self.root().name
    }

    /// Returns the number of steps in the root workflow.
    pub fn step_count(&self) -> usize {
        self.root().steps.len()
    }

    /// Returns the warnings: things that are allowed, but unlikely to be what the author meant.
    pub fn warnings(&self) -> &[Problem] {
        &self.warnings
    }

    /// The index of the workflow that was submitted.
    pub(crate) const ROOT: usize = 0;

    /// The workflow that was submitted.
    pub(crate) fn root(&self) -> &Workflow {
        &self.workflows[Self::ROOT]
    }

    /// The workflow at an index, which is the same each time that a bundle is compiled.
    pub(crate) fn workflow(&self, index: usize) -> Option<&Workflow> {
        self.workflows.get(index)
    }
}

/// One workflow file.
#[derive(Debug)]
pub(crate) struct Workflow {
    /// Its `name`, or else the file's name without the extension.
    pub(crate) name: String,
    /// What it takes, in file order.
    pub(crate) inputs: Vec<Input>,
    /// Variables for all of its steps.
    pub(crate) env: BTreeMap<String, Template>,
    /// The shell of all of its steps, if the file says.
    pub(crate) shell: Option<String>,
    /// The bound on the time of the whole.
    pub(crate) timeout: Option<Duration>,
    /// Its steps, in file order. There is at least one.
    pub(crate) steps: Vec<Step>,
    /// Its result. Without one, that is the last step's output.
    pub(crate) output: Option<Expression>,
    /// What `output` reads.
    pub(crate) output_references: References,
    pub(super) order: StepGraph,
}

impl Workflow {
    /// The index of the step with this id.
    pub(crate) fn step_index(&self, id: &str) -> Option<usize> {
        self.order.index_of(id)
    }

    /// Lists the steps so that each comes after all that it needs.
    pub(crate) fn in_order_of_needs(&self) -> Vec<usize> {
        let mut steps = Vec::from_iter(0..self.steps.len());
        steps.sort_by_cached_key(|step| self.order.count_upstream(*step));
        steps
    }

    /// Whether `step` needs `earlier`, directly or through other steps.
    pub(crate) fn is_upstream(&self, earlier: usize, step: usize) -> bool {
        self.order.is_upstream(earlier, step)
    }
}

/// One step. Other steps are named by their index in [`Workflow::steps`].
#[derive(Debug)]
pub(crate) struct Step {
    /// Its `id`, or else `step-N`, counting from 1.
    pub(crate) id: String,
    /// The steps that it waits for, ascending. They may come later in the file.
    pub(crate) needs: Vec<usize>,
    /// What it does.
    pub(crate) body: Body,
    /// Its `if`. For a map it is asked once, not for each item.
    pub(crate) condition: Option<Expression>,
    /// Whether its `if` calls `always()` or the like, and so is asked after a failure too.
    pub(crate) tears_down: bool,
    /// Its `description`.
    pub(crate) description: Option<String>,
    /// What its failure, or that of one of its items, does to the rest.
    pub(crate) on_failure: OnFailure,
    /// How often a failed run is repeated, if the file says.
    pub(crate) retries: Option<u32>,
    /// The bound on a run's total time.
    pub(crate) timeout: Option<Duration>,
    /// How long a run may go without progress.
    pub(crate) stuck_after: StuckAfter,
    /// What happens when a run is lost, if the file says.
    pub(crate) on_lost: Option<OnLost>,
    /// Variables to add to its environment.
    pub(crate) env: BTreeMap<String, Template>,
    /// Its run options as written, except for `env`, whose values are templates.
    pub(crate) spec: RunSpec,
    /// The pool that it takes a slot of.
    pub(crate) pool: Option<String>,
    /// How many slots it takes, if the file says.
    pub(crate) slots: Option<u32>,
    /// Its share of memory in bytes, if the file says.
    pub(crate) memory: Option<u64>,
    /// The name of its lock.
    pub(crate) lock: Option<Template>,
    /// How long it waits once its turn has come.
    pub(crate) delay: Option<Duration>,
    /// What its output must look like.
    pub(crate) output_schema: Option<OutputSchema>,
    /// What its expressions and templates read.
    pub(crate) references: References,
}

/// What a step does.
#[derive(Debug)]
pub(crate) enum Body {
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
pub(crate) enum Action {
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
    /// A function of the program that embeds the dispatcher.
    Handler {
        /// Its name.
        name: String,
        /// What it is given.
        input: Data,
    },
}

/// A value in which each piece of text is a template.
#[derive(Debug)]
pub(crate) enum Data {
    One(Template),
    List(Vec<Data>),
    Map(Vec<(String, Data)>),
}

/// Where a rejected gate sends the workflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rewind {
    /// The step to run again, which is upstream of the gate.
    pub(crate) goto: usize,
    /// How often; at least 1.
    pub(crate) max: u32,
}

/// What a step's failure does to the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum OnFailure {
    /// What needs the step waits for a person.
    #[default]
    Block,
    /// The rest goes on.
    Continue,
    /// The rest is cancelled.
    Cancel,
}

/// All that the [`Bindings`](super::Bindings) must hold for some expressions and templates.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct References {
    /// Steps, by index.
    pub(crate) steps: BTreeSet<usize>,
    /// Inputs, by name.
    pub(crate) inputs: BTreeSet<String>,
}
