// One task: where it stands and why, what lies below it, and what it has done.

import { actionButtons } from './actions.js';
import { link, taskLink } from './address.js';
import { get, isRefusal, read } from './api.js';
import { quietFor } from './card.js';
import { h } from './dom.js';
import { details, usageOf } from './facts.js';
import { commandLine } from './format.js';
import { lookOf, mark, nameOf, sentence } from './marks.js';
import { parseTask } from './output.js';
import { stepTree } from './steps.js';
import { hasLog, Tabs } from './tabs.js';
import { Timeline } from './timeline.js';

/** @import { Settings } from './address.js' */
/** @import { Host, Page } from './main.js' */
/** @import { Alert, Card, Overview, Task, Tree } from './shapes.js' */

/**
 * @typedef {object} Known
 * @property {Card} card
 * @property {Task} task
 * @property {number} lastEvent the task's latest, when `task` was read
 * @property {Card | undefined} step for a workflow, the latest step with a log that it waited for
 * @property {Tree} tree
 * @property {Card[]} gates those below it that wait for an answer
 */

const MAX_GATES_SHOWN = 5;

/** @implements {Page} */
export class TaskPage {
  #host;
  #timeline;
  #tabs;
  /** @type {Known | 'missing' | undefined} */
  #known;
  #closed = new AbortController();

  /**
   * @param {number} id
   * @param {Settings} settings
   * @param {Host} host
   */
  constructor(id, settings, host) {
    this.id = id;
    this.#host = host;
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
   * A key acts on the gate that has the focus, or else on this task. A workflow that waits for one
   * gate stands for it, as it does on the command line.
   * @param {number | undefined} id
   */
  cardsFor(id) {
    if (typeof this.#known !== 'object') return [];
    const { card, gates } = this.#known;
    if (id !== undefined) return gates.filter(({ task }) => task.id === id);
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
    const { card, task, tree, gates } = this.#known;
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
        !gates.some((gate) => gate.task.id === card.step?.id) && standing(card, alerts),
        gates.map(gate),
        work(task),
        stepTree(tree.rows, new Set(alerts.map((alert) => alert.task))),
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
    const isSame = before?.task.version === card.version && before.lastEvent === lastEvent;
    const task = isSame ? before.task : parseTask(await (await read(route, {}, signal)).text());
    /** @type {Card[]} */
    const gates = await Promise.all(
      tree.gates.slice(0, MAX_GATES_SHOWN).map((id) => get(`tasks/${id}/card`, {}, signal)),
    );
    /** @type {Card | null} */
    const awaited = card.step && (await get(`tasks/${card.step.id}/card`, {}, signal));
    const step = awaited && hasLog(awaited) && awaited.task.attempts > 0 ? awaited : before?.step;
    return { card, task, lastEvent, step, tree, gates: gates.filter((gate) => gate.task.status === 'review') };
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
    h('div.buttons', {}, actionButtons(card, { lead: task.status !== 'cancelled' })),
  );
}

/**
 * @param {Card} card
 * @param {Alert[]} alerts
 */
function standing(card, alerts) {
  const look = lookOf(card);
  return h(
    `section.standing.is-${look}`,
    { 'aria-label': 'Status' },
    mark(look, null),
    h('strong', { role: 'status' }, nameOf(look)),
    h('p', {}, quietFor(card, alerts) ?? why(card)),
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
  return told && sentence(told.message, { links: true });
}

/** @param {Card} card */
function gate(card) {
  const { id, title } = card.task;
  return h(
    'section.standing.is-review',
    { key: id, 'data-task': id, 'aria-label': `Gate: ${title}` },
    mark('review'),
    h('a', { href: taskLink(id), 'data-stop': '' }, h('strong', {}, 'Gate')),
    h('p', {}, card.question),
    h('div.buttons', {}, actionButtons(card, { but: 'Cancel', lead: true })),
  );
}

/** @param {Task} task */
function work({ command, prompt, question }) {
  const [name, text] = command
    ? ['Command', commandLine(command)]
    : prompt
      ? ['Prompt', prompt]
      : ['Question', question];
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
