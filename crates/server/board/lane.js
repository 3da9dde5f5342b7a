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
 * @property {boolean} [incidents] whether a task that only echoes another's trouble is left out
 * @property {boolean} [byPriority]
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
  /** True until it has been read once. */
  isUnread = true;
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
   * @param {() => void} onSlow called with each part of a first read that takes several
   * @returns {Promise<() => void>}
   */
  async read({ counts, alerts, echoes }, isAwaited, signal, onSlow) {
    const { statuses, alert, hasEnded, incidents } = this.plan;
    const tallies = statuses.map((status) => counts[status]);
    const atMost = alert ? alerts.length : tallies.reduce((sum, count) => sum + count);
    const isSame = hasEnded && `${tallies}` === this.#readAt;
    if (!isAwaited && (isSame || performance.now() < this.#restsUntil)) return () => {};

    const found = atMost ? await this.#fill(signal, onSlow) : { items: [], next: null };
    const { search, parent, top_level, group } = this.#query();
    const isTallied = !search && !parent && !top_level && !(group && alert !== undefined && alerts.length);
    const leftOut = alert === false ? alerts.length : incidents ? (echoes?.[alert ? 'alerts' : 'blocked'] ?? 0) : 0;
    const show = () => {
      if (!atMost) this.#trail = [];
      [this.cards, this.next, this.#readAt] = [found.items, found.next, `${tallies}`];
      if (found.next === null && !this.skipped) this.total = found.items.length;
      else this.total = isTallied ? atMost - leftOut : undefined;
      this.isUnread = false;
    };
    // Nothing of it is on the page yet, so it need not wait for a slower lane.
    if (this.isUnread) show();
    return show;
  }

  /**
   * @param {AbortSignal} signal
   * @param {() => void} onSlow
   * @returns {Promise<Cards>}
   */
  async #fill(signal, onSlow) {
    const [started, start] = [performance.now(), this.#trail.at(-1)];
    /** @type {Card[]} */
    const items = [];
    let [next, requests] = [start ?? null, 0];
    do {
      /** @type {Cards} */
      const part = await get('cards', { ...this.#query(), beyond: next, limit: this.size - items.length }, signal);
      items.push(...part.items);
      [next, requests] = [part.next, requests + 1];
      if (this.isUnread && next !== null && items.length < this.size) {
        [this.cards, this.next] = [[...items], next];
        onSlow();
      }
    } while (next !== null && items.length < this.size);
    const now = performance.now();
    this.#restsUntil = requests > 1 ? now + (now - started) * REST_PER_SEARCH : 0;
    if (items.length || start === undefined) return { items, next };
    // This page has emptied.
    this.#trail.pop();
    return this.#fill(signal, onSlow);
  }

  /** @returns {Query} */
  #query() {
    const { statuses, alert, needsYou, hasEnded, incidents, byPriority } = this.plan;
    const { search, group, parent, top } = this.filter;
    // A gate is never at the top, and to hide it would hide the one thing that its workflow waits for.
    const top_level = Boolean(top) && !needsYou && !parent;
    const narrowed = { status: statuses.join(), alert, search: search.trim(), group, parent, top_level };
    // The task that is sought may be the one that echoes.
    return {
      ...narrowed,
      incidents: incidents && !narrowed.search && !parent,
      newest_first: hasEnded,
      by_priority: byPriority,
    };
  }
}
