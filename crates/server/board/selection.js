// Many cards, picked to be retried or cancelled at once.

import { CANCEL, RETRY } from './actions.js';
import { h } from './dom.js';
import { exact } from './format.js';
import { report } from './report.js';
import { cancel, retry } from './steer.js';

/** @import { Action } from './actions.js' */
/** @import { Card } from './shapes.js' */

/** Their versions must fit in one header. */
const MAX_PICKED = 1000;

export class Selection {
  isOn = false;
  /**
   * Each as it was last shown, so that the selection outlasts a turn of the page.
   * @type {Map<number, Card>}
   */
  #picked = new Map();
  #draw;

  /** @param {() => void} draw */
  constructor(draw) {
    this.#draw = draw;
  }

  /** @param {boolean} isOn */
  turn(isOn) {
    this.isOn = isOn;
    this.#picked.clear();
    this.#draw();
  }

  /** @param {Card} card */
  toggle(card) {
    this.isOn = true;
    if (!this.#picked.delete(card.task.id)) this.#pick(card);
    this.#draw();
  }

  /** @param {Card} card */
  checkbox(card) {
    const { id } = card.task;
    if (this.#picked.has(id)) this.#picked.set(id, card);
    const box = { type: 'checkbox', 'aria-label': `Select task ${id}`, checked: this.#picked.has(id) };
    return this.isOn && h('label.pick', {}, h('input', { ...box, onchange: () => this.toggle(card) }));
  }

  /**
   * @param {Card[]} cards
   * @param {string} name
   */
  allButton(cards, name) {
    const onclick = () => {
      cards.forEach((card) => this.#pick(card));
      this.#draw();
    };
    const props = { 'aria-label': `Select all shown in ${name}`, onclick };
    return this.isOn && cards.length > 0 && h('button.link', props, 'Select all');
  }

  bar() {
    return (
      this.isOn &&
      h(
        'section.selection',
        { 'aria-label': 'Selection' },
        h('p', { role: 'status' }, `${exact(this.#picked.size)} selected`),
        h(
          'div.buttons',
          {},
          this.#button(RETRY, retry),
          this.#button(CANCEL, cancel),
          h('button.plain', { 'aria-keyshortcuts': 'Escape', onclick: () => this.turn(false) }, 'Done'),
        ),
      )
    );
  }

  /** @param {Card} card */
  #pick(card) {
    if (this.#picked.size < MAX_PICKED) this.#picked.set(card.task.id, card);
  }

  /**
   * @param {Action} action
   * @param {(cards: Card[]) => Promise<string | false>} run
   */
  #button({ name, key, fits }, run) {
    const cards = [...this.#picked.values()].filter(fits);
    const act = async () => {
      const outcome = cards.length > 0 && (await run(cards));
      if (outcome) this.turn(false);
      return outcome;
    };
    const props = {
      'aria-disabled': !cards.length,
      'aria-keyshortcuts': key.toUpperCase(),
      onclick: () => report(act),
    };
    return h('button', props, `${name} ${exact(cards.length)}`);
  }
}
