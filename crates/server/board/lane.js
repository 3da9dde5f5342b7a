// One list of cards on the board. It holds a page at a time, however many tasks there are.

import { get } from './api.js';

/** @import { Query } from './api.js' */
/** @import { Look } from './marks.js' */
/** @import { Card, Cards, Overview, Status } from './shapes.js' */

/**
 * @typedef {object} Plan
 * @property {Look} look
 * @property {Status[]} statuses
 * @property {boolean} [alert] whether its tasks have a standing alert, if that matters
 * @property {boolean} [needsYou]
 * @property {boolean} [hasEnded]
 */

/** @typedef {{ search: string, group: string, parent: string, top: string }} Filter */

/** A search that took several requests is repeated only after this many times as long. */
const REST_PER_SEARCH = 10;

export class Lane {
  /** @type {Card[]} */
  cards = [];
  /** @type {number | null} */
  next = null;
  /**
   * How many tasks it has on all pages, if that is known.
   * @type {number | undefined}
   */
  total;
  /**
   * Where each page after the first began.
   * @type {number[]}
   */
  #trail = [];
  #restsUntil = 0;
  /** The counts of its statuses when it was last read. */
  #readAt = '';

  /**
   * @param {Plan} plan
   * @param {Filter} filter
   * @param {number} size
   */
  constructor(plan, filter, size) {
    this.plan = plan;
    this.filter = filter;
    this.size = size;
  }

  /** How many tasks are on the pages before this one. */
  get skipped() {
    return this.#trail.length * this.size;
  }

  /** @param {1 | -1} direction */
  turn(direction) {
    if (direction < 0) this.#trail.pop();
    else if (this.next !== null && this.next !== this.#trail.at(-1)) this.#trail.push(this.next);
  }

  /**
   * Gives a function that shows what was read, so that all lanes can change at once.
   * @param {Overview} overview with the counts of the filter's group
   * @param {boolean} isAwaited
   * @param {AbortSignal} signal
   * @returns {Promise<() => void>}
   */
  async read({ counts, alerts }, isAwaited, signal) {
    const { statuses, alert, hasEnded } = this.plan;
    const tallies = statuses.map((status) => counts[status]);
    const atMost = alert ? alerts.length : tallies.reduce((sum, count) => sum + count);
    const isSame = hasEnded && `${tallies}` === this.#readAt;
    if (!isAwaited && (isSame || performance.now() < this.#restsUntil)) return () => {};

    const found = atMost ? await this.#fill(signal) : { items: [], next: null };
    const { search, parent, top_level, group } = this.#query();
    const isTallied = !search && !parent && !top_level && !(group && alert !== undefined && alerts.length);
    return () => {
      if (!atMost) this.#trail = [];
      [this.cards, this.next, this.#readAt] = [found.items, found.next, `${tallies}`];
      if (found.next === null && !this.skipped) this.total = found.items.length;
      else this.total = isTallied ? atMost - (alert === false ? alerts.length : 0) : undefined;
    };
  }

  /**
   * @param {AbortSignal} signal
   * @returns {Promise<Cards>}
   */
  async #fill(signal) {
    const [started, start] = [performance.now(), this.#trail.at(-1)];
    /** @type {Card[]} */
    const items = [];
    let [next, requests] = [start ?? null, 0];
    do {
      /** @type {Cards} */
      const part = await get('cards', { ...this.#query(), beyond: next, limit: this.size - items.length }, signal);
      items.push(...part.items);
      [next, requests] = [part.next, requests + 1];
    } while (next !== null && items.length < this.size);
    const now = performance.now();
    this.#restsUntil = requests > 1 ? now + (now - started) * REST_PER_SEARCH : 0;
    if (items.length || start === undefined) return { items, next };
    // This page has emptied.
    this.#trail.pop();
    return this.#fill(signal);
  }

  /** @returns {Query} */
  #query() {
    const { statuses, alert, needsYou, hasEnded } = this.plan;
    const { search, group, parent, top } = this.filter;
    // A gate is never at the top, and to hide it would hide the one thing that its workflow waits for.
    const top_level = Boolean(top) && !needsYou && !parent;
    return { status: statuses.join(), alert, search: search.trim(), group, parent, top_level, newest_first: hasEnded };
  }
}
