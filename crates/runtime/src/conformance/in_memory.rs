//! The least runtime that passes the suite. Under a paused clock, it is the suite's own test.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use dispatch_state::{Exit, Failure, FailureKind, Json, Run, RunId};
use tokio::sync::watch;

use super::{Fixture, Order};
use crate::{Launch, LogChunk, Probe, Runtime, Stop, Supervisor};

#[cfg(test)]
crate::conformance_tests!(
    #[tokio::test(start_paused = true)]
    Memory::default()
);

/// A runtime of puppets that is its own [`Fixture`], for testing a runtime that wraps another.
#[derive(Clone, Default)]
pub struct Memory(Arc<watch::Sender<BTreeMap<RunId, Puppet>>>);

#[derive(Default)]
struct Puppet {
    starts: usize,
    orders: Vec<Order>,
    log: Vec<u8>,
    end: Option<Probe>,
}

impl Memory {
    fn change(&self, run: &Run, change: impl FnOnce(&mut Puppet)) {
        self.0.send_modify(|puppets| {
            let puppet = puppets.entry(run.id).or_default();
            change(puppet);
            puppet.obey();
        });
    }
}

impl Puppet {
    fn is_running(&self) -> bool {
        self.starts > 0 && self.end.is_none()
    }

    fn obey(&mut self) {
        while self.is_running() && !self.orders.is_empty() {
            match self.orders.remove(0) {
                Order::Print(bytes) => self.log.extend(bytes),
                Order::Succeed(output) => self.end = Some(Probe::Exited(Exit::new(Ok(output)))),
                Order::Fail => self.fail(FailureKind::Failed),
                Order::Vanish => self.end = Some(Probe::Gone),
            }
        }
    }

    fn fail(&mut self, kind: FailureKind) {
        self.end.get_or_insert(Probe::Exited(Exit::new(Err(Failure::new(kind, kind.name())))));
    }
}

impl Fixture for Memory {
    type Runtime = Self;

    async fn open(&self) -> Arc<Self> {
        Arc::new(self.clone())
    }

    async fn prepare(&self) -> Launch {
        let run = dispatch_state::testing::run(self.0.borrow().len() as u64 + 1);
        self.change(&run, |_| {});
        Launch::new(run, Json::default())
    }

    async fn order(&self, run: &Run, order: Order) {
        self.change(run, |puppet| puppet.orders.push(order));
    }

    async fn starts(&self, run: &Run) -> usize {
        self.0.borrow()[&run.id].starts
    }

    async fn is_running(&self, run: &Run) -> bool {
        self.0.borrow()[&run.id].is_running()
    }
}

#[async_trait]
impl Supervisor for Memory {
    async fn probe(&self, run: &Run) -> Probe {
        match &self.0.borrow()[&run.id] {
            Puppet { end: Some(end), .. } => end.clone(),
            Puppet { starts: 0, .. } => Probe::NotStarted,
            Puppet { log, .. } => Probe::Alive { progress: log.len() as u64 },
        }
    }

    async fn stop(&self, run: &Run) -> Stop {
        self.change(run, |puppet| _ = puppet.end.get_or_insert(Probe::Gone));
        match self.probe(run).await {
            Probe::Exited(exit) => Stop::Dead(Some(exit)),
            _ => Stop::Dead(None),
        }
    }
}

#[async_trait]
impl Runtime for Memory {
    async fn launch(&self, Launch { run, timeout, .. }: Launch) -> Result<(), Failure> {
        if self.probe(&run).await == Probe::NotStarted {
            self.change(&run, |puppet| puppet.starts += 1);
        }
        if let Some(timeout) = timeout {
            let memory = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(timeout).await;
                memory.change(&run, |puppet| puppet.fail(FailureKind::TimedOut));
            });
        }
        Ok(())
    }

    async fn changed(&self, run: &Run) {
        let _ = self.0.subscribe().wait_for(|puppets| !puppets[&run.id].is_running()).await;
    }

    async fn log(&self, run: &Run, offset: u64, limit: usize) -> std::io::Result<LogChunk> {
        let log = &self.0.borrow()[&run.id].log;
        let bytes: Vec<u8> = log.iter().copied().skip(offset as usize).take(limit).collect();
        let next = offset + bytes.len() as u64;
        Ok(LogChunk::new(bytes, next))
    }
}
