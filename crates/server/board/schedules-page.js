// The schedules: when each fires next, and what came of its last time.

import { link, taskLink } from './address.js';
import { get } from './api.js';
import { h } from './dom.js';
import { ago, counted, duration, moment } from './format.js';
import { mark, sentence } from './marks.js';

/** @import { Page } from './main.js' */
/** @import { Schedule } from './shapes.js' */

const HEADINGS = ['Schedule', 'When', 'Next', 'Latest task'];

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
function row({ name, title, group, cron, tz, next, waiting, last, task }) {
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
      next ? [`in ${wait}`, h('p.faint', {}, h('time', { datetime: next }, moment(next)))] : 'never',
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
  );
}
