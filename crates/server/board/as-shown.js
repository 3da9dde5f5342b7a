// Acts on tasks only as they were shown. If one has changed, the daemon refuses, and the reader is told how.

import { get, isRefusal, post, Refusal } from './api.js';
import { ask, Hindrance } from './dialog.js';
import { h } from './dom.js';
import { moment } from './format.js';
import { nameOf, sentence } from './marks.js';

/** @import { Child } from './dom.js' */
/** @import { Question } from './dialog.js' */
/** @import { Card, Summary, Task, TaskEvent } from './shapes.js' */

/** @typedef {<T>(route: string, body: object, method?: string) => Promise<T>} Send */
/**
 * @typedef {Omit<Question, 'act'> & { act: (send: Send, fields: FormData) => Promise<unknown>, isFinal?: boolean }} Deed
 *   one that `isFinal` cannot be confirmed again after a change: the new work must be looked at first
 */

const MAX_TASKS_TOLD = 5;
const MAX_EVENTS_TOLD = 8;

/**
 * Asks, and then acts.
 * @param {Card[]} cards
 * @param {Deed} deed
 */
export function confirm(cards, { act, isFinal = false, ...question }) {
  let shown = cards;
  /** @param {FormData} fields */
  const guarded = async (fields) => {
    try {
      await act(senderFor(shown), fields);
    } catch (error) {
      const { now, told } = await changesSince(shown, error);
      shown = now;
      throw new Hindrance(told, isFinal);
    }
  };
  return ask({ ...question, act: guarded });
}

/**
 * Acts without asking.
 * @param {Card[]} cards
 * @param {(send: Send) => Promise<unknown>} act
 */
export async function atOnce(cards, act) {
  try {
    await act(senderFor(cards));
    return true;
  } catch (error) {
    const { told } = await changesSince(cards, error);
    return ask({ title: 'Nothing was done', body: h('div', { role: 'alert' }, told) });
  }
}

/**
 * Names a task in a dialog. A card holds only the start of a question, and nobody should answer half of one.
 * @param {Card} card
 */
export async function subject({ task, ancestors, question }) {
  /** @type {Pick<Task, 'question'>} */
  const whole = question?.endsWith('…') ? await get(`tasks/${task.id}`) : { question };
  return [
    h('p.subject', {}, [...ancestors, ...(question ? [] : [task])].map(({ title }) => title).join(' › ')),
    whole.question && h('blockquote', { tabindex: 0 }, whole.question),
  ];
}

/**
 * Names several tasks in a dialog.
 * @param {Summary[]} tasks
 */
export function taskList(tasks) {
  const entries = tasks.map(({ id, title }) => h('li', {}, h('span.id', {}, `#${id} `), title));
  return h('ul.subjects', { tabindex: 0 }, entries);
}

/**
 * @param {Card[]} cards
 * @returns {Send}
 */
function senderFor(cards) {
  const headers = { 'dogwatch-if-unchanged': cards.map(({ task, version }) => `${task.id}=${version}`).join() };
  return (route, body, method) => post(route, body, { headers, method });
}

/**
 * Throws the error again, unless a change explains it.
 * @param {Card[]} shown
 * @param {unknown} error
 * @returns {Promise<{ now: Card[], told: Child }>}
 */
async function changesSince(shown, error) {
  if (!isRefusal(error, 409) || (error instanceof Refusal && error.isPartial)) throw error;
  /** @type {Card[]} */
  const now = await Promise.all(shown.map(({ task }) => get(`tasks/${task.id}/card`)));
  const changed = shown.flatMap((before, index) => {
    const after = now[index];
    return after && after.version !== before.version ? [{ before, after }] : [];
  });
  if (!changed.length) {
    if (!(error instanceof Refusal) || error.code !== 'changed') throw error;
    return { now, told: h('p.problem', {}, 'Its files have changed since you saw its diff. Look at that again.') };
  }
  const told = await Promise.all(changed.slice(0, MAX_TASKS_TOLD).map(({ before, after }) => story(before, after)));
  const untold = changed.length - told.length;
  return { now, told: [told, untold > 0 && h('p', {}, `So have ${untold} more.`)] };
}

/**
 * @param {Card} before
 * @param {Card} after
 */
async function story(before, { task }) {
  /** @type {TaskEvent[]} */
  const events = [];
  for (let [after, more] = [0, true]; more;) {
    /** @type {{ items: TaskEvent[], more: boolean }} */
    const page = await get('events', { task: task.id, after, limit: 1000 });
    events.push(...page.items.filter(({ at }) => Date.parse(at) > Date.parse(before.changed_at)));
    [after, more] = [page.items.at(-1)?.id ?? 0, page.more];
  }
  const entries = events
    .slice(-MAX_EVENTS_TOLD)
    .map(({ at, message }) => h('li', {}, h('time', { datetime: at }, moment(at)), ' ', sentence(message)));
  const status = nameOf(task.status).toLowerCase();
  return [
    h('p.problem', {}, `Task ${task.id} has changed since it was shown, and is now ${status}.`),
    h('ol.changes', {}, entries),
  ];
}
