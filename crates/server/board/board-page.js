// The board: columns by status, with what needs a person first.

import { amend, link } from './address.js';
import { get, isRefusal } from './api.js';
import { capacity } from './capacity.js';
import { cardView } from './card.js';
import { COLUMNS, PARTS } from './columns.js';
import { h } from './dom.js';
import { filterBar, filtersIn } from './filters.js';
import { exact } from './format.js';
import { Lane } from './lane.js';
import { nameOf } from './marks.js';
import { Selection } from './selection.js';

/** @import { Settings } from './address.js' */
/** @import { Column } from './columns.js' */
/** @import { Host, Page } from './main.js' */
/** @import { Card, Overview } from './shapes.js' */

/** @typedef {{ id: string, column: Column, lanes: Lane[] }} Filled */

/** The cards on a page: of a lane that shares its column, that has one, and that has the board. */
const PAGE_SIZES = { shared: 10, column: 30, board: 60 };
/** When all lanes share one column. The style sheet has the same width. */
const STACKED = '(width < 900px)';
const TYPING_PAUSE_MS = 150;

/** @implements {Page} */
export class BoardPage {
  #host;
  #filters = filtersIn({});
  /** What the filters ask for. It is shown once it has been read. */
  #wanted = columnsFor(this.#filters);
  /** @type {Filled[]} */
  #shown = [];
  /** @type {Set<string>} */
  #groups = new Set();
  #reading = new AbortController();
  #typing = 0;

  /** @param {Host} host */
  constructor(host) {
    this.#host = host;
    this.selection = new Selection(host.draw);
  }

  /** @param {Settings} settings */
  open(settings) {
    const filters = filtersIn(settings);
    if (link('', filters) !== this.link()) [this.#filters, this.#wanted] = [filters, columnsFor(filters)];
    this.#reading = new AbortController();
  }

  close() {
    this.#reading.abort();
  }

  link() {
    return link('', this.#filters);
  }

  title() {
    return 'Board';
  }

  /** @param {number | undefined} id */
  cardsFor(id) {
    return [...this.#newestCards().values()].filter(({ task }) => task.id === id);
  }

  /**
   * @param {Overview} overview
   * @param {boolean} isAwaited
   */
  async read(overview, isAwaited) {
    const [columns, { group, parent }, { signal }] = [this.#wanted, this.#filters, this.#reading];
    /** @type {[Overview, { items: { name: string }[] }]} */
    const [counted, groups] = await Promise.all([
      group ? get('status', { group, echoes: true }, signal) : overview,
      get('groups', { start: group }, signal),
    ]);
    this.#groups = new Set(groups.items.map(({ name }) => name));
    // A long search shows what it has found as it goes.
    const onSlow = () => {
      this.#shown = columns;
      this.#host.draw();
    };
    const reads = columns.flatMap(({ lanes }) => lanes.map((lane) => lane.read(counted, isAwaited, signal, onSlow)));
    const changes = await Promise.all(reads).catch((error) => {
      // A link may name a parent that has been cleaned away, which then has no children.
      if (parent && isRefusal(error, 404)) return [];
      throw error;
    });
    changes.forEach((change) => change());
    this.#shown = columns;
  }

  /** @param {Overview} overview */
  view(overview) {
    const isNew = Object.values(overview.counts).every((count) => count === 0);
    const known = { groups: this.#groups, pauses: overview.pauses, agents: overview.agents, selection: this.selection };
    const newest = this.#newestCards();
    const columns = h(
      this.#shown.length === 1 ? 'div.columns.single' : 'div.columns',
      { 'aria-busy': this.#shown !== this.#wanted },
      this.#shown.map((filled) => this.#column(filled, newest, overview)),
    );
    const work = [
      filterBar(this.#filters, known, (change) => this.#narrow(change)),
      this.#tallies(),
      columns,
      this.selection.bar(),
    ];
    return h(
      'div.board',
      { key: 'board' },
      h('h1.unseen', {}, 'Board'),
      h('div.work', {}, isNew ? welcome() : work),
      capacity(overview),
    );
  }

  /** @param {Settings} change */
  #narrow(change) {
    this.close();
    this.open({ ...this.#filters, ...change });
    amend(change);
    this.#host.draw();
    clearTimeout(this.#typing);
    this.#typing = setTimeout(this.#host.hurry, 'search' in change || 'group' in change ? TYPING_PAUSE_MS : 0);
  }

  /** Lanes are read side by side, so two may catch one task. Only its newer card counts. */
  #newestCards() {
    /** @type {Map<number, Card>} */
    const newest = new Map();
    for (const card of this.#shown.flatMap(({ lanes }) => lanes.flatMap((lane) => lane.cards))) {
      if (card.version > (newest.get(card.task.id)?.version ?? -1)) newest.set(card.task.id, card);
    }
    return newest;
  }

  /** Where the columns are stacked, this says at the top what is further down. */
  #tallies() {
    const buttons = this.#shown.map(({ id, column, lanes }) =>
      h('button', { onclick: () => this.#narrow({ status: id }) }, h('b', {}, countOf(lanes)), column.name),
    );
    return buttons.length > 1 && h('div.tallies', {}, buttons);
  }

  /**
   * @param {Filled} filled
   * @param {Map<number, Card>} newest
   * @param {Overview} overview
   */
  #column({ id, column, lanes }, newest, { alerts }) {
    const { search, group, parent, top } = this.#filters;
    const isEmpty = lanes.every((lane) => !lane.cards.length);
    const isSearching = lanes.some((lane) => lane.isUnread && lane.next !== null);
    const lists = lanes.map((lane) => {
      const { look } = lane.plan;
      const cards = lane.cards.filter((card) => newest.get(card.task.id) === card);
      return (
        lane.cards.length > 0 && [
          lanes.length > 1 && h(`h3.is-${look}`, {}, nameOf(look), h('span.count', {}, countOf([lane]))),
          h(
            'ul',
            {},
            cards.map((card) => cardView(card, alerts, this.selection.checkbox(card))),
          ),
          this.#pager(lane, lanes.length > 1 ? nameOf(look) : column.name),
        ]
      );
    });
    const count = h(id === 'needs_you' && !isEmpty ? 'span.count.urgent' : 'span.count', {}, countOf(lanes));
    return h(
      'section.column',
      { key: id, 'aria-label': column.name },
      h(
        'h2',
        {},
        column.name,
        count,
        this.selection.allButton(
          lanes.flatMap((lane) => lane.cards),
          column.name,
        ),
      ),
      h(
        'div.lanes',
        {},
        lists,
        isSearching && h('p.empty', { role: 'status' }, 'Searching…'),
        isEmpty && !isSearching && h('p.empty', {}, search || group || parent || top ? 'No match.' : column.empty),
      ),
    );
  }

  /**
   * @param {Lane} lane
   * @param {string} name
   */
  #pager(lane, name) {
    /** @type {(label: string, direction: 1 | -1, isPossible: boolean) => ReturnType<typeof h>} */
    const button = (label, direction, isPossible) => {
      /** @param {{ currentTarget: HTMLElement }} event */
      const onclick = ({ currentTarget }) => {
        if (!isPossible) return;
        lane.turn(direction);
        currentTarget.closest('nav')?.previousElementSibling?.scrollIntoView();
        this.#host.hurry();
      };
      return h('button.plain', { 'aria-disabled': !isPossible, onclick }, label);
    };
    return (
      !lane.isUnread &&
      (lane.skipped > 0 || lane.next !== null) &&
      h(
        'nav.pager',
        { 'aria-label': `Pages of ${name}` },
        button('Previous', -1, lane.skipped > 0),
        `${exact(lane.skipped + 1)}–${exact(lane.skipped + lane.cards.length)}`,
        button('Next', 1, lane.next !== null),
      )
    );
  }
}

/**
 * @param {ReturnType<typeof filtersIn>} filters
 * @returns {Filled[]}
 */
function columnsFor(filters) {
  const chosen = COLUMNS.get(filters.status) ?? PARTS.get(filters.status);
  return [...(chosen ? new Map([[filters.status, chosen]]) : COLUMNS)].map(([id, column]) => {
    const isShared = column.lanes.length > 1 || matchMedia(STACKED).matches;
    const size = PAGE_SIZES[chosen ? 'board' : isShared ? 'shared' : 'column'];
    return { id, column, lanes: column.lanes.map((plan) => new Lane(plan, filters, size)) };
  });
}

/** @param {Lane[]} lanes */
function countOf(lanes) {
  const atLeast = lanes.reduce((sum, lane) => sum + (lane.total ?? lane.skipped + lane.cards.length), 0);
  return `${exact(atLeast)}${lanes.some((lane) => lane.total === undefined && lane.next !== null) ? '+' : ''}`;
}

function welcome() {
  /** @type {(what: string, command: string) => ReturnType<typeof h>} */
  const example = (what, command) => h('li', {}, h('p.faint', {}, what), h('pre.snippet', {}, command));
  return h(
    'section.welcome',
    {},
    h('h2', {}, 'No tasks yet'),
    h('p', {}, 'Add one from a terminal, and it shows here at once.'),
    h(
      'ul',
      {},
      example('A command', 'dogwatch add -- make test'),
      example('A workflow', 'dogwatch add --workflow release.yaml'),
      example('A prompt for an agent', "dogwatch add --prompt 'Fix the build' --agent NAME"),
    ),
  );
}
