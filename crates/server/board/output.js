// A task's result, which is any JSON.

import { h } from './dom.js';
import { sentence } from './marks.js';

/** @import { Task } from './shapes.js' */

const MAX_LETTERS_SHOWN = 200_000;

/**
 * Reads a task. A number that JavaScript would round, such as a 64-bit id in its output, keeps its digits.
 * @param {string} json
 * @returns {Task}
 */
export function parseTask(json) {
  /** @type {((source: string) => unknown) | undefined} */
  const verbatim = Reflect.get(JSON, 'rawJSON');
  /** @type {(key: string, value: unknown, context?: { source: string }) => unknown} */
  const revive = (_, value, context) => {
    const isRounded = typeof value === 'number' && Math.abs(value) > Number.MAX_SAFE_INTEGER;
    return isRounded && verbatim && context ? verbatim(context.source) : value;
  };
  return JSON.parse(json, revive);
}

/**
 * A string is shown as its text, and anything else as JSON.
 * @param {Task} task
 */
export function outputView({ id, output }) {
  const text = typeof output === 'string' ? output : JSON.stringify(output, null, 2);
  const cut = `Only the start is shown. \`dogwatch show ${id} --json\` prints it all.`;
  return [
    text.length > MAX_LETTERS_SHOWN && h('p.note', {}, sentence(cut)),
    h('pre.text', { tabindex: 0 }, text.slice(0, MAX_LETTERS_SHOWN)),
  ];
}
