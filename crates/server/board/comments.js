// Comments on the lines of a diff. The browser keeps them until they are sent back as a rejection's reason.

import { ask, textField } from './dialog.js';
import { h } from './dom.js';
import { recall, remember } from './stored.js';

/** @import { Card } from './shapes.js' */

/** @typedef {{ path: string, line: number, isRemoved: boolean, code: string }} Place */
/** @typedef {Place & { text: string }} Comment */

const MAX_TASKS_KEPT = 20;
const MAX_CODE_QUOTED = 120;

/**
 * @param {Card} card
 * @returns {Comment[]}
 */
export const commentsOn = (card) => all()[keyOf(card)] ?? [];

/** @param {Card} card */
export const forgetComments = (card) => keep(card, []);

/**
 * @param {Place} a
 * @param {Place} b
 */
export const isSamePlace = (a, b) => nameOf(a) === nameOf(b) && quoted(a) === quoted(b);

/** @param {Place} place */
const quoted = ({ code }) => code.slice(0, MAX_CODE_QUOTED).toWellFormed();

/**
 * Adds or changes a comment. An empty one is removed.
 * @param {Card} card
 * @param {Place} place
 */
export function comment(card, place) {
  const value = commentsOn(card).find((other) => isSamePlace(other, place))?.text ?? '';
  return ask({
    title: `Comment on ${nameOf(place)}`,
    body: [h('pre.snippet', {}, place.code), textField('Comment', 'text', { value, autofocus: true, isShort: true })],
    confirm: 'Keep',
    act: async (fields) => {
      const [text, code] = [`${fields.get('text')}`.trim(), quoted(place)];
      const others = commentsOn(card).filter((other) => !isSamePlace(other, place));
      keep(card, text ? [...others, { ...place, code, text }] : others);
    },
  });
}

/**
 * Each quotes its line, since the next attempt may move it.
 * @param {Comment[]} comments
 */
export function reasonFrom(comments) {
  const sorted = comments.toSorted((a, b) => a.path.localeCompare(b.path) || a.line - b.line);
  return sorted.map((it) => `${nameOf(it)}\n> ${it.code.trim()}\n${it.text}`).join('\n\n');
}

/** @param {Place} place */
export function nameOf({ path, line, isRemoved }) {
  return `${path}:${line}${isRemoved ? ' (removed)' : ''}`;
}

/**
 * They outlast an attempt, so that none is lost. The time tells a task from one with its id in an earlier home.
 * @param {Card} card
 */
function keyOf({ task }) {
  return `${task.id} ${task.created_at}`;
}

/** @returns {Record<string, Comment[]>} */
function all() {
  return JSON.parse(recall('comments') ?? '{}');
}

/**
 * @param {Card} card
 * @param {Comment[]} comments
 */
function keep(card, comments) {
  const kept = Object.entries({ ...all(), [keyOf(card)]: comments }).filter(([, list]) => list.length);
  remember('comments', JSON.stringify(Object.fromEntries(kept.slice(-MAX_TASKS_KEPT))));
}
