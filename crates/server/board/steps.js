// The tree below a task, with when each part of it ran.

import { link, taskLink } from './address.js';
import { h } from './dom.js';
import { counted, seconds, span } from './format.js';
import { stepGraph } from './graph.js';
import { mark, progressBar, sentence } from './marks.js';

/** @import { Look } from './marks.js' */
/** @import { Summary, Tree, TreeRow } from './shapes.js' */

/** @typedef {{ start: number, end: number }} Period */

/**
 * @param {Tree} tree
 * @param {Set<number>} alerted
 * @param {{ isOn: boolean, toggle: () => void }} graph
 */
export function stepTree({ rows: [top, ...rows], rejections }, alerted, graph) {
  const total = top ? totalOf(top) : 0;
  if (!top?.task || (!rows.length && !total)) return undefined;
  const periods = rows.flatMap(({ task }) => periodOf(task) ?? []);
  const whole = {
    start: Math.min(...periods.map(({ start }) => start)),
    end: Math.max(...periods.map(({ end }) => end)),
  };
  const [heading, noun] =
    top.items !== null ? ['Items', 'item'] : top.kind === 'workflow' ? ['Steps', 'step'] : ['Children', 'task'];
  const lookOf = (/** @type {TreeRow} */ { task }) =>
    task && alerted.has(task.id) ? 'stuck' : (task?.status ?? 'todo');
  const ownSteps = rows.filter(({ depth }) => depth === 1);
  const hasEdges = ownSteps.some(({ needs }) => needs?.length);
  const toGraph = { 'aria-pressed': graph.isOn, 'aria-keyshortcuts': 'g', onclick: graph.toggle };
  const all = link('', { parent: `${top.task.id}` });
  return h(
    'section.panel',
    { 'aria-label': heading },
    h(
      'header',
      {},
      h('h2', {}, heading),
      total > 0 && progressBar({ counts: top.counts, total }),
      hasEdges && h('button.plain', toGraph, 'Graph'),
      h('a', { href: all }, total ? `All ${counted(total, noun)}` : 'On the board'),
    ),
    hasEdges && graph.isOn
      ? stepGraph(ownSteps, lookOf)
      : h(
          'ol.steps',
          {},
          rows.map((row) => step(row, whole, lookOf(row))),
        ),
    rejections.length > 0 && h('ul.rejections', { 'aria-label': 'Rejections' }, rejections.map(rejection)),
  );
}

/**
 * @param {TreeRow} row
 * @param {Period} whole
 * @param {Look} look
 */
function step(row, whole, look) {
  const { task, name, depth, agent, counts } = row;
  const place = { 'aria-level': depth, '--depth': depth - 1 };
  if (!task) return h('li.pending', place, h('span.name', {}, mark('todo', 'Not started'), h('span', {}, name)));

  const [period, total] = [periodOf(task), totalOf(row)];
  const share = (/** @type {number} */ milliseconds) => milliseconds / (whole.end - whole.start || 1);
  const extent = period && { '--from': share(period.start - whole.start), '--share': share(period.end - period.start) };
  const notes = [agent && `@${agent}`, task.attempts > 1 && `${task.attempts} attempts`].filter(Boolean);
  return h(
    'li',
    { key: task.id, 'data-task': task.id, ...place },
    h(
      'span.name',
      {},
      mark(look),
      h('a', { href: taskLink(task.id), 'data-stop': '' }, row.kind === 'gate' ? name : task.title),
      notes.length > 0 && h('span.faint', {}, notes.join(' · ')),
      total > 0 && progressBar({ counts, total }),
    ),
    h('span.extent', {}, extent && h(`span.is-${look}`, extent)),
    h('span.took', {}, task.time && row.kind !== 'gate' && span(task.time)),
    task.reason && task.reason.kind !== 'step_failed' && h('p.why', {}, sentence(task.reason.message)),
  );
}

/**
 * A gate that sent its workflow back. Another has taken its row.
 * @param {Summary} gate
 */
function rejection({ id, title, reason }) {
  const told = sentence(reason?.message ?? '', { capital: false });
  return h('li.note', { key: id }, h('a', { href: taskLink(id) }, title), ' was ', told);
}

/**
 * How many children a row stands for, if they have no rows of their own.
 * @param {TreeRow} row
 */
function totalOf({ items, counts }) {
  return items ?? Object.values(counts).reduce((sum, count) => sum + count, 0);
}

/**
 * @param {Summary | null} task
 * @returns {Period | undefined}
 */
function periodOf(task) {
  if (!task?.started_at) return undefined;
  const start = Date.parse(task.started_at);
  if (task.ended_at) return { start, end: Date.parse(task.ended_at) };
  return { start, end: task.status === 'in_progress' ? Date.now() : start + seconds(task.time ?? '') * 1000 };
}
