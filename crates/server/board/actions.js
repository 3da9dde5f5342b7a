// What an operator can do with a task, and which of it is the right next step.

import { taskLink } from './address.js';
import { commentsOn } from './comments.js';
import { ask } from './dialog.js';
import { h } from './dom.js';
import { report } from './report.js';
import { approve, discard, merge, push, reject } from './review.js';
import { answer, cancel, edit, retry, skip, tell } from './steer.js';

/** @import { Card } from './shapes.js' */

/**
 * @typedef {object} Action
 * @property {string} key
 * @property {string} name
 * @property {string} [brief] its name where room is short
 * @property {(card: Card) => boolean} fits
 * @property {(card: Card) => Promise<string | false>} run gives the outcome, or false if nothing was done
 */

/** @type {Action} */
const ANSWER = { key: 'a', name: 'Answer', fits: (card) => isInReview(card) && card.choices !== null, run: answer };
/** @type {Action} */
const APPROVE = { key: 'a', name: 'Approve', fits: (card) => isInReview(card) && card.choices === null, run: approve };
/** @type {Action} */
const MERGE = { key: 'm', name: 'Approve and merge', brief: 'Merge', fits: canLand, run: merge };
/** @type {Action} */
const REJECT = { key: 'x', name: 'Reject', fits: isInReview, run: reject };
/** @type {Action} */
export const RETRY = { key: 'r', name: 'Retry', fits: canRetry, run: (card) => retry([card]) };
/** @type {Action} */
const TELL = { key: 'w', name: 'Message', fits: canBeTold, run: tell };
/** @type {Action} */
export const CANCEL = { key: 'c', name: 'Cancel', fits: ({ task }) => !task.ended_at, run: (card) => cancel([card]) };

/** @type {Action[]} */
export const ACTIONS = [
  ANSWER,
  MERGE,
  APPROVE,
  { key: 'P', name: 'Approve and push', fits: canLand, run: push },
  REJECT,
  RETRY,
  { key: 'e', name: 'Edit and retry', fits: (card) => isHalted(card) && card.kind !== 'gate', run: edit },
  { key: 'e', name: 'Edit', fits: (card) => card.task.status === 'todo' && hasText(card), run: edit },
  { key: 'S', name: 'Skip', fits: isHalted, run: skip },
  TELL,
  CANCEL,
  { key: 'D', name: 'Discard', fits: canDiscard, run: discard },
];

/**
 * The button for a task's next step, and one that leads to all else.
 * @param {Card} card
 * @param {{ roomy?: boolean }} [options] with room, the next step stands out and a second is shown
 */
export function actionButtons(card, { roomy = false } = {}) {
  const lower = isInReview(card) ? card.unapproved_below[0] : undefined;
  const fitting = ACTIONS.filter((action) => action.fits(card));
  const lead = lower ? undefined : leadOf(card);
  const second = roomy && [REJECT, CANCEL].find((action) => action !== lead && action.fits(card));
  const rest = fitting.filter((action) => action !== lead && action !== second);
  const more = { 'aria-label': `More for task ${card.task.id}`, onclick: () => choose(card, rest) };
  return [
    lower && h('a.button', { href: taskLink(lower) }, `Decide #${lower} first`),
    lead && button(roomy && lead !== CANCEL ? 'button.primary' : 'button', lead, card, roomy),
    second && button('button', second, card, roomy),
    rest.length > 0 && h('button', { key: 'more', ...more }, 'More'),
  ];
}

/**
 * @param {Action} action
 * @param {Card} card
 */
export const perform = (action, card) => report(() => action.run(card));

/** @param {Card} card */
function leadOf(card) {
  const { task, merge_was_hindered } = card;
  if (commentsOn(card).length && REJECT.fits(card)) return REJECT;
  // A conflict or a failed check would only fail again.
  const mayLand = task.status === 'blocked' ? merge_was_hindered : task.work?.place.kind !== 'empty';
  const steps = [ANSWER, mayLand && MERGE, APPROVE, RETRY, TELL, card.cause?.kind === 'alert' && CANCEL];
  return steps.find((step) => step && step.fits(card)) || undefined;
}

/**
 * @param {string} selector
 * @param {Action} action
 * @param {Card} card
 * @param {boolean} roomy
 */
function button(selector, action, card, roomy) {
  const props = { key: action.name, ...labelOf(action, card), onclick: () => perform(action, card) };
  return h(selector, props, roomy ? action.name : (action.brief ?? action.name));
}

/**
 * @param {Action} action
 * @param {Card} card
 */
function labelOf({ name, key }, { task }) {
  return { 'aria-label': `${name} task ${task.id}`, 'aria-keyshortcuts': key };
}

/**
 * @param {Card} card
 * @param {Action[]} actions
 */
async function choose(card, actions) {
  /** @type {Action | undefined} */
  let chosen;
  const buttons = actions.map((action) => {
    /** @param {{ currentTarget: HTMLElement }} event */
    const onclick = ({ currentTarget }) => {
      chosen = action;
      currentTarget.closest('dialog')?.close();
    };
    return h('button', { type: 'button', ...labelOf(action, card), onclick }, action.name, h('kbd', {}, action.key));
  });
  const body = [h('p.subject', {}, card.task.title), h('div.buttons.choices', {}, buttons)];
  await ask({ title: `Task ${card.task.id}`, body });
  if (chosen) await perform(chosen, card);
}

/** @param {Card} card */
function isInReview({ task }) {
  return task.status === 'review';
}

/** @param {Card} card */
function isHalted({ task }) {
  return task.status === 'blocked' || task.status === 'cancelled';
}

/** @param {Card} card */
function hasText({ kind }) {
  return kind === 'command' || kind === 'prompt';
}

/** @param {Card} card */
function canLand({ task, worktree_of }) {
  const hasFailedTo = task.status === 'blocked' && task.reason?.kind === 'merge_failed';
  const isLeft = task.status === 'done' && task.work?.place.kind === 'unmerged';
  return worktree_of === task.id && (task.status === 'review' || hasFailedTo || isLeft);
}

/** @param {Card} card */
function canDiscard({ task, worktree_of }) {
  return worktree_of === task.id && !['merged', 'discarded'].includes(task.work?.place.kind ?? '');
}

/** @param {Card} card */
function canRetry(card) {
  const { cause, live } = card;
  return isHalted(card) || cause?.kind === 'back_off' || (cause?.kind === 'alert' && !live);
}

/** @param {Card} card */
function canBeTold({ kind, task, live }) {
  return kind === 'prompt' && task.status === 'in_progress' && live;
}
