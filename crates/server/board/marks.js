// The small signs that every page uses. No two statuses differ by colour alone.

import { taskLink } from './address.js';
import { h } from './dom.js';
import { exact } from './format.js';

/** @import { Card, Headway, Progress, Status } from './shapes.js' */
/** @typedef {Status | 'stuck'} Look */

const RING = 'M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 0 0 0-12.5z';

/** @type {Record<Look, { name: string, outline: string, inside?: string }>} */
const LOOKS = {
  todo: { name: 'Queued', outline: RING },
  in_progress: { name: 'In progress', outline: RING, inside: 'M8 4a4 4 0 0 1 0 8z' },
  review: { name: 'In review', outline: 'M8 1.3 14.7 8 8 14.7 1.3 8z', inside: 'M8 5.3 10.7 8 8 10.7 5.3 8z' },
  blocked: { name: 'Blocked', outline: 'M5.4 1.75h5.2l3.65 3.65v5.2l-3.65 3.65H5.4L1.75 10.6V5.4zM5.3 8h5.4' },
  stuck: { name: 'Looks stuck', outline: 'M8 2 14.6 13.6H1.4zM8 6.5v2.7M8 11.4v.1' },
  done: { name: 'Done', outline: `${RING}M5.3 8.2l1.9 1.9 3.5-3.9` },
  cancelled: { name: 'Cancelled', outline: `${RING}M5.9 5.9l4.2 4.2M10.1 5.9l-4.2 4.2` },
  skipped: { name: 'Skipped', outline: `${RING}M3.7 12.3l8.6-8.6` },
};

/** @type {Status[]} */
const BAR_ORDER = ['done', 'skipped', 'cancelled', 'blocked', 'review', 'in_progress'];

/** @param {Look} look */
export const nameOf = (look) => LOOKS[look].name;

/**
 * @param {Card} card
 * @returns {Look}
 */
export const lookOf = (card) =>
  ['alert', 'cannot_tell'].includes(card.cause?.kind ?? '') ? 'stuck' : card.task.status;

/**
 * @param {Look} look
 * @param {string | null} [label] null where the words beside it say the same
 */
export function mark(look, label = nameOf(look)) {
  const { outline, inside } = LOOKS[look];
  const role = label ? { role: 'img', 'aria-label': label } : { 'aria-hidden': true };
  return h(
    `svg.mark.is-${look}`,
    { viewBox: '0 0 16 16', ...role },
    h('path', { d: outline }),
    inside && h('path.solid', { d: inside }),
  );
}

/** @param {Progress} progress */
export function progressBar({ counts, total }) {
  const present = BAR_ORDER.filter((status) => counts[status]);
  const told = present.map((status) => `${exact(counts[status] ?? 0)} ${nameOf(status).toLowerCase()}`);
  const label = `Of ${exact(total)}: ${told.join(', ') || 'none started'}`;
  return h(
    'span.progress',
    { role: 'img', 'aria-label': label, title: label },
    h(
      'span.bar',
      {},
      present.map((status) => h(`span.is-${status}`, { '--share': (counts[status] ?? 0) / total })),
    ),
    `${exact((counts.done ?? 0) + (counts.skipped ?? 0))}/${exact(total)}`,
  );
}

/** @param {Headway} headway */
export const headwayBar = ({ done, total }) =>
  progressBar({ counts: { done: Math.min(done, total) }, total: Math.max(total, 1) });

/**
 * One of the daemon's messages, with its `names` set as code.
 * @param {string} message
 * @param {{ links?: boolean, capital?: boolean }} [options] `links` leads to the tasks that it mentions
 */
export function sentence(message, { links = false, capital = true } = {}) {
  // Only a plain word takes a capital: a path or a program's name must stay as it is.
  const text = message.replace(/^[a-z](?=[a-z]*($|[ ,;]))/, (letter) => (capital ? letter.toUpperCase() : letter));
  return text.split(/(`[^`\n]{1,80}`|\btask \d+\b)/).map((part, index) => {
    if (index % 2 === 0) return part;
    if (part.startsWith('`')) return h('code', {}, part.slice(1, -1));
    return links ? h('a', { href: taskLink(Number(part.slice('task '.length))) }, part) : part;
  });
}
