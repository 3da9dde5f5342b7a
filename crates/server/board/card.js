// A task on the board.

import { actionButtons } from './actions.js';
import { taskLink } from './address.js';
import { h } from './dom.js';
import { ago, duration, moment, seconds, span, spent } from './format.js';
import { lookOf, mark, progressBar, sentence } from './marks.js';

/** @import { Alert, Card } from './shapes.js' */

/** How a cause may begin, with what the card's mark and its count of attempts say too. */
const SHOWN_ALREADY = /^(running as attempt \d+; |looks stuck, and is left as it is: |blocked: )/;

/**
 * @param {Card} card
 * @param {Alert[]} alerts
 */
export function cardView(card, alerts) {
  const { task, ancestors, progress } = card;
  const look = lookOf(card);
  const needsYou = ['review', 'blocked', 'stuck'].includes(look);
  const why = quietFor(card, alerts) ?? whyOf(card);
  const within = ancestors[0] && h('span.within', {}, h('span', {}, ancestors[0].title), ' › ');
  const title = { href: taskLink(task.id), 'data-stop': '', 'aria-describedby': why && `why-${task.id}` };
  return h(
    task.ended_at ? 'li.card.ended' : 'li.card',
    { key: task.id, 'data-task': task.id },
    mark(look),
    h('a.title', title, within, task.title),
    h('span.id', {}, `#${task.id}`),
    why && h('p.why', { id: `why-${task.id}` }, why),
    progress && !task.ended_at && progressBar(progress),
    h(
      'div.foot',
      {},
      h('p.meta', {}, particulars(card, needsYou)),
      needsYou && h('div.buttons', {}, actionButtons(card, { but: look === 'stuck' ? null : 'Cancel' })),
    ),
  );
}

/**
 * An alert says how long its run had been quiet when it was raised, which may be hours ago.
 * @param {Card} card
 * @param {Alert[]} alerts
 */
export function quietFor({ task, cause }, alerts) {
  const alert = cause?.kind === 'alert' ? alerts.find((alert) => alert.task === task.id) : undefined;
  if (alert?.evidence.finding !== 'stale') return undefined;
  const since = Math.max(Date.now() - Date.parse(alert.at), 0) / 1000;
  return `No progress for ${duration(seconds(alert.evidence.quiet ?? '') + since)}, and left running`;
}

/**
 * Why a task is where it is. For a workflow, that is why its deepest step is.
 * @param {Card} card
 */
function whyOf({ task, cause, step, question }) {
  if (step)
    return [h('b', {}, step.title), ': ', sentence(step.cause.message.replace(SHOWN_ALREADY, ''), { capital: false })];
  // A gate's title is the start of its question.
  if (task.status === 'review') return question === task.title ? null : (question ?? 'Succeeded, and waits for you');
  const told = task.reason ?? cause;
  return told && sentence(told.message.replace(SHOWN_ALREADY, ''));
}

/**
 * @param {Card} card
 * @param {boolean} needsYou
 */
function particulars({ task, agent, usage, changed_at }, needsYou) {
  const rests = (needsYou && task.status !== 'in_progress') || task.status === 'todo';
  const since = task.ended_at ?? (rests ? changed_at : null);
  return [
    task.group && h('span.tag', {}, task.group),
    agent && !task.ended_at && h('span', {}, `@${agent}`),
    task.attempts > 1 && h('span', {}, `${task.attempts} attempts`),
    task.time && !rests && h('span', {}, span(task.time)),
    usage && h('span', {}, spent(usage)),
    since && h('time', { datetime: since, title: moment(since) }, ago(since)),
  ];
}
