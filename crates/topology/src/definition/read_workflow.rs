//! Reads a file's top level: its inputs, and its steps' names and order.

use std::collections::BTreeSet;
use std::path::Path;

use super::format::KEYS;
use super::limits::{MAX_INPUTS, MAX_STEPS};
use super::links::Draft;
use super::names::unknown;
use super::order::StepGraph;
use super::problems::quoted;
use super::read_step::StepReader;
use super::reader::{Field, Fields, Reader};
use super::references::VisibleNames;
use super::yaml::{self, ExpandedSize, Kind, Node};
use super::{Input, Workflow};

/// The parts of a step that are read first, because other steps refer to them.
pub(super) struct StepHeader<'n> {
    pub(super) id: String,
    pub(super) node: &'n Node,
    pub(super) fields: Fields<'n>,
}

impl Reader<'_> {
    pub(super) fn read_file(mut self, size: &mut ExpandedSize) -> Draft {
        let (root, faults) = yaml::parse(self.file.text(), size);
        for (offset, message) in faults {
            self.report.error(self.place(offset), message);
        }
        let mut draft = Draft::default();
        draft.workflow = root.and_then(|root| self.workflow(&root, &mut draft));
        draft
    }

    fn workflow(&mut self, root: &Node, draft: &mut Draft) -> Option<Workflow> {
        let fields =
            self.fields(root, &KEYS.workflow, "a workflow must be a mapping that has `steps`")?;
        let name = fields.get("name").and_then(|field| self.text(field));
        // A description is for whoever reads the file, so it is only checked.
        fields.get("description").and_then(|field| self.scalar(field));
        draft.inputs = fields.get("inputs").map_or(Some(Vec::new()), |field| self.inputs(field));
        let inputs = draft.inputs.as_deref();

        let mut order = StepGraph::default();
        let mut only_inputs = VisibleNames::new(inputs, &order, None);
        let env = fields.get("env").and_then(|field| self.env(field, &mut only_inputs));
        let shell = fields.get("shell").and_then(|field| self.shell(field));
        let timeout = fields.get("timeout").and_then(|field| self.duration(field, ""));
        let headers = match fields.get("steps") {
            Some(field) => self.headers(field, &mut order)?,
            None if fields.has_unknown => return None,
            None => return self.refuse(root, "a workflow needs `steps`"),
        };
        let needs: Vec<_> = (headers.iter().enumerate())
            .map(|(index, header)| self.needs(index, header, &order))
            .collect();
        for cycle in order.connect(&needs) {
            self.report_cycle(&cycle, &headers);
        }

        let steps: Vec<_> = (headers.iter().zip(needs).enumerate())
            .map(|(index, (header, needs))| {
                let visible = VisibleNames::new(inputs, &order, Some(index));
                StepReader { reader: self, visible, index, header, calls: &mut draft.calls }
                    .read(needs)
            })
            .collect();
        let mut visible = VisibleNames::new(inputs, &order, None);
        let output = fields.get("output").and_then(|field| self.expression(field, &mut visible));

        let file_stem = Path::new(&self.file.name).file_stem().and_then(|stem| stem.to_str());
        Some(Workflow {
            name: name.or(file_stem).unwrap_or("workflow").to_owned(),
            inputs: inputs?.to_vec(),
            env: env.unwrap_or_default(),
            shell,
            timeout,
            steps: steps.into_iter().collect::<Option<_>>()?,
            output,
            output_references: visible.references,
            order,
        })
    }

    fn inputs(&mut self, field: Field) -> Option<Vec<Input>> {
        let entries = self.entries(field, "a mapping such as `branch: { default: main }`")?;
        if entries.len() > MAX_INPUTS {
            return self
                .refuse(field.key, format!("a workflow may have at most {MAX_INPUTS} inputs"));
        }
        Some(entries.into_iter().map(|entry| self.input(entry)).collect())
    }

    fn input(&mut self, entry: Field) -> Input {
        self.check_name(entry.key, "input name", entry.name);
        let shape = "an input must be `{ default: VALUE }`, or `{}` if it is required";
        let fields = self.fields(entry.value, &KEYS.input, shape);
        let get = |name| fields.as_ref()?.get(name);
        get("description").and_then(|field| self.scalar(field));
        Input {
            name: entry.name.to_owned(),
            default: get("default").map(|field| self.data(field.value)),
        }
    }

    fn headers<'n>(
        &mut self,
        field: Field<'n>,
        order: &mut StepGraph,
    ) -> Option<Vec<StepHeader<'n>>> {
        let nodes = match &field.value.kind {
            Kind::List(nodes) if nodes.is_empty() => {
                return self.refuse(field.value, "a workflow needs at least one step");
            }
            Kind::List(nodes) if nodes.len() > MAX_STEPS => {
                return self.refuse(
                    field.key,
                    format!("a file may have at most {MAX_STEPS} steps; use `map`"),
                );
            }
            Kind::List(nodes) => nodes,
            _ => return self.expected(field, "a list, with `- ` before each step"),
        };
        let mut headers = Vec::new();
        for node in nodes {
            let shape = "a step must be a mapping such as `{ id: build, run: make }`";
            let Some(fields) = self.fields(node, &KEYS.step, shape) else { continue };
            let index = headers.len();
            let written = fields
                .get("id")
                .and_then(|field| Some((field.value, self.text(field)?.to_owned())));
            let (id_node, id) = written.unwrap_or_else(|| (node, format!("step-{}", index + 1)));
            self.check_name(id_node, "id", &id);
            if let Err(owner) = order.name(index, &id) {
                self.error(
                    id_node,
                    format!("duplicate id {}; step {} has it already", quoted(&id), owner + 1),
                );
            }
            headers.push(StepHeader { id, node, fields });
        }
        Some(headers)
    }

    fn needs(&mut self, index: usize, header: &StepHeader, order: &StepGraph) -> Vec<usize> {
        let Some(field) = header.fields.get("needs") else {
            return Vec::from_iter(index.checked_sub(1));
        };
        let named = match &field.value.kind {
            Kind::List(items) => items.iter().map(|item| field.item(item)).collect(),
            _ if field.value.is_null() => {
                self.expected(field, "a list of steps (`[]` for none)").unwrap_or_default()
            }
            _ => vec![field],
        };
        let needs: BTreeSet<_> =
            named.into_iter().filter_map(|id| self.step_named(id, order)).collect();
        Vec::from_iter(needs)
    }

    pub(super) fn step_named(&mut self, field: Field, order: &StepGraph) -> Option<usize> {
        let id = self.text(field)?;
        let index = order.index_of(id);
        if index.is_none() && !self.report.is_full() {
            self.error(field.value, unknown("step", id, order.ids()));
        }
        index
    }

    fn report_cycle(&mut self, cycle: &[usize], headers: &[StepHeader]) {
        let steps = || cycle.iter().map(|&step| &headers[step]);
        let ids: Vec<_> = steps().chain(steps().take(1)).map(|step| step.id.as_str()).collect();
        let written: Vec<_> = steps().filter_map(|step| step.fields.get("needs")).collect();
        let advice = match written.len() < cycle.len() {
            true => " (a step without `needs` needs the one before it)",
            false => "",
        };
        // The default need points backwards, so every cycle has one that was written.
        if let Some(needs) = written.first() {
            self.error(
                needs.value,
                format!("a cycle of steps, each needing the next: {}{advice}", ids.join(" -> ")),
            );
        }
    }
}
