//! The suite that every runtime must pass, with each run in a worktree of its own.

use std::sync::Arc;

use dispatch_state::Run;
use runtime::Launch;
use runtime::conformance::{Fixture, Memory, Order};
use worktrees::WorktreeRuntime;

use crate::rig::Rig;

runtime::conformance_tests!(
    #[tokio::test]
    InWorktrees { rig: Rig::new(), puppets: Memory::default() }
);

struct InWorktrees {
    rig: Rig,
    puppets: Memory,
}

impl Fixture for InWorktrees {
    type Runtime = WorktreeRuntime;

    async fn open(&self) -> Arc<WorktreeRuntime> {
        Arc::new(WorktreeRuntime::new(Arc::new(self.puppets.clone()), self.rig.worktrees.clone()))
    }

    async fn prepare(&self) -> Launch {
        // Both number their runs from 1.
        self.rig.claim(self.puppets.prepare().await.run.id.get())
    }

    async fn order(&self, run: &Run, order: Order) {
        self.puppets.order(run, order).await;
    }

    async fn starts(&self, run: &Run) -> usize {
        self.puppets.starts(run).await
    }

    async fn is_running(&self, run: &Run) -> bool {
        self.puppets.is_running(run).await
    }
}
