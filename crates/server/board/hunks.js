// The lines of a patch, with their numbers and the reader's comments.

import { isSamePlace } from './comments.js';
import { h } from './dom.js';

/** @import { Comment, Place } from './comments.js' */

/** @typedef {{ comments: Comment[], onComment: (place: Place) => unknown }} Commenting */

/**
 * The lines of a patch, file by file. A file that changed its type comes twice under one heading.
 * @param {string} patch
 */
export function partsOf(patch) {
  /** @type {string[][]} */
  const parts = [];
  for (const line of patch.split('\n')) {
    if (line.startsWith('diff --git ') && line !== parts.at(-1)?.[0]) parts.push([]);
    if (line) parts.at(-1)?.push(line);
  }
  return parts;
}

/**
 * @param {string} path
 * @param {string[]} lines
 * @param {Commenting | undefined} commenting
 */
export function hunks(path, lines, commenting) {
  // A file's own line ending is not shown. Where the endings differ, that may be the change.
  const hasPlainEnding = (/** @type {string} */ line, /** @type {number} */ at) =>
    /^[-+ ]/.test(line) && !/^(---|\+\+\+) |\r$/.test(line) && !lines[at + 1]?.startsWith('\\');
  const isCrlf = !lines.some(hasPlainEnding);
  let [before, after, isInHunk, isFirst] = [0, 0, false, true];
  const rows = lines.map((whole) => {
    const line = isCrlf ? whole.replace(/\r$/, '') : whole;
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    if (hunk) [before, after, isInHunk] = [Number(hunk[1]), Number(hunk[2]), true];
    else if (line.startsWith('diff --git ')) isInHunk = false;
    // Of a heading, only what the summary does not say is shown, such as a change of mode.
    if (!isInHunk && /^(diff|index|---|\+\+\+|rename|similarity) /.test(line)) return undefined;
    if (!isInHunk || hunk || line.startsWith('\\')) return h('div.hunk', {}, h('span'), h('span', {}, line));

    const look = line.startsWith('+') ? 'added' : line.startsWith('-') ? 'removed' : 'same';
    const [old, now] = [look !== 'added' && before++, look !== 'removed' && after++];
    const numbers = [old, now].map((number) => h('span.number', {}, number));
    if (!commenting)
      return h(`div.${look}`, {}, h('span.gutter', { 'aria-hidden': true }, numbers), h('span', {}, line));

    const place = { path, line: now || old || 0, isRemoved: look === 'removed', code: line.slice(1) };
    const label = `Comment on ${place.isRemoved ? 'removed ' : ''}line ${place.line}`;
    // Tab stops once in each file, and the arrows go on from there.
    const gutter = { 'aria-label': label, tabindex: isFirst ? 0 : -1, onclick: () => commenting.onComment(place) };
    isFirst = false;
    const text = commenting.comments.find((comment) => isSamePlace(comment, place))?.text;
    return [
      h(`div.${look}`, {}, h('button.gutter', gutter, numbers), h('span', {}, line)),
      text && h('p.comment', {}, text),
    ];
  });
  return h('div.hunks', { onkeydown }, rows);
}

/** @param {KeyboardEvent & { currentTarget: HTMLElement }} event */
function onkeydown(event) {
  const step = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  event.stopPropagation();
  const gutters = [...event.currentTarget.querySelectorAll('button')];
  gutters[gutters.findIndex((gutter) => gutter === event.target) + step]?.focus();
}
