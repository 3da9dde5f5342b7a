//! Every read of the ledger.

use crate::index;
use crate::rows::Sealed;
use crate::rules::{environments, holdings, limits, notes, obstacle, schedule, silence};
use crate::schema::Table;
use crate::store::key::{Key, KeyRange};
use crate::{
    Alert, Counts, Environment, Event, EventId, Filter, Finding, Json, Lane, Moment, Outbox, Park,
    Pause, PoolSize, Question, Record, Recorded, Refusal, Run, RunEnd, RunId, Schedule, Spending,
    StateError, Status, Step, Task, TaskId, Timestamp, Token, Usage, Watched, Workspace,
};

type Read<T> = Result<T, StateError>;

/// Reads the ledger, through a [`Txn`](crate::Txn) or a [`Snapshot`](crate::Snapshot).
///
/// Each read costs what it returns, however long the history is.
///
/// # Errors
/// Any read fails if the disk does or a row is damaged. One that needs the row of a task or run that
/// does not exist gives a [`Refusal`]. What is kept beside a row, such as a payload, then reads as empty.
pub trait View: Sealed {
    /// Returns the time of this section or snapshot.
    fn now(&self) -> Moment {
        self.rows().now
    }

    /// Reads a task.
    fn task(&self, task: TaskId) -> Read<Task> {
        self.rows().require(Table::Tasks, &Key::of(task.get()), Refusal::NoSuchTask(task))
    }

    /// Reads a task, or returns `None` if it never existed or has been removed.
    fn task_if_kept(&self, task: TaskId) -> Read<Option<Task>> {
        self.rows().get(Table::Tasks, &Key::of(task.get()))
    }

    /// True if a task has this status. It costs much less than reading the task.
    #[doc(hidden)]
    fn has_status(&self, task: TaskId, status: Status) -> Read<bool> {
        self.rows().has(Table::ByStatus, &Key::new().tag(status as u8).number(task.get()))
    }

    /// Finds the first task that was submitted with this key, and how many were.
    #[doc(hidden)]
    fn keyed(&self, key: &str) -> Read<Option<(TaskId, u64)>> {
        self.rows().get(Table::Keys, &holdings::users_key(key))
    }

    /// Reads a task's payload, which is `null` if it has none.
    fn payload(&self, task: TaskId) -> Read<Json> {
        Ok(self.rows().json(Table::Payloads, &Key::of(task.get()))?.unwrap_or_default())
    }

    /// Reads the output of a task's successful run.
    fn output(&self, task: TaskId) -> Read<Option<Json>> {
        self.rows().json(Table::Outputs, &Key::of(task.get()))
    }

    /// Reads what [`Txn::set_memo`](crate::Txn::set_memo) stored for a task.
    #[doc(hidden)]
    fn memo(&self, task: TaskId) -> Read<Option<Json>> {
        self.rows().json(Table::Memos, &Key::of(task.get()))
    }

    /// Reads what [`Txn::store_document`](crate::Txn::store_document) stored under this number.
    #[doc(hidden)]
    fn document(&self, number: u64) -> Read<Option<Json>> {
        self.rows().get(Table::Blobs, &Key::of(number))
    }

    /// Reads the environment variables that a task was submitted with, unless it had none or they
    /// have been [erased](crate::Txn::erase_environments).
    fn environment(&self, task: &Task) -> Read<Option<Environment>> {
        let Some(number) = task.environment else { return Ok(None) };
        match environments::read(self.rows(), number)? {
            None if !task.is_sealed => self.rows().get(Table::Blobs, &Key::of(number)),
            sealed => Ok(sealed),
        }
    }

    /// Reads the environment that a task is to run with, or `None` if it was submitted with none.
    ///
    /// # Errors
    /// [`Refusal::EnvironmentErased`].
    #[doc(hidden)]
    fn environment_to_run(&self, task: &Task) -> Read<Option<Environment>> {
        match self.environment(task)? {
            None if task.environment.is_some() => Err(Refusal::EnvironmentErased(task.id).into()),
            environment => Ok(environment),
        }
    }

    /// Picks the secrets among all the variables that a run has.
    ///
    /// # Errors
    /// [`Refusal::EnvironmentErased`], since they are no longer known.
    #[doc(hidden)]
    fn secrets(&self, run: &Run) -> Read<crate::Secrets> {
        let task = self.task(run.task)?;
        self.environment_to_run(&task)?;
        crate::rules::secrets::of(self, &task, Some(run.token))
    }

    /// Reads the workspace that a task works in.
    fn workspace(&self, task: &Task) -> Read<Option<Workspace>> {
        let Some((owner, (_, number))) = task.workspace().zip(task.workspace) else {
            return Ok(None);
        };
        let read = |owner, number| {
            let missing = || Table::Blobs.damaged("a workspace is missing");
            Read::Ok(Workspace::new(owner, self.document(number)?.ok_or_else(missing)?))
        };
        let mut workspace = read(owner, number)?;
        for lower in self.below(owner)? {
            let below = lower.workspace.map(|(_, number)| read(lower.id, number));
            workspace.below.extend(below.transpose()?);
        }
        Ok(Some(workspace))
    }

    /// Lists the tasks that a task [builds on](Task::builds_on), oldest first. One that was skipped
    /// is replaced by those below it.
    fn below(&self, task: TaskId) -> Read<Vec<Task>> {
        let mut pending = std::collections::BTreeSet::from_iter(self.task(task)?.builds_on);
        let mut below = Vec::new();
        while let Some(lower) = pending.pop_last() {
            match self.task_if_kept(lower)? {
                Some(lower) if lower.status == Status::Skipped => pending.extend(lower.builds_on),
                lower => below.extend(lower),
            }
        }
        below.reverse();
        Ok(below)
    }

    /// Reads the total usage of the runs of a task and its descendants.
    fn usage(&self, task: TaskId) -> Read<Usage> {
        Ok(self.rows().get(Table::Usage, &Key::of(task.get()))?.unwrap_or_default())
    }

    /// Lists the ids of the tasks that a filter selects, in the filter's order.
    fn task_ids(&self, filter: &Filter) -> Read<Vec<TaskId>> {
        let limit = filter.limit.unwrap_or(usize::MAX);
        let (table, prefix) = match (filter.parent, &filter.group) {
            (Some(parent), _) => (Table::Children, Key::of(parent.get())),
            (None, Some(group)) => (Table::ByGroup, Key::new().name(group)),
            (None, None) => (Table::ByStatus, Key::new()),
        };
        // No index has both, so there the group is checked row by row.
        let check_group = filter.parent.is_some() && filter.group.is_some();
        let mut ids = Vec::new();
        for status in if filter.statuses.is_empty() { Status::ALL } else { &filter.statuses } {
            let prefix = prefix.clone().tag(*status as u8);
            let beyond = filter.beyond.map(|last| prefix.clone().number(last.get()));
            let range = KeyRange::under(prefix).backwards(filter.newest_first).beyond(beyond);
            for id in self.rows().ids(
                table,
                &range.limit(if check_group { usize::MAX } else { limit }),
                TaskId::new,
            )? {
                if !check_group || self.task(id)?.group == filter.group {
                    ids.push(id);
                }
            }
        }
        ids.sort_by(|a, b| if filter.newest_first { b.cmp(a) } else { a.cmp(b) });
        ids.truncate(limit);
        Ok(ids)
    }

    /// Lists the tasks that a filter selects, in the filter's order.
    fn tasks(&self, filter: &Filter) -> Read<Vec<Task>> {
        self.task_ids(filter)?.into_iter().map(|task| self.task(task)).collect()
    }

    /// Lists a task's children, oldest first.
    fn children(&self, parent: TaskId) -> Read<Vec<TaskId>> {
        let mut children = self.rows().ids(
            Table::Children,
            &KeyRange::under(Key::of(parent.get())),
            TaskId::new,
        )?;
        children.sort();
        Ok(children)
    }

    /// Finds the latest task that a workflow has made for this step.
    fn step(&self, workflow: TaskId, step: &Step) -> Read<Option<TaskId>> {
        let range = KeyRange::under(index::step_key(workflow, step)).backwards(true).limit(1);
        Ok(self.rows().ids(Table::Steps, &range, TaskId::new)?.pop())
    }

    /// Lists every task that has stood for a step, oldest first. A rewind makes a new one.
    #[doc(hidden)]
    fn tasks_of_step(&self, workflow: TaskId, step: &Step) -> Read<Vec<TaskId>> {
        let range = KeyRange::under(index::step_key(workflow, step));
        self.rows().ids(Table::Steps, &range, TaskId::new)
    }

    /// True if `ancestor` is above `task` in its tree.
    fn descends_from(&self, task: TaskId, ancestor: TaskId) -> Read<bool> {
        let mut parent = self.task(task)?.parent;
        // A parent is older than its child, so the walk can stop once it has passed `ancestor`.
        while let Some(above) = parent.filter(|above| *above > ancestor) {
            parent = self.task(above)?.parent;
        }
        Ok(parent == Some(ancestor))
    }

    /// Reads the top-level task above a task, or the task itself if it has no parent.
    fn root_of(&self, task: TaskId) -> Read<Task> {
        let mut task = self.task(task)?;
        while let Some(parent) = task.parent {
            task = self.task(parent)?;
        }
        Ok(task)
    }

    /// Counts all tasks by status.
    fn counts(&self) -> Counts {
        self.rows().counters.counts
    }

    /// Counts a group's tasks by status.
    fn group_counts(&self, group: &str) -> Read<Counts> {
        Ok(self.rows().get(Table::Tallies, &index::group_key(group))?.unwrap_or_default())
    }

    /// Lists the first groups, by name, that begin with this text and have a task.
    #[doc(hidden)]
    fn groups(&self, start: &str, limit: usize) -> Read<Vec<String>> {
        let range = KeyRange::under(index::group_keys(start)).limit(limit);
        let mut groups = Vec::new();
        for key in self.rows().keys(Table::Tallies, &range)? {
            let name = Key::from(&key[1..]).parts().name().unwrap_or_default();
            groups.extend((self.group_counts(&name)?.total() > 0).then_some(name));
        }
        Ok(groups)
    }

    /// Counts a task's children by status.
    fn child_counts(&self, parent: TaskId) -> Read<Counts> {
        Ok(self.rows().get(Table::Tallies, &index::task_key(parent))?.unwrap_or_default())
    }

    /// Reads a run.
    fn run(&self, run: RunId) -> Read<Run> {
        self.rows().require(Table::Runs, &Key::of(run.get()), Refusal::NoSuchRun(run))
    }

    /// Reads the run that was given this token, whether or not it still holds its claim.
    fn run_of(&self, token: Token) -> Read<Run> {
        let run: Option<Run> = self.rows().get(Table::Runs, &Key::of(token.run().get()))?;
        Ok(run.filter(|run| run.token == token).ok_or(Refusal::BadToken)?)
    }

    /// Reads the output that a live run has [reported](Run::reported).
    #[doc(hidden)]
    fn reported_output(&self, run: RunId) -> Read<Option<Json>> {
        self.rows().json(Table::Reports, &Key::of(run.get()))
    }

    /// Lists a task's runs, oldest first.
    fn runs(&self, task: &Task) -> Read<Vec<Run>> {
        let mut runs: Vec<Run> = Vec::new();
        while let Some(run) = runs.last().map_or(task.last_run, |later| later.previous) {
            runs.push(self.run(run)?);
        }
        runs.reverse();
        Ok(runs)
    }

    /// Lists the shares of this machine's memory that count against a task, each with its holder.
    /// A run that waits lends its share to its descendants, or it could wait for them for ever.
    #[doc(hidden)]
    fn memory_shares(&self, against: TaskId) -> Read<Vec<(TaskId, u64)>> {
        let (mut shares, waiting) = (Vec::new(), self.waiting_runs());
        for run in self.live_runs(None)? {
            let run = self.run(run)?;
            if let Some(share) = run.memory.filter(|_| !run.is_remote())
                && !(waiting.contains(&run.id) && self.descends_from(against, run.task)?)
            {
                shares.push((run.task, share));
            }
        }
        Ok(shares)
    }

    /// Lists the runs that are not confirmed dead, oldest first. With `after`, lists only later
    /// runs.
    fn live_runs(&self, after: Option<RunId>) -> Read<Vec<RunId>> {
        let range = KeyRange::all().beyond(after.map(|run| Key::of(run.get())));
        self.rows().ids(Table::LiveRuns, &range, RunId::new)
    }

    /// True if a run exists and is not confirmed dead. It costs much less than reading the run.
    #[doc(hidden)]
    fn is_live(&self, run: RunId) -> Read<bool> {
        self.rows().has(Table::LiveRuns, &Key::of(run.get()))
    }

    /// Lists the live runs that have ended, and so must be stopped.
    #[doc(hidden)]
    fn fenced_runs(&self) -> Read<Vec<RunId>> {
        self.rows().ids(Table::FencedRuns, &KeyRange::all(), RunId::new)
    }

    /// Lists an agent's live runs.
    fn agent_runs(&self, agent: &str) -> Read<Vec<RunId>> {
        self.rows().ids(Table::AgentRuns, &KeyRange::under(Key::new().name(agent)), RunId::new)
    }

    /// Lists a pool's occupied slots, in order. A slot that is lent appears once for each of its
    /// runs.
    fn slots(&self, pool: Option<&str>) -> Read<Vec<(u32, RunId)>> {
        let keys = self.rows().keys(Table::Slots, &KeyRange::under(index::pool_key(pool)))?;
        let read = |key: &Key| {
            let mut parts = key.parts();
            parts.name()?;
            Some((u32::try_from(parts.number()?).ok()?, RunId::new(parts.number()?)))
        };
        keys.iter().map(|key| read(key).ok_or_else(|| Table::Slots.damaged("bad key"))).collect()
    }

    /// Counts a pool's occupied slots. In the default pool, a run that waits occupies none.
    fn busy_slots(&self, pool: Option<&str>) -> Read<u32> {
        let (mut slots, waiting) = (self.slots(pool)?, self.waiting_runs());
        slots.retain(|(_, run)| pool.is_some() || waiting.binary_search(run).is_err());
        slots.dedup_by_key(|(slot, _)| *slot);
        Ok(u32::try_from(slots.len()).unwrap_or(u32::MAX))
    }

    /// Lists the tasks that count against the limit with this key: those with a live run, suspended
    /// handlers, and workflows under way.
    fn holders(&self, key: &str) -> Read<Vec<TaskId>> {
        let range = KeyRange::under(Key::new().name(key));
        let mut holders = self.rows().ids(Table::Holders, &range, TaskId::new)?;
        holders.sort();
        holders.dedup();
        Ok(holders)
    }

    /// Counts the tasks that are ready and ahead of this one in its pool, up to `most`.
    fn ahead_of(&self, task: &Task, most: usize) -> Read<usize> {
        let mut ahead = 0;
        for lane in self.lanes()? {
            if matches!(&lane, Lane::Pool { pool, .. } if *pool == task.pool) && ahead < most {
                let own = index::lane_key(&lane).number(index::rank(task)).number(task.id.get());
                let before =
                    KeyRange::under(index::lane_key(&lane)).backwards(true).beyond(Some(own));
                ahead += self.rows().keys(Table::Ready, &before.limit(most - ahead))?.len();
            }
        }
        Ok(ahead)
    }

    /// Lists the notes for a task's next run, oldest first. They hold until it succeeds.
    fn notes(&self, task: &Task) -> Read<Vec<String>> {
        Ok(self.dated_notes(task)?.into_iter().map(|(_, note)| note).collect())
    }

    /// Lists the same notes, each with its event.
    #[doc(hidden)]
    fn dated_notes(&self, task: &Task) -> Read<Vec<(EventId, String)>> {
        notes::of(self, task)
    }

    /// Lists the sizes that an operator has given to pools.
    #[doc(hidden)]
    fn pool_sizes(&self) -> Read<Vec<PoolSize>> {
        self.rows().values(Table::PoolSizes, &KeyRange::all())
    }

    /// Returns the time of a live run's latest sign of life. Without one, returns the later of its
    /// claim and this opening of the ledger. A long silence that was stored goes on.
    fn last_progress(&self, run: RunId) -> Watched {
        self.rows().progress.last(run, self.now().watched).at
    }

    /// Like [`last_progress`](Self::last_progress), but output that only repeats itself does not count.
    fn last_news(&self, run: RunId) -> Watched {
        self.rows().progress.last(run, self.now().watched).new_at
    }

    /// Returns the loop that a live run is in, and whether that is sure to be no wait.
    #[doc(hidden)]
    fn looping(&self, run: RunId) -> Option<(crate::Loop, bool)> {
        self.rows().progress.looping(run)
    }

    /// True if a crash now would lose more than `slack` of a run's silence.
    #[doc(hidden)]
    fn is_silence_worth_storing(&self, run: RunId, slack: std::time::Duration) -> Read<bool> {
        silence::is_worth_storing(self, run, slack)
    }

    /// Lists the runs that are now waiting for other tasks, in order.
    #[doc(hidden)]
    fn waiting_runs(&self) -> Vec<RunId> {
        self.rows().progress.waiting()
    }

    /// True if a run waits, and has no time to queue for a slot afterwards.
    #[doc(hidden)]
    fn waits_with_a_deadline(&self, run: RunId) -> bool {
        self.rows().progress.has_a_deadline(run)
    }

    /// Lists the first of the tasks that a run still waits for. `None` if it has no wait, or only
    /// needs a slot to go on.
    #[doc(hidden)]
    fn awaited_by(&self, run: RunId) -> Read<Option<Vec<TaskId>>> {
        self.rows().progress.awaited(run, |task, terms| {
            let moves = |task: Task| match task.status {
                Status::Todo | Status::InProgress => true,
                Status::Review if terms.outlasts_review => true,
                _ => task.live_run.is_some(),
            };
            Ok(!self.task_if_kept(task)?.is_some_and(moves))
        })
    }

    /// Lists the first of the queued tasks that are held up by this one.
    fn waiting_behind(&self, task: TaskId, limit: usize) -> Read<Vec<TaskId>> {
        let range = KeyRange::under(index::task_key(task)).limit(limit);
        self.rows().ids(Table::Held, &range, TaskId::new)
    }

    /// True if some task's children are still being cancelled or retried.
    #[doc(hidden)]
    fn has_cascades(&self) -> Read<bool> {
        self.rows().has_any(Table::Cascades)
    }

    /// Lists the lanes that have ready tasks.
    fn lanes(&self) -> Read<Vec<Lane>> {
        let mut lanes = Vec::new();
        let mut range = KeyRange::all();
        while let Some(key) = self.rows().first_key(Table::Ready, range)? {
            let lane = index::lane_of(&key).ok_or_else(|| Table::Ready.damaged("bad key"))?;
            range = KeyRange::past(&index::lane_key(&lane));
            lanes.push(lane);
        }
        Ok(lanes)
    }

    /// Lists the first tasks in a lane, by priority and then age. A pause may still hold them back.
    fn ready(&self, lane: &Lane, limit: usize) -> Read<Vec<TaskId>> {
        self.rows().ids(
            Table::Ready,
            &KeyRange::under(index::lane_key(lane)).limit(limit),
            TaskId::new,
        )
    }

    /// Returns why a task cannot start now, not counting slots. Every claim is checked with this.
    fn obstacle(&self, task: &Task) -> Read<Option<Refusal>> {
        obstacle::of(self, task)
    }

    /// True if [`Txn::take_join`](crate::Txn::take_join) has a change of any workflow's child to
    /// return.
    #[doc(hidden)]
    fn has_joins(&self) -> Read<bool> {
        self.rows().has_any(Table::Joins)
    }

    /// True if [`Txn::take_join`](crate::Txn::take_join) has a change of this workflow's children
    /// to return.
    #[doc(hidden)]
    fn has_news(&self, workflow: TaskId) -> Read<bool> {
        Ok(self.rows().first_key(Table::Joins, KeyRange::under(Key::of(workflow.get())))?.is_some())
    }

    /// True if [`Txn::take_join`](crate::Txn::take_join) has a change of this child to return.
    #[doc(hidden)]
    fn has_news_of(&self, workflow: TaskId, child: TaskId) -> Read<bool> {
        self.rows().has(Table::Joins, &Key::of(workflow.get()).number(child.get()))
    }

    /// Returns when the next back-off ends or external run times out.
    fn next_timer(&self) -> Read<Option<Watched>> {
        let first = self.rows().first_key(Table::Timers, KeyRange::all())?;
        Ok(first.and_then(|key| key.parts().number()).map(Watched::from_millis))
    }

    /// Returns the next time by the calendar at which a task is to start, or a rate has room again.
    fn next_alarm(&self) -> Read<Option<Timestamp>> {
        let first = |table| {
            let key = self.rows().first_key(table, KeyRange::all())?;
            Read::Ok(key.and_then(|key| key.parts().number()).map(Timestamp::from_millis))
        };
        Ok(first(Table::Alarms)?.into_iter().chain(first(Table::Lapses)?).min())
    }

    /// Reads the totals of the steps that a task's handler has recorded, and its progress.
    fn recorded(&self, task: TaskId) -> Read<Recorded> {
        Ok(self.rows().get(Table::Recorded, &Key::of(task.get()))?.unwrap_or_default())
    }

    /// Lists up to `limit` of a task's recorded steps in order, after the first `skip`.
    fn records(&self, task: TaskId, skip: u32, limit: usize) -> Read<Vec<Record>> {
        let prefix = Key::of(task.get());
        let skipped = skip.checked_sub(1).map(|last| prefix.clone().number(last.into()));
        self.rows().values(Table::Records, &KeyRange::under(prefix).beyond(skipped).limit(limit))
    }

    /// Reads a task's first signal of this name whose number is above `after`, with that number.
    #[doc(hidden)]
    fn signal_after(&self, task: TaskId, name: &str, after: u64) -> Read<Option<(u64, Json)>> {
        let prefix = Key::of(task.get()).name(name);
        let later = KeyRange::under(prefix.clone()).beyond(Some(prefix.number(after)));
        let Some(key) = self.rows().first_key(Table::Signals, later)? else { return Ok(None) };
        Ok(self.rows().json(Table::Signals, &key)?.map(|data| (key.last_number(), data)))
    }

    /// Reads up to `limit` bytes of a handler's log, from `offset`.
    #[doc(hidden)]
    fn handler_log(&self, run: RunId, offset: u64, limit: usize) -> Read<Vec<u8>> {
        let (prefix, mut log) = (Key::of(run.get()), Vec::new());
        let later = KeyRange::under(prefix.clone()).beyond(Some(prefix.number(offset)));
        for (end, piece) in self.rows().scan(Table::Logs, &later)? {
            let wanted = piece.len().min((end.last_number() - offset) as usize);
            log.extend_from_slice(&piece[piece.len() - wanted..]);
        }
        log.truncate(limit);
        Ok(log)
    }

    /// Reads what a task asks, if it is a question.
    fn question(&self, task: TaskId) -> Read<Option<Question>> {
        self.rows().get(Table::Questions, &Key::of(task.get()))
    }

    /// True if a task is stranded because its dispatcher shut down under its run.
    #[doc(hidden)]
    fn was_cut_off(&self, task: &Task) -> Read<bool> {
        let last =
            task.last_run.filter(|_| task.interrupted).map(|run| self.run(run)).transpose()?;
        Ok(last.is_some_and(|run| run.end == Some(RunEnd::CutOff)))
    }

    /// True if a descendant still works under a limit that this task has lent it.
    #[doc(hidden)]
    fn has_lent_a_limit(&self, task: &Task) -> Read<bool> {
        for limit in &task.policy.limits {
            let is_full = limits::holder_in_the_way(self, task, limit)?.is_some();
            for holder in if is_full { self.holders(&limit.key)? } else { Vec::new() } {
                if self.descends_from(holder, task.id)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// True if a run is in the middle of work that nothing can interrupt.
    #[doc(hidden)]
    fn is_unstoppable(&self, run: RunId) -> bool {
        self.rows().progress.is_unstoppable(run)
    }

    /// Lists the pauses in force.
    fn pauses(&self) -> Read<Vec<Pause>> {
        self.rows().values(Table::Pauses, &KeyRange::all())
    }

    /// True if exactly this pause is in force. A wider pause does not count.
    fn is_paused(&self, pause: &Pause) -> Read<bool> {
        self.rows().has(Table::Pauses, &index::pause_key(pause))
    }

    /// Lists the accounts that are parked.
    fn parks(&self) -> Read<Vec<Park>> {
        self.rows().values(Table::Parks, &KeyRange::all())
    }

    /// Reads an account's park, if the account is parked.
    fn park(&self, account: &str) -> Read<Option<Park>> {
        self.rows().get(Table::Parks, &Key::new().name(account))
    }

    /// Lists an agent's spending in each of the last 24 hours, oldest first, each with the time at
    /// which that hour stops counting.
    fn spending(&self, agent: &str) -> Read<Vec<(Timestamp, Spending)>> {
        let prefix = Key::new().name(agent);
        let lapsed = prefix.clone().number(self.now().wall.as_millis());
        let mut hours: Vec<(Timestamp, _)> =
            self.rows().values(Table::Spending, &KeyRange::under(prefix).beyond(Some(lapsed)))?;
        // Leave out hours that lapse too far ahead. They were recorded while the clock was wrong.
        hours.retain(|(lapses, _)| {
            lapses.as_millis() - self.now().wall.as_millis() <= 50 * 3600 * 1000
        });
        Ok(hours)
    }

    /// Reads the current alert on a task. Progress, or a change to the task's row, ends an alert.
    /// One on a deadlock lasts until recovery ends it.
    fn alert(&self, task: &Task) -> Read<Option<Alert>> {
        let alert: Option<Alert> = self.rows().get(Table::Alerts, &Key::of(task.id.get()))?;
        Ok(alert.filter(|alert| match alert.evidence.finding {
            Finding::Stale { run, .. }
            | Finding::Unreachable { run, .. }
            | Finding::Looping { run, .. }
            | Finding::Repeating { run, .. } => {
                let signs = self.rows().progress.last_known(run, self.now().watched);
                task.live_run == Some(run) && signs.new_at < alert.raised.watched
            }
            Finding::Deadlock { run, .. } => task.live_run == Some(run),
            _ => alert.version == task.version,
        }))
    }

    /// Lists every current alert.
    fn alerts(&self) -> Read<Vec<Alert>> {
        let tasks = self.rows().ids(Table::Alerts, &KeyRange::all(), TaskId::new)?;
        let alerts = tasks.into_iter().map(|task| self.alert(&self.task(task)?));
        alerts.filter_map(Result::transpose).collect()
    }

    /// Lists the schedules, sorted by name.
    fn schedules(&self) -> Read<Vec<Schedule>> {
        self.rows().values(Table::Schedules, &KeyRange::all())
    }

    /// Reads the schedule of this name.
    fn schedule(&self, name: &str) -> Read<Option<Schedule>> {
        self.rows().get(Table::Schedules, &schedule::key(name))
    }

    /// Reads the document that a schedule was added with.
    #[doc(hidden)]
    fn schedule_document(&self, name: &str) -> Read<Option<Json>> {
        Ok(schedule::template(self, name)?.document)
    }

    /// Reads the task that a schedule submits, as a row with no id and its payload.
    #[doc(hidden)]
    fn schedule_task(&self, name: &str) -> Read<(Task, Json)> {
        let task = schedule::template(self, name)?.task;
        Ok((Task::first_row(&task, self.now()), task.payload.unwrap_or_default()))
    }

    /// True if [`Txn::fire_schedule`](crate::Txn::fire_schedule) has anything to do for a schedule.
    #[doc(hidden)]
    fn is_due(&self, schedule: &Schedule) -> Read<bool> {
        Ok(schedule.next.as_ref().is_some_and(|next| next.at <= self.now().wall)
            || schedule::is_from_the_future(schedule, self.now().wall)
            || (!schedule.waiting.is_empty()
                && schedule::overlapping_task(self, schedule)?.is_none()))
    }

    /// Reads the outbox of this name.
    #[doc(hidden)]
    fn outbox(&self, name: &str) -> Read<Option<Outbox>> {
        self.rows().get(Table::Outboxes, &Key::new().name(name))
    }

    /// Returns the oldest event that some outbox has not handled. It must be kept, and so must all
    /// later events, their tasks, and those tasks' ancestors.
    #[doc(hidden)]
    fn oldest_event_needed(&self) -> Read<Option<EventId>> {
        let outboxes: Vec<Outbox> = self.rows().values(Table::Outboxes, &KeyRange::all())?;
        let behind = outboxes.iter().map(|outbox| outbox.after).min();
        let behind = behind.filter(|after| *after < self.last_event());
        Ok(behind.map(|after| EventId::new(after.get() + 1)))
    }

    /// Returns the latest event's id, or 0 if there is none.
    fn last_event(&self) -> EventId {
        EventId::new(self.rows().counters.events)
    }

    /// Lists up to `limit` events later than `after`, oldest first. With `task`, lists only that
    /// task's.
    fn events(&self, task: Option<TaskId>, after: EventId, limit: usize) -> Read<Vec<Event>> {
        let Some(task) = task else {
            return self.rows().values(
                Table::Events,
                &KeyRange::all().beyond(Some(Key::of(after.get()))).limit(limit),
            );
        };
        let prefix = Key::of(task.get());
        let range =
            KeyRange::under(prefix.clone()).beyond(Some(prefix.number(after.get()))).limit(limit);
        let keys = self.rows().ids(Table::EventsByTask, &range, Key::of)?;
        keys.iter().filter_map(|key| self.rows().get(Table::Events, key).transpose()).collect()
    }
}
