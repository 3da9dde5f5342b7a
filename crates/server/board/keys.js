// The keyboard, and the list of its keys.

import { ACTIONS, perform } from './actions.js';
import { ask } from './dialog.js';
import { h } from './dom.js';
import { focusedTask, focusPage, moveAcross, moveDown } from './focus.js';
import { recall, remember } from './stored.js';

/** @import { Page } from './main.js' */

/** @type {Record<string, [keys: string, does: string][]>} */
const LIST = {
  Move: [
    ['j k', 'Next or previous task'],
    ['h l', 'Left or right column'],
    ['Enter', 'Open the task'],
    ['u', 'Up to its parent'],
    ['b', 'Back to the board'],
    ['s', 'Schedules'],
    ['1 2 3', "A task's tabs"],
    ['g', 'Steps as a graph'],
    ['/', 'Search'],
    ['t', 'Top level only'],
  ],
  Act: [
    ...ACTIONS.map(({ key, name }) => /** @type {[string, string]} */ ([key, name])),
    ['n', 'Add a task'],
    ['v', 'Select the task'],
    ['R C', 'Retry or cancel the selected'],
    ['p', 'Pause or resume dispatch'],
    ['Esc', 'Leave a field or a dialog'],
    ['?', 'This list'],
  ],
};

/** @type {Record<string, () => void>} */
const MOVES = { j: () => moveDown(1), k: () => moveDown(-1), h: () => moveAcross(-1), l: () => moveAcross(1) };
/** @type {Record<string, string>} */
const ARROWS = { ArrowDown: 'j', ArrowUp: 'k', ArrowLeft: 'h', ArrowRight: 'l' };

/**
 * @param {KeyboardEvent} event
 * @param {Page} page
 */
export function onKey(event, page) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const dialog = document.querySelector('dialog[open]');
  if (dialog) {
    // A list of actions takes their keys.
    const choice = dialog.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}"]`);
    if (!(choice instanceof HTMLElement) || recall('keys') === 'off') return;
    event.preventDefault();
    return choice.click();
  }
  if (document.activeElement?.matches('input:not([type=checkbox]), select, textarea')) {
    if (event.key === 'Escape') focusPage();
    return;
  }
  const command = commandFor(event, page);
  if (command) {
    event.preventDefault();
    command();
  }
}

export function listKeys() {
  const onchange = (/** @type {{ target: HTMLInputElement }} */ { target }) =>
    remember('keys', target.checked ? null : 'off');
  const sections = Object.entries(LIST).map(([name, keys]) => {
    const rows = keys.map(([names, does]) => [
      h(
        'dt',
        {},
        names.split(' ').map((key) => h('kbd', {}, key)),
      ),
      h('dd', {}, does),
    ]);
    return h('section', {}, h('h3', {}, name), h('dl', {}, rows));
  });
  const toggle = h('input', { type: 'checkbox', checked: recall('keys') !== 'off', onchange });
  void ask({
    title: 'Keys',
    body: [h('div.keys', {}, sections), h('label.check', {}, toggle, 'Use single-letter keys')],
  });
}

/**
 * @param {KeyboardEvent} event
 * @param {Page} page
 * @returns {(() => unknown) | undefined}
 */
function commandFor({ key, repeat }, page) {
  const task = focusedTask();
  // Away from a task, the arrows scroll as they always do.
  if (key in ARROWS) return task === undefined ? undefined : MOVES[ARROWS[key] ?? ''];
  if (key === 'Escape' && page.selection?.isOn) return () => page.selection?.turn(false);
  if (key.length !== 1 || recall('keys') === 'off') return undefined;
  if (key in MOVES) return MOVES[key];
  if (repeat) return undefined;
  const [cards, { selection }] = [page.cardsFor(task), page];
  if (key === 'v' && selection) return () => (cards[0] ? selection.toggle(cards[0]) : selection.turn(!selection.isOn));
  const actions = ACTIONS.filter((action) => action.key === key);
  const deeds = cards.flatMap((card) => actions.filter(({ fits }) => fits(card)).map((it) => () => perform(it, card)));
  if (actions.length) return deeds[0];
  // Any other key belongs to the control that declares it.
  const control = document.querySelector(`[aria-keyshortcuts="${CSS.escape(key)}"]`);
  if (control instanceof HTMLInputElement && control.type === 'search') return () => control.focus();
  return control instanceof HTMLElement ? () => control.click() : undefined;
}
