// A task's log, diff and output, one at a time.

import { amend, taskLink } from './address.js';
import { DiffPanel } from './diff.js';
import { h } from './dom.js';
import { Log } from './log.js';
import { outputView } from './output.js';

/** @import { Settings } from './address.js' */
/** @import { Child } from './dom.js' */
/** @import { Host } from './main.js' */
/** @import { Card, Task } from './shapes.js' */
/** @import { Known } from './task-page.js' */

/** @type {Record<string, string>} */
const NAMES = { log: 'Log', diff: 'Diff', output: 'Output' };

export class Tabs {
  #host;
  /** `tab`, `attempt` and `raw`. With no attempt chosen, the log is always the latest one's. */
  #settings;
  /** @type {Log | undefined} */
  #log;
  #diff;
  /** @type {{ task: Task, view: Child } | undefined} */
  #output;

  /**
   * @param {number} id
   * @param {Settings} settings
   * @param {Host} host
   */
  constructor(id, settings, host) {
    this.#host = host;
    this.#settings = settings;
    this.#diff = new DiffPanel(id, host.draw);
  }

  /** @param {Settings} change */
  choose(change) {
    this.#settings = { ...this.#settings, ...change };
    amend(change);
    this.#host.hurry();
  }

  close() {
    this.#log?.close();
    this.#log = undefined;
  }

  /**
   * @param {Known} known
   * @param {AbortSignal} signal
   */
  async read(known, signal) {
    signal.throwIfAborted();
    const tab = this.#current(known);
    // From here on only the reader changes it.
    if (tab) this.#settings.tab = tab;
    const { task, kind } = known.step ?? known.card;
    const chosen = known.task.runs.find(({ attempt }) => `${attempt}` === this.#settings.attempt);
    const [attempt, isAgent] = [chosen?.attempt ?? task.attempts, kind === 'prompt'];
    const source = { task: task.id, attempt, isAgent, raw: Boolean(this.#settings.raw) };
    if (tab !== 'log' || JSON.stringify(source) !== JSON.stringify(this.#log?.source)) this.close();
    if (tab === 'log' && attempt > 0) this.#log ??= new Log(source, this.#host.draw);
    if (tab === 'diff') await this.#diff.read(known.card, signal);
  }

  /** @param {Known} known */
  view(known) {
    const { task, step } = known;
    const [tabs, current] = [tabsOf(known), this.#current(known)];
    if (!current) return undefined;
    const buttons = tabs.map((tab, index) =>
      h(
        'button.tab',
        {
          key: tab,
          'aria-pressed': tab === current,
          'aria-keyshortcuts': index + 1,
          onclick: () => this.choose({ tab }),
        },
        NAMES[tab],
      ),
    );
    return h(
      'section.panel.tabs',
      { 'aria-label': NAMES[current] },
      h(
        'header',
        {},
        h('div', { role: 'group', 'aria-label': 'Show' }, buttons),
        current === 'log' && this.#logControls(known),
      ),
      current === 'log' &&
        (this.#log?.view() ?? h('p.note', {}, task.runs.length || step ? 'Reading…' : 'It has not started.')),
      current === 'diff' && this.#diff.view(),
      current === 'output' && this.#outputOf(task),
    );
  }

  drawn() {
    this.#log?.drawn();
  }

  /** @param {Known} known */
  #current(known) {
    const tabs = tabsOf(known);
    const isToBeRead = known.card.task.status === 'review' && tabs.includes('diff');
    return tabs.find((tab) => tab === this.#settings.tab) ?? (isToBeRead ? 'diff' : tabs[0]);
  }

  /** @param {Known} known */
  #logControls({ card, step, task: { runs } }) {
    /** @type {(event: { target: HTMLInputElement }) => void} */
    const chooseRaw = ({ target }) => this.choose({ raw: target.checked ? 'on' : '' });
    /** @type {(event: { target: HTMLSelectElement }) => void} */
    const chooseAttempt = ({ target }) => this.choose({ attempt: target.value });
    const raw = h('input', { type: 'checkbox', checked: Boolean(this.#settings.raw), onchange: chooseRaw });
    const attempts = runs.map(({ attempt, status }) =>
      h('option', { value: attempt }, `Attempt ${attempt}, ${status}`),
    );
    const chosen = { 'aria-label': 'Attempt', value: this.#settings.attempt ?? '', onchange: chooseAttempt };
    return [
      step && h('a', { href: taskLink(step.task.id) }, step.task.title),
      h('label.check', {}, raw, (step ?? card).kind === 'prompt' ? 'Raw stream' : 'Raw'),
      runs.length > 1 && h('select', chosen, h('option', { value: '' }, 'Latest attempt'), attempts),
    ];
  }

  /** @param {Task} task */
  #outputOf(task) {
    if (this.#output?.task !== task) this.#output = { task, view: outputView(task) };
    return this.#output.view;
  }
}

/** @param {Card} card */
export const hasLog = ({ kind }) => kind === 'command' || kind === 'prompt';

/** @param {Known} known */
function tabsOf({ card, task, step }) {
  const present = { log: hasLog(step ?? card), diff: card.worktree_of !== null, output: task.output !== null };
  return Object.entries(present).flatMap(([tab, isPresent]) => (isPresent ? [tab] : []));
}
