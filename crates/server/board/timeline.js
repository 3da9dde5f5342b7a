// A task's history: its attempts, and the verdicts on it with their evidence.

import { get } from './api.js';
import { h } from './dom.js';
import { between, counted, moment, span, spent } from './format.js';
import { sentence } from './marks.js';

/** @import { Look } from './marks.js' */
/** @import { Evidence, Run, TaskEvent } from './shapes.js' */

const MAX_EVENTS_SHOWN = 300;
const EVENTS_A_READ = 1000;

/** @type {Record<string, Look>} */
const TONES = {
  task_done: 'done',
  task_approved: 'done',
  task_merged: 'done',
  run_succeeded: 'done',
  run_claimed: 'in_progress',
  review_requested: 'review',
  task_blocked: 'blocked',
  run_failed: 'blocked',
  run_lost: 'stuck',
  run_superseded: 'stuck',
  task_recovered: 'stuck',
  alert_raised: 'stuck',
  report_refused: 'stuck',
  run_declared_dead: 'stuck',
};

export class Timeline {
  #task;
  /** @type {TaskEvent[]} */
  #events = [];
  #dropped = 0;

  /** @param {number} task */
  constructor(task) {
    this.#task = task;
  }

  get lastEvent() {
    return this.#events.at(-1)?.id ?? 0;
  }

  /** @param {AbortSignal} signal */
  async read(signal) {
    for (let more = true; more;) {
      /** @type {{ items: TaskEvent[], more: boolean }} */
      const page = await get('events', { task: this.#task, after: this.lastEvent, limit: EVENTS_A_READ }, signal);
      this.#events.push(...page.items);
      this.#dropped += this.#events.splice(0, this.#events.length - MAX_EVENTS_SHOWN).length;
      more = page.more;
    }
  }

  /**
   * @param {Run[]} runs
   * @param {((attempt: number) => void) | undefined} showLog
   */
  view(runs, showLog) {
    const entries = this.#events.map((event) => {
      const run = event.kind === 'run_claimed' ? runs.find(({ id }) => id === event.run) : undefined;
      return h(
        `li.is-${TONES[event.kind] ?? 'todo'}`,
        { key: event.id },
        h('div', {}, run ? attempt(run, showLog) : h('p', {}, sentence(event.message, { links: true }))),
        h('time', { datetime: event.at }, moment(event.at)),
        event.evidence && grounds(event.evidence, runs),
      );
    });
    const earlier = `${counted(this.#dropped, 'earlier event')} left out; \`dogwatch events ${this.#task}\` has all.`;
    return h(
      'section',
      { 'aria-label': 'Timeline' },
      h('h2', {}, 'Timeline'),
      this.#dropped > 0 && h('p.faint', {}, sentence(earlier)),
      h('ol.timeline', {}, entries),
    );
  }
}

/**
 * @param {Run} run
 * @param {((attempt: number) => void) | undefined} showLog
 */
function attempt({ attempt, status, agent, node, exit_code, signal, usage, started_at, ended_at }, showLog) {
  const particulars = [
    status,
    between(started_at, ended_at),
    exit_code && `exit ${exit_code}`,
    signal && `signal ${signal}`,
    agent && `@${agent}`,
    node && `on ${node}`,
    usage && spent(usage),
  ];
  const toLog = showLog && { 'aria-label': `Log of attempt ${attempt}`, onclick: () => showLog(attempt) };
  return [
    h('p', {}, h('strong', {}, `Attempt ${attempt}`), ' ', toLog && h('button.link', toLog, 'log')),
    h('p.faint', {}, particulars.filter(Boolean).join(' · ')),
  ];
}

/**
 * @param {Evidence} evidence
 * @param {Run[]} runs
 */
export function grounds({ by, finding, run, quiet, scope, cycle }, runs) {
  const number = runs.find(({ id }) => id === run)?.attempt;
  const facts = [
    ['Finding', finding],
    ['Seen by', by.replaceAll('_', ' ')],
    ['Run', run && (number ? `${run}, attempt ${number}` : run)],
    ['Quiet for', quiet && span(quiet)],
    [
      'Circle',
      cycle &&
        sentence([...cycle, cycle[0]].map((id) => `task ${id}`).join(' waits for '), { links: true, capital: false }),
    ],
    ['Scope', counted(scope, 'task')],
  ];
  return h(
    'dl.facts.evidence',
    {},
    facts.map(([name, value]) => value && [h('dt', {}, name), h('dd', {}, value)]),
  );
}
