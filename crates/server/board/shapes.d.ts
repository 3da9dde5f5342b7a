// What the API sends, as far as the board reads it. Only the type checker uses this file.

export type Status = 'todo' | 'in_progress' | 'review' | 'blocked' | 'done' | 'cancelled' | 'skipped';
export type Kind = 'command' | 'prompt' | 'handler' | 'external' | 'workflow' | 'gate';
export type Counts = Partial<Record<Status, number>>;
/** Text that is not UTF-8 comes as its bytes. */
export type OsText = string | number[];

export interface Explanation {
  kind: string;
  message: string;
}

export interface Usage {
  input_tokens: number;
  cached_tokens: number;
  output_tokens: number;
  cost: number | null;
}

export interface Summary {
  id: number;
  title: string;
  status: Status;
  group: string | null;
  attempts: number;
  reason: Explanation | null;
  created_at: string;
  started_at: string | null;
  ended_at: string | null;
  time: string | null;
  work?: Work;
}

export interface Work {
  place: Explanation;
  files: number | null;
  added: number | null;
  removed: number | null;
  answer: string | null;
}

export interface Headway {
  done: number;
  total: number;
}

export interface RecordedStep {
  number: number;
  kind: string;
  name: string;
  count: number;
  result: unknown;
  failure: Explanation | null;
  task: number | null;
  at: string;
}

export interface Folder {
  path: OsText;
  task: number;
  has_environment: boolean;
  worktree: boolean;
  sandbox: object | null;
}

export interface Progress {
  counts: Counts;
  total: number;
}

export interface Card {
  task: Summary;
  kind: Kind;
  version: number;
  changed_at: string;
  ancestors: { id: number; title: string }[];
  agent: string | null;
  live: boolean;
  question: string | null;
  choices: string[] | null;
  times_stuck: number;
  headway: Headway | null;
  unapproved_below: number[];
  merge_was_hindered: boolean;
  priority: number;
  cause: Explanation | null;
  step: { id: number; title: string; status: Status; cause: Explanation } | null;
  progress: Progress | null;
  usage: Usage | null;
  worktree_of: number | null;
}

export interface Cards {
  items: Card[];
  next: number | null;
}

export interface Run {
  id: number;
  attempt: number;
  status: string;
  live: boolean;
  exit_code: number | null;
  signal: number | null;
  node: string | null;
  agent: string | null;
  usage: Usage | null;
  started_at: string;
  ended_at: string | null;
}

export interface Task {
  id: number;
  kind: Kind;
  version: number;
  team: string | null;
  pick_reason: string | null;
  key: string | null;
  after: number[];
  priority: number;
  pool: string | null;
  command: OsText[] | null;
  is_shell_text: boolean;
  prompt: string | null;
  handler: string | null;
  steps: number;
  progress: Headway | null;
  question: string | null;
  cwd: OsText | null;
  check: string | null;
  retries: number;
  timeout: string | null;
  stuck_after: string | null;
  on_lost: string;
  recoveries: number;
  output: unknown;
  runs: Run[];
}

export interface TreeRow {
  depth: number;
  name: string;
  task: Summary | null;
  kind: Kind | null;
  agent: string | null;
  needs?: string[];
  items: number | null;
  counts: Counts;
}

export interface Tree {
  rows: TreeRow[];
  gates: number[];
  questions: number[];
  rejections: Summary[];
  stack: Summary[];
}

export interface Evidence {
  by: string;
  finding: string;
  run: number | null;
  quiet: string | null;
  scope: number;
  cycle?: number[];
}

export interface TaskEvent {
  id: number;
  at: string;
  run: number | null;
  kind: string;
  message: string;
  evidence: Evidence | null;
}

export interface Daily {
  runs: number | null;
  tokens: number | null;
  cost: number | null;
}

export interface Agent {
  name: string;
  busy: number;
  max_concurrent: number | null;
  teams: string[];
  account: string;
  held_back: Explanation | null;
  spent: Daily;
  budget: Daily;
}

export interface Pause {
  group?: string | null;
  agent?: string | null;
}

export interface Alert {
  task: number;
  at: string;
  evidence: Evidence;
}

export interface Overview {
  daemon: { version: string; draining: boolean };
  counts: Record<Status, number>;
  pools: { name: string | null; slots: number; busy: number }[];
  agents: Agent[];
  pauses: Pause[];
  alerts: Alert[];
  schedules: number;
  notices: { waiting: number; given_up: number; error: string | null } | null;
  echoes?: { blocked: number; alerts: number };
  last_event: number;
}

export interface Schedule {
  name: string;
  cron: string;
  tz: string;
  title: string;
  group: string;
  next: string | null;
  paused: boolean;
  waiting: number;
  last: { outcome: string; message: string } | null;
  task: Summary | null;
}

export interface FileChange {
  path: string;
  renamed_from: string | null;
  added: number | null;
  removed: number | null;
}

export interface Diff {
  worktree: { branch: string; base: string };
  from: string | null;
  tree: string | null;
  files: FileChange[];
  patch: string | null;
  truncated: boolean;
}
