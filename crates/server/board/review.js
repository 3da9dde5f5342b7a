// The verdicts on finished work. Each names its task and asks first, since cards move as the work does.

import { get } from './api.js';
import { confirm, subject, taskList } from './as-shown.js';
import { commentsOn, forgetComments, reasonFrom } from './comments.js';
import { textField } from './dialog.js';
import { h } from './dom.js';
import { counted } from './format.js';

/** @import { Card, Summary, Tree } from './shapes.js' */

/**
 * The tree of the last diff that was shown of each task's finished work. An approval names it.
 * @type {Map<number, string>}
 */
export const treesShown = new Map();

/** @param {Card} card */
export async function approve(card) {
  const { id, work } = card.task;
  const terms = termsFor(card);
  const isLeft = card.worktree_of === id && work?.place.kind !== 'empty';
  const isDone = await confirm([card], {
    title: `Approve task ${id}?`,
    body: [await subject(card), isLeft && h('p', {}, 'Its branch is left as it is, and is not merged.'), unsent(card)],
    confirm: 'Approve',
    isFinal: true,
    act: (send) => send(`tasks/${id}/approve`, terms),
  });
  if (isDone) forgetComments(card);
  return isDone && `Task ${id} approved${isLeft ? ', and not merged' : ''}.`;
}

/** @param {Card} card */
export const merge = (card) =>
  land(card, 'merge', 'Its branch is rebased, checked again and merged. A conflict blocks the task.');

/** @param {Card} card */
export const push = (card) => land(card, 'push', 'Its branch is checked again, and pushed to the base’s remote.');

/** @param {Card} card */
export async function reject(card) {
  const { id } = card.task;
  const comments = commentsOn(card);
  const again = h('input', { type: 'checkbox', name: 'retry', checked: comments.length > 0 });
  const isDone = await confirm([card], {
    title: `Reject task ${id}?`,
    body: [
      await subject(card),
      textField('Reason', 'reason', { value: reasonFrom(comments), required: true, autofocus: true, isShort: true }),
      card.kind !== 'gate' && h('label.check', {}, again, 'Send it back to work with this reason'),
    ],
    confirm: 'Reject',
    act: (send, fields) => send(`tasks/${id}/reject`, { reason: fields.get('reason'), retry: fields.has('retry') }),
  });
  if (isDone) forgetComments(card);
  return isDone && `Task ${id} rejected.`;
}

/** @param {Card} card */
export async function discard(card) {
  const { id } = card.task;
  const above = (await stackOf(card)).filter((other) => other.id > id && !other.ended_at);
  const isDone = await confirm([card], {
    title: `Discard the work of task ${id}?`,
    body: [
      await subject(card),
      h('p', {}, 'It is cancelled, and its worktree and branch are deleted.'),
      others('This work builds on it, and waits until you skip it:', above),
    ],
    confirm: 'Discard',
    destructive: true,
    isFinal: true,
    act: (send) => send(`tasks/${id}/discard`, {}),
  });
  return isDone && `Task ${id} discarded.`;
}

/**
 * @param {Card} card
 * @param {'merge' | 'push'} way
 * @param {string} note
 */
async function land(card, way, note) {
  const { id, title } = card.task;
  const terms = { ...termsFor(card), [way]: true };
  const isToLand = (/** @type {Summary} */ { status, work }) =>
    status === 'done' && (work?.place.kind === 'unmerged' || (work?.place.kind === 'pushed' && way === 'merge'));
  const below = (await stackOf(card)).filter((other) => other.id < id && isToLand(other));
  const message = h('input', { name: 'message', placeholder: title });
  const isDone = await confirm([card], {
    title: `${way === 'merge' ? 'Merge' : 'Push'} task ${id}?`,
    body: [
      await subject(card),
      h('p', {}, note),
      others('The approved work below it lands first:', below),
      unsent(card),
      h('label.check', {}, h('input', { type: 'checkbox', name: 'squash' }), 'Squash it into one commit'),
      h('label.field.if-checked', {}, 'Commit message', message),
    ],
    confirm: `Approve and ${way}`,
    isFinal: true,
    act: (send, fields) => {
      const squash = fields.has('squash') && { squash: true, message: `${fields.get('message')}`.trim() || null };
      return send(`tasks/${id}/approve`, { ...terms, ...squash });
    },
  });
  if (isDone) forgetComments(card);
  return isDone && `Task ${id} approved, and is being ${way === 'merge' ? 'merged' : 'pushed'}.`;
}

/**
 * What was seen. It is taken before the dialog opens, since the page goes on reading behind it.
 * @param {Card} card
 */
function termsFor({ task, version, worktree_of }) {
  return { version, tree: worktree_of === task.id ? treesShown.get(task.id) : undefined };
}

/** @param {Card} card */
async function stackOf({ task }) {
  /** @type {Tree} */
  const { stack } = await get(`tasks/${task.id}/tree`);
  return stack;
}

/**
 * Names the other tasks that a verdict reaches.
 * @param {string} heading
 * @param {Summary[]} tasks
 */
function others(heading, tasks) {
  return tasks.length > 0 && [h('p.warning', {}, heading), taskList(tasks)];
}

/** @param {Card} card */
function unsent(card) {
  const { length } = commentsOn(card);
  return length > 0 && h('p.warning', {}, `This drops ${counted(length, 'comment')} that you have not sent.`);
}
