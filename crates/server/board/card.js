// A task on the board.

import { actionButtons } from './actions.js';
import { taskLink } from './address.js';
import { h } from './dom.js';
import { ago, counted, duration, exact, moment, seconds, span, spent } from './format.js';
import { headwayBar, lookOf, mark, progressBar, sentence } from './marks.js';

/** @import { Child } from './dom.js' */
/** @import { Alert, Card, Work } from './shapes.js' */

/** How a cause may begin, with what the card's mark and its count of attempts say too. */
export const SHOWN_ALREADY = /^(running as attempt \d+; |looks stuck, and is left as it is: |blocked: )/;

/**
 * @param {Card} card
 * @param {Alert[]} alerts
 * @param {Child} checkbox while cards are being selected
 */
export function cardView(card, alerts, checkbox) {
  const { task, ancestors, progress, headway } = card;
  const look = lookOf(card);
  const needsYou = ['review', 'blocked', 'stuck'].includes(look);
  const why = quietFor(card, alerts) ?? whyOf(card);
  // An item is named after its map, so the map's own name adds nothing.
  const path = ancestors.filter(({ title }, at) => !(ancestors[at + 1] ?? task).title.startsWith(`${title}[`));
  const within = path.length > 0 && h('span.within', {}, `${path.map(({ title }) => title).join(' › ')} › `);
  const stuck = stuckBefore(card);
  const title = { href: taskLink(task.id), 'data-stop': '', 'aria-describedby': why && `why-${task.id}` };
  return h(
    task.ended_at ? 'li.card.ended' : 'li.card',
    { key: task.id, 'data-task': task.id },
    mark(look),
    h('a.title', title, within, task.title),
    h('span.id', {}, `#${task.id}`),
    why && h('p.why', { id: `why-${task.id}` }, why),
    stuck && h('p.why.warning', {}, stuck),
    task.work && h('p.why', {}, workOf(task.work)),
    !task.ended_at && (headway ? headwayBar(headway) : progress && progressBar(progress)),
    checkbox,
    h(
      'div.foot',
      {},
      h('p.meta', {}, particulars(card, needsYou)),
      needsYou && !checkbox && h('div.buttons', {}, actionButtons(card)),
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
 * A run that has just been restarted looks healthy, however often it has hung.
 * @param {Card} card
 */
export function stuckBefore({ task, times_stuck }) {
  const times = ['once', 'twice'][times_stuck - 1] ?? `${exact(times_stuck)} times`;
  return times_stuck > 0 && !task.ended_at && `Was stuck ${times}, and stopped`;
}

/**
 * How large a worktree's work is, and whether it has landed.
 * @param {Work} work
 */
export function workOf({ place, files, added, removed }) {
  const size = [
    `${counted(files ?? 0, 'file')} `,
    h('span.gain', {}, `+${exact(added ?? 0)}`),
    ' ',
    h('span.loss', {}, `−${exact(removed ?? 0)}`),
    ', ',
  ];
  return [Boolean(files) && size, sentence(place.message, { capital: !files })];
}

/**
 * Why a task is where it is. For a workflow, that is why its deepest step is.
 * @param {Card} card
 */
function whyOf({ task, cause, step, question }) {
  if (step)
    return [h('b', {}, step.title), ': ', sentence(step.cause.message.replace(SHOWN_ALREADY, ''), { capital: false })];
  // A gate's title is the start of its question.
  if (task.status === 'review' && question) return question === task.title ? null : question;
  if (task.status === 'review') return task.work ? task.work.answer : 'Succeeded, and waits for you';
  const told = task.reason ?? cause;
  return told && sentence(told.message.replace(SHOWN_ALREADY, ''));
}

/**
 * @param {Card} card
 * @param {boolean} needsYou
 */
function particulars({ task, agent, usage, changed_at, priority }, needsYou) {
  const rests = (needsYou && task.status !== 'in_progress') || task.status === 'todo';
  const since = task.ended_at ?? (rests ? changed_at : null);
  return [
    task.group && h('span.tag', {}, task.group),
    agent && !task.ended_at && h('span', {}, `@${agent}`),
    task.status === 'todo' && priority !== 0 && h('span', {}, `priority ${priority}`),
    task.attempts > 1 && h('span', {}, `${task.attempts} attempts`),
    task.time && !rests && h('span', {}, span(task.time)),
    usage && h('span', {}, spent(usage)),
    since && h('time', { datetime: since, title: moment(since) }, ago(since)),
  ];
}
