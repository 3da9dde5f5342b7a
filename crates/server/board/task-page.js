// One task: where it stands and why, what lies below it, and what it has done.

import { actionButtons } from './actions.js';
import { amend, link, taskLink } from './address.js';
import { get, isRefusal, read } from './api.js';
import { quietFor, SHOWN_ALREADY, stuckBefore, workOf } from './card.js';
import { h } from './dom.js';
import { details, usageOf } from './facts.js';
import { commandLine } from './format.js';
import { lookOf, mark, nameOf, sentence } from './marks.js';
import { parseTask } from './output.js';
import { readRecorded, recordedSteps } from './recorded.js';
import { stepTree } from './steps.js';
import { hasLog, Tabs } from './tabs.js';
import { grounds, Timeline } from './timeline.js';

/** @import { Settings } from './address.js' */
/** @import { Host, Page } from './main.js' */
/** @import { Alert, Card, Overview, RecordedStep, Run, Summary, Task, Tree } from './shapes.js' */

/**
 * @typedef {object} Known
 * @property {Card} card
 * @property {Task} task
 * @property {number} lastEvent the task's latest, when `task` was read
 * @property {Card | undefined} step for a workflow, the latest step with a log that it waited for
 * @property {Tree} tree
 * @property {Card[]} gates the gates and questions below it that wait for an answer
 * @property {Card[]} steps those of its steps that a key may act on
 * @property {RecordedStep[]} recorded
 */

const MAX_GATES_SHOWN = 5;
/** How many steps' cards are read, the failed ones' first. */
const MAX_STEPS_READ = 20;

/** @implements {Page} */
export class TaskPage {
  #host;
  #timeline;
  #tabs;
  /** @type {Known | 'missing' | undefined} */
  #known;
  #showsGraph;
  #closed = new AbortController();

  /**
   * @param {number} id
   * @param {Settings} settings
   * @param {Host} host
   */
  constructor(id, settings, host) {
    this.id = id;
    this.#host = host;
    this.#showsGraph = Boolean(settings.graph);
    this.#timeline = new Timeline(id);
    this.#tabs = new Tabs(id, settings, host);
  }

  close() {
    this.#closed.abort();
    this.#tabs.close();
  }

  title() {
    return typeof this.#known === 'object' ? `#${this.id} ${this.#known.card.task.title}` : `#${this.id}`;
  }

  /**
   * A key acts on the gate or step that has the focus, or else on this task. A workflow that waits for one
   * gate stands for it, as it does on the command line.
   * @param {number | undefined} id
   */
  cardsFor(id) {
    if (typeof this.#known !== 'object') return [];
    const { card, gates, steps } = this.#known;
    if (id !== undefined) return [card, ...gates, ...steps].filter(({ task }) => task.id === id);
    return gates.length === 1 ? [card, ...gates] : [card];
  }

  async read() {
    try {
      this.#known = await this.#readAll(typeof this.#known === 'object' ? this.#known : undefined);
    } catch (error) {
      if (!isRefusal(error, 404)) throw error;
      this.#known = 'missing';
      return;
    }
    // A diff may take a while, and the rest need not wait for it.
    this.#host.draw();
    await this.#tabs.read(this.#known, this.#closed.signal);
  }

  /** @param {Overview} overview */
  view({ alerts }) {
    if (!this.#known) return undefined;
    if (this.#known === 'missing') return missing(this.id);
    const { card, task, tree, gates, recorded } = this.#known;
    const toggle = () => {
      this.#showsGraph = !this.#showsGraph;
      amend({ graph: this.#showsGraph ? 'on' : '' });
      this.#host.draw();
    };
    /** @param {number} attempt */
    const showLog = (attempt) => {
      this.#tabs.choose({ tab: 'log', attempt: `${attempt}` });
      document.querySelector('.tabs')?.scrollIntoView({ block: 'nearest' });
    };
    return h(
      'article.task',
      { key: this.id },
      heading(card, this.#host.boardLink()),
      h(
        'div.story',
        {},
        !gates.some((gate) => gate.task.id === card.step?.id) && standing(card, alerts, task.runs),
        gates.map(gate),
        stack(tree.stack, this.id),
        work(task),
        recordedSteps(task, recorded),
        stepTree(tree, new Set(alerts.map((alert) => alert.task)), { isOn: this.#showsGraph, toggle }),
        this.#tabs.view(this.#known),
      ),
      h(
        'div.side',
        {},
        details(card, task),
        card.usage && usageOf(card.usage),
        this.#timeline.view(task.runs, hasLog(card) ? showLog : undefined),
      ),
    );
  }

  drawn() {
    this.#tabs.drawn();
  }

  /**
   * @param {Known | undefined} before
   * @returns {Promise<Known>}
   */
  async #readAll(before) {
    const [route, { signal }] = [`tasks/${this.id}`, this.#closed];
    /** @type {[Card, Tree, void]} */
    const [card, tree] = await Promise.all([
      get(`${route}/card`, {}, signal),
      get(`${route}/tree`, {}, signal),
      this.#timeline.read(signal),
    ]);
    const { lastEvent } = this.#timeline;
    // The whole task lists every child and holds the output, so it is read only when it has changed.
    // A handler records a step with no event.
    const mayRecord = card.kind === 'handler' && card.live;
    const isSame = before?.task.version === card.version && before.lastEvent === lastEvent && !mayRecord;
    const task = isSame ? before.task : parseTask(await (await read(route, {}, signal)).text());
    const recorded = isSame ? before.recorded : await readRecorded(task, signal);
    /** @type {(ids: number[]) => Promise<Card[]>} */
    const cardsOf = (ids) => Promise.all(ids.map((id) => get(`tasks/${id}/card`, {}, signal)));
    const waiting = await cardsOf([...tree.questions, ...tree.gates].slice(0, MAX_GATES_SHOWN));
    const below = tree.rows.slice(1).flatMap(({ task }) => task ?? []);
    const open = ['blocked', 'review', 'cancelled', 'in_progress', 'todo'].flatMap((status) =>
      below.filter((step) => step.status === status),
    );
    const steps = await cardsOf(open.slice(0, MAX_STEPS_READ).map(({ id }) => id));
    /** @type {Card | null} */
    const awaited = card.step && (await get(`tasks/${card.step.id}/card`, {}, signal));
    const step = awaited && hasLog(awaited) && awaited.task.attempts > 0 ? awaited : before?.step;
    const gates = waiting.filter((gate) => gate.task.status === 'review');
    return { card, task, lastEvent, step, tree, gates, steps, recorded };
  }
}

/**
 * @param {Card} card
 * @param {string} boardLink
 */
function heading(card, boardLink) {
  const { task, ancestors } = card;
  const above = [
    { href: boardLink, title: 'Board' },
    ...ancestors.map(({ id, title }) => ({ href: taskLink(id), title })),
  ];
  const crumbs = above.map(({ href, title }, index) =>
    h('li', {}, h('a', { href, 'aria-keyshortcuts': index === above.length - 1 ? 'u' : null }, title)),
  );
  return h(
    'header',
    {},
    h('nav.crumbs', { 'aria-label': 'Above this task' }, h('ol', {}, crumbs)),
    h('h1', {}, task.title, ' ', h('span.id', {}, `#${task.id}`)),
    h('div.buttons', {}, actionButtons(card, { roomy: true })),
  );
}

/**
 * @param {Card} card
 * @param {Alert[]} alerts
 * @param {Run[]} runs
 */
function standing(card, alerts, runs) {
  const [look, stuck, { id, work }] = [lookOf(card), stuckBefore(card), card.task];
  const alert = look === 'stuck' ? alerts.find(({ task }) => task === id) : undefined;
  return h(
    `section.standing.is-${look}`,
    { 'aria-label': 'Status' },
    mark(look, null),
    h('strong', { role: 'status' }, nameOf(look)),
    h('p', {}, quietFor(card, alerts) ?? why(card)),
    stuck && h('p.further.warning', {}, stuck),
    work && h('p.further', {}, workOf(work)),
    alert && grounds(alert.evidence, runs),
  );
}

/** @param {Card} card */
function why({ task, kind, cause, step }) {
  if (step)
    return [
      h('a', { href: taskLink(step.id) }, step.title),
      ': ',
      sentence(step.cause.message, { links: true, capital: false }),
    ];
  if (task.status === 'review') return kind === 'gate' ? 'Waits for your answer' : 'Succeeded, and waits for you';
  const told = task.reason ?? cause;
  return (
    told && sentence(cause?.kind === 'alert' ? told.message.replace(SHOWN_ALREADY, '') : told.message, { links: true })
  );
}

/** @param {Card} card */
function gate(card) {
  const [{ id, title }, name] = [card.task, card.choices ? 'Question' : 'Gate'];
  return h(
    'section.standing.is-review',
    { key: id, 'data-task': id, 'aria-label': `${name}: ${title}` },
    mark('review'),
    h('a', { href: taskLink(id), 'data-stop': '' }, h('strong', {}, name)),
    h('p', {}, card.question),
    h('div.buttons', {}, actionButtons(card, { roomy: true })),
  );
}

/**
 * @param {Summary[]} tasks lowest first, which is the order in which they land
 * @param {number} own
 */
function stack(tasks, own) {
  const rows = tasks.map(({ id, title, status, work }) =>
    h(
      'li',
      { key: id, 'aria-current': id === own ? 'page' : null },
      mark(status),
      h(id === own ? 'strong' : 'a', { href: id === own ? null : taskLink(id) }, title),
      h('span.id', {}, `#${id}`),
      work && h('span.faint', {}, workOf(work)),
    ),
  );
  const header = h('header', {}, h('h2', {}, 'Stack'), h('span.faint', {}, 'in the order of landing'));
  return rows.length > 0 && h('section.panel', { 'aria-label': 'Stack' }, header, h('ol.stack', {}, rows));
}

/** @param {Task} task */
function work(task) {
  const { command, prompt, question } = task;
  const [name, text] = command ? ['Command', commandLine(task)] : prompt ? ['Prompt', prompt] : ['Question', question];
  return (
    text &&
    h('section.panel.asked', { 'aria-label': name }, h('h2', {}, name), h(command ? 'pre' : 'p', { tabindex: 0 }, text))
  );
}

/** @param {number} id */
function missing(id) {
  return h(
    'section.welcome',
    {},
    h('h1', {}, `There is no task ${id}`),
    h('p', {}, 'It may have been cleaned away, or belong to another home.'),
    h('a', { href: link('') }, 'Back to the board'),
  );
}
