//! The dependency graph of one file's steps, and the index of their ids.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;

#[derive(Debug, Default)]
pub(super) struct StepGraph {
    indexes: BTreeMap<String, usize>,
    /// For each step, all that it needs, directly or not.
    upstream: Vec<FixedBitSet>,
}

impl StepGraph {
    /// Fails with the step that already has the id.
    pub(super) fn name(&mut self, step: usize, id: &str) -> Result<(), usize> {
        match *self.indexes.entry(id.to_owned()).or_insert(step) {
            owner if owner == step => Ok(()),
            owner => Err(owner),
        }
    }

    pub(super) fn index_of(&self, id: &str) -> Option<usize> {
        self.indexes.get(id).copied()
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = &str> {
        self.indexes.keys().map(String::as_str)
    }

    pub(super) fn is_upstream(&self, earlier: usize, step: usize) -> bool {
        self.upstream.get(step).is_some_and(|upstream| upstream.contains(earlier))
    }

    pub(super) fn count_upstream(&self, step: usize) -> usize {
        self.upstream.get(step).map_or(0, |upstream| upstream.count_ones(..))
    }

    /// Takes each step's direct needs, and returns the cycles among them: each step in one needs
    /// the next, and the last needs the first.
    pub(super) fn connect(&mut self, needs: &[Vec<usize>]) -> Vec<Vec<usize>> {
        let count = needs.len();
        self.upstream = vec![FixedBitSet::with_capacity(count); count];
        let mut entered = FixedBitSet::with_capacity(count);
        let mut finished = FixedBitSet::with_capacity(count);
        let mut in_a_cycle = FixedBitSet::with_capacity(count);
        let mut cycles = Vec::new();
        // Depth first, on a stack of our own: a chain of steps can be thousands long.
        for start in 0..count {
            let mut trail = Vec::new();
            if !entered.put(start) {
                trail.push((start, needs[start].iter()));
            }
            while let Some((step, remaining)) = trail.last_mut() {
                let step = *step;
                match remaining.next().copied() {
                    Some(needed) if !entered.put(needed) => {
                        trail.push((needed, needs[needed].iter()))
                    }
                    Some(needed) if finished[needed] || in_a_cycle[needed] || in_a_cycle[step] => {}
                    Some(needed) => {
                        let steps = trail.iter().map(|(step, _)| *step);
                        let cycle: Vec<_> = steps.skip_while(|step| *step != needed).collect();
                        in_a_cycle.extend(cycle.iter().copied());
                        cycles.push(cycle);
                    }
                    None => {
                        self.inherit(step, &needs[step]);
                        finished.insert(step);
                        trail.pop();
                    }
                }
            }
        }
        cycles
    }

    fn inherit(&mut self, step: usize, needs: &[usize]) {
        let mut upstream = std::mem::take(&mut self.upstream[step]);
        for &needed in needs {
            upstream.insert(needed);
            upstream.union_with(&self.upstream[needed]);
        }
        self.upstream[step] = upstream;
    }
}
