// What an operator can do. Cards move as the work does, so a click may land on the wrong one:
// whatever ends work, or repeats a run that was lost, first names its task and asks.

import { explain, get, post, Refusal } from './api.js';
import { ask } from './dialog.js';
import { h } from './dom.js';
import { toast } from './toast.js';

/** @import { Card, Pause, Task } from './shapes.js' */

/**
 * @typedef {object} Action
 * @property {string} key
 * @property {string} name
 * @property {string} [brief] its name where room is short
 * @property {(card: Card) => boolean} fits
 * @property {(card: Card) => Promise<boolean>} run false if the operator thought better of it
 * @property {string} outcome
 */

/** Fires `change` after each action, since its effect should show at once. */
export const acted = new EventTarget();

/** @type {Action[]} */
export const ACTIONS = [
  { key: 'a', name: 'Approve', fits: isInReview, run: approve, outcome: 'approved' },
  {
    key: 'm',
    name: 'Approve and merge',
    brief: 'Merge',
    fits: canMerge,
    run: merge,
    outcome: 'approved, and is being merged',
  },
  { key: 'x', name: 'Reject', fits: isInReview, run: reject, outcome: 'rejected' },
  { key: 'r', name: 'Retry', fits: canRetry, run: retry, outcome: 'retried' },
  { key: 'c', name: 'Cancel', fits: ({ task }) => !task.ended_at, run: cancel, outcome: 'cancelled' },
];

/**
 * The buttons for all that can be done with a task.
 * @param {Card} card
 * @param {{ but?: string | null, lead?: boolean }} [options] one to leave out; whether they have room, and
 *   the first stands out
 */
export function actionButtons(card, { but, lead = false } = {}) {
  const fitting = ACTIONS.filter((action) => action.fits(card) && action.name !== but);
  return fitting.map((action, index) =>
    h(
      lead && index === 0 && action.run !== cancel ? 'button.primary' : 'button',
      {
        key: action.key,
        'aria-label': `${action.name} task ${card.task.id}`,
        'aria-keyshortcuts': action.key,
        onclick: () => perform(action, card),
      },
      lead ? action.name : (action.brief ?? action.name),
    ),
  );
}

/**
 * @param {Action} action
 * @param {Card} card
 */
export function perform(action, card) {
  return report(async () => (await action.run(card)) && `Task ${card.task.id} ${action.outcome}.`);
}

/**
 * @param {Pause} target
 * @param {boolean} paused
 */
export function setPaused(target, paused) {
  return report(async () => {
    await post(paused ? 'pause' : 'resume', target);
    return `${pauseName(target)} ${paused ? 'paused' : 'resumed'}.`;
  });
}

/** @param {Pause} pause */
export function pauseName({ group, agent }) {
  if (group) return `Group \`${group}\``;
  return agent ? `Agent \`${agent}\`` : 'Dispatch';
}

/**
 * @param {Pause[]} pauses
 * @param {Pause} target
 */
export const isPaused = (pauses, target) => pauses.some((pause) => pauseName(pause) === pauseName(target));

/** @param {() => Promise<string | false>} act */
async function report(act) {
  try {
    const outcome = await act();
    if (outcome) toast(outcome);
  } catch (error) {
    toast(explain(error), { failed: true });
  }
  acted.dispatchEvent(new Event('change'));
}

/** @param {Card} card */
function isInReview({ task }) {
  return task.status === 'review';
}

/** @param {Card} card */
function canMerge({ task, worktree_of }) {
  const hasConflicted = task.status === 'blocked' && task.reason?.kind === 'merge_failed';
  return worktree_of === task.id && (task.status === 'review' || hasConflicted);
}

/** @param {Card} card */
function canRetry({ task, cause, live }) {
  const isLeftLost = cause?.kind === 'alert' && !live;
  return ['blocked', 'cancelled'].includes(task.status) || cause?.kind === 'back_off' || isLeftLost;
}

/** @param {Card} card */
async function approve(card) {
  const { id } = card.task;
  const note = card.worktree_of === id && h('p', {}, 'Its branch is left as it is, and is not merged.');
  const act = () => post(`tasks/${id}/approve`, {});
  return ask({ title: `Approve task ${id}?`, body: [await subject(card), note], confirm: 'Approve', act });
}

/** @param {Card} card */
async function merge(card) {
  const { id } = card.task;
  const note = h('p', {}, 'Its branch is rebased, checked again and merged. A conflict blocks the task.');
  const act = () => post(`tasks/${id}/approve`, { merge: true });
  return ask({ title: `Merge task ${id}?`, body: [await subject(card), note], confirm: 'Approve and merge', act });
}

/** @param {Card} card */
async function reject(card) {
  const { id } = card.task;
  const again = h('input', { type: 'checkbox', name: 'retry' });
  return ask({
    title: `Reject task ${id}?`,
    body: [
      await subject(card),
      h('label.field', {}, 'Reason', h('textarea', { name: 'reason', rows: 4, required: true, autofocus: true })),
      card.kind !== 'gate' && h('label.check', {}, again, 'Send it back to work with this reason'),
    ],
    confirm: 'Reject',
    act: (fields) => post(`tasks/${id}/reject`, { reason: fields.get('reason'), retry: fields.has('retry') }),
  });
}

/** @param {Card} card */
async function retry(card) {
  const { id, status, reason } = card.task;
  const act = () => steer('retry', id);
  if (status !== 'in_progress' && reason?.kind !== 'lost') return act().then(() => true);
  const note = h('p', {}, 'Its last attempt may have had effects, which another would repeat.');
  const body = [await subject(card), note];
  return ask({ title: `Run task ${id} again?`, body, confirm: 'Retry', destructive: true, act });
}

/** @param {Card} card */
async function cancel(card) {
  const { id } = card.task;
  const note = card.progress && h('p', {}, 'All that is open below it is cancelled too.');
  const body = [await subject(card), note];
  const act = () => steer('cancel', id);
  return ask({ title: `Cancel task ${id}?`, body, confirm: 'Cancel task', destructive: true, act });
}

/**
 * These routes take many tasks, so a refusal comes inside a success.
 * @param {'retry' | 'cancel'} route
 * @param {number} id
 */
async function steer(route, id) {
  /** @type {{ refused: { error: { message: string } }[] }} */
  const { refused } = await post(route, { ids: [id] });
  if (refused[0]) throw new Refusal(409, refused[0].error.message);
}

/**
 * A card holds only the start of a question, and nobody should answer half of one.
 * @param {Card} card
 */
async function subject({ task, ancestors, question }) {
  /** @type {Pick<Task, 'question'>} */
  const whole = question?.endsWith('…') ? await get(`tasks/${task.id}`) : { question };
  return [
    h('p.subject', {}, [...ancestors, ...(question ? [] : [task])].map(({ title }) => title).join(' › ')),
    whole.question && h('blockquote', {}, whole.question),
  ];
}
