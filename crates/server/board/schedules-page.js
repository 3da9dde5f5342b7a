// The schedules: when each fires next, and what came of its last time.

import { link, taskLink } from './address.js';
import { get, post } from './api.js';
import { h } from './dom.js';
import { ago, counted, duration, momentIn } from './format.js';
import { mark, sentence } from './marks.js';
import { report } from './report.js';

/** @import { Page } from './main.js' */
/** @import { Schedule } from './shapes.js' */

const HEADINGS = ['Schedule', 'When', 'Next', 'Latest task', 'Actions'];

/** @implements {Page} */
export class SchedulesPage {
  /** @type {Schedule[] | undefined} */
  #schedules;
  #closed = new AbortController();

  close() {
    this.#closed.abort();
  }

  title() {
    return 'Schedules';
  }

  cardsFor() {
    return [];
  }

  async read() {
    /** @type {{ items: Schedule[] }} */
    const { items } = await get('schedules', {}, this.#closed.signal);
    this.#schedules = items;
  }

  view() {
    if (!this.#schedules) return undefined;
    if (!this.#schedules.length) {
      const advice = sentence('`dogwatch schedule add` makes one.');
      return h('section.welcome', {}, h('h1', {}, 'No schedules'), h('p', {}, advice));
    }
    const head = h(
      'tr',
      {},
      HEADINGS.map((heading) => h('th', { scope: 'col' }, heading)),
    );
    const table = h('table', {}, h('thead', {}, head), h('tbody', {}, this.#schedules.map(row)));
    return h('div.schedules', {}, h('h1', {}, 'Schedules'), h('div.panel', {}, table));
  }
}

/** @param {Schedule} schedule */
function row({ name, title, group, cron, tz, next, paused, waiting, last, task }) {
  const wait = next && duration(Math.max((Date.parse(next) - Date.now()) / 1000, 1));
  const missed = last && last.outcome !== 'fired' && last.message;
  return h(
    'tr',
    { key: name },
    h('th', { scope: 'row' }, h('a', { href: link('', { group }) }, name), h('p.faint', {}, title)),
    h('td', {}, h('code', {}, cron), h('p.faint', {}, tz)),
    h(
      'td',
      {},
      next
        ? [`in ${wait}`, h('p.faint', {}, h('time', { datetime: next }, momentIn(next, tz)))]
        : paused
          ? h('span.warning', {}, 'paused')
          : 'never',
      waiting > 0 && h('p', {}, `${counted(waiting, 'fire')} waiting`),
    ),
    h(
      'td',
      { 'data-task': task?.id },
      task
        ? h(
            'span.latest',
            {},
            mark(task.status),
            h('a', { href: taskLink(task.id), 'data-stop': '' }, `#${task.id}`),
            h('span.faint', {}, ` ${ago(task.created_at)}`),
          )
        : h('span.faint', {}, 'none yet'),
      task?.reason && h('p.why', {}, sentence(task.reason.message)),
      missed && h(last.outcome === 'failed' ? 'p.problem' : 'p.faint', {}, sentence(missed, { links: true })),
    ),
    h(
      'td',
      {},
      h(
        'div.buttons',
        {},
        button(name, 'run', 'Run now'),
        paused ? button(name, 'resume', 'Resume') : button(name, 'pause', 'Pause'),
      ),
    ),
  );
}

/**
 * @param {string} name
 * @param {'run' | 'pause' | 'resume'} verb
 * @param {string} label
 */
function button(name, verb, label) {
  const act = async () => {
    /** @type {{ id?: number }} */
    const { id } = await post(`schedules/${encodeURIComponent(name)}/${verb}`, {});
    return verb === 'run' ? `Task ${id} added.` : `Schedule \`${name}\` ${verb}d.`;
  };
  return h('button', { 'aria-label': `${label}: schedule ${name}`, onclick: () => report(act) }, label);
}
