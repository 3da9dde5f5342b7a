// A workflow's steps as a graph: each stands to the right of those that it needs.

import { taskLink } from './address.js';
import { h } from './dom.js';
import { mark } from './marks.js';

/** @import { Look } from './marks.js' */
/** @import { TreeRow } from './shapes.js' */

/**
 * A step's place. One with no row only carries an edge across its column, so that none runs under a step.
 * @typedef {{ row?: TreeRow, from: Spot[], column: number, level: number }} Spot
 */

/** In pixels: a step's box, and the distance from one box to the next. The style sheet has the same box. */
const [WIDTH, HEIGHT, ACROSS, DOWN] = [148, 30, 188, 42];

/**
 * @param {TreeRow[]} rows the steps of one workflow
 * @param {(row: TreeRow) => Look} lookOf
 */
export function stepGraph(rows, lookOf) {
  const columns = layOut(rows);
  const spots = columns.flat();
  const width = columns.length * ACROSS - (ACROSS - WIDTH);
  const height = Math.max(...columns.map(({ length }) => length)) * DOWN - (DOWN - HEIGHT);
  const edges = spots.flatMap((spot) => spot.from.map((from) => h('path', { d: edge(from, spot) })));
  const boxes = spots.map(({ row, column, level }) => {
    if (!row) return undefined;
    const { task, name, needs = [] } = row;
    const place = { key: name, '--x': column * ACROSS, '--y': level * DOWN, 'data-task': task?.id, title: name };
    return h(
      task ? `li.is-${lookOf(row)}` : 'li.pending',
      place,
      task ? mark(lookOf(row)) : mark('todo', 'Not started'),
      task ? h('a', { href: taskLink(task.id), 'data-stop': '' }, name) : h('span', {}, name),
      needs.length > 0 && h('span.unseen', {}, ` needs ${needs.join(', ')}`),
    );
  });
  const drawing = h('svg.edges', { width, height, 'aria-hidden': true }, edges);
  return h('div.graph', { tabindex: 0 }, h('div', { '--x': width }, drawing, h('ol', {}, boxes)));
}

/** @param {TreeRow[]} rows */
function layOut(rows) {
  /** @type {Spot[][]} */
  const columns = [];
  /** @type {Map<string, Spot[]>} each step's spot, followed by those that carry its edges on */
  const trails = new Map();
  const add = (/** @type {Spot} */ spot) => ((columns[spot.column] ??= []).push(spot), spot);

  /**
   * @param {TreeRow} row
   * @returns {Spot[]}
   */
  const trailOf = (row) => {
    const known = trails.get(row.name);
    if (known) return known;
    const needed = rows.filter(({ name }) => row.needs?.includes(name)).map(trailOf);
    const column = Math.max(0, ...needed.map((trail) => (trail[0]?.column ?? 0) + 1));
    const from = needed.flatMap((trail) => {
      for (let last = trail.at(-1); last && last.column < column - 1; last = trail.at(-1)) {
        trail.push(add({ from: [last], column: last.column + 1, level: 0 }));
      }
      return trail.filter((spot) => spot.column === column - 1);
    });
    const trail = [add({ row, from, column, level: 0 })];
    trails.set(row.name, trail);
    return trail;
  };
  rows.forEach(trailOf);

  // Fewer edges cross when each spot is level with those that it comes from.
  const pull = (/** @type {Spot} */ { from }) => from.reduce((sum, { level }) => sum + level / from.length, 0);
  for (const column of columns) column.sort((a, b) => pull(a) - pull(b)).forEach((spot, level) => (spot.level = level));
  return columns;
}

/**
 * @param {Spot} from
 * @param {Spot} to
 */
function edge(from, to) {
  const [start, end] = [from.column * ACROSS + WIDTH, to.column * ACROSS];
  const [top, bottom, middle] = [from.level * DOWN + HEIGHT / 2, to.level * DOWN + HEIGHT / 2, (start + end) / 2];
  const onwards = to.row ? 'm-5 -3.5l5 3.5l-5 3.5' : `h${WIDTH}`;
  return `M${start} ${top}C${middle} ${top} ${middle} ${bottom} ${end} ${bottom}${onwards}`;
}
