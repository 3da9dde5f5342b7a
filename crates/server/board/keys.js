// The keyboard, and the list of its keys.

import { ACTIONS, perform } from './actions.js';
import { ask } from './dialog.js';
import { h } from './dom.js';
import { focusedTask, focusPage, moveAcross, moveDown } from './focus.js';
import { recall, remember } from './stored.js';

/** @import { Card } from './shapes.js' */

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
    ['/', 'Search'],
    ['t', 'Top level only'],
  ],
  Act: [
    ...ACTIONS.map(({ key, name }) => /** @type {[string, string]} */ ([key, name])),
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
 * @param {(id: number | undefined) => Card[]} cardsFor
 */
export function onKey(event, cardsFor) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (document.querySelector('dialog')) return;
  if (document.activeElement?.matches('input:not([type=checkbox]), select, textarea')) {
    if (event.key === 'Escape') focusPage();
    return;
  }
  const command = commandFor(event, cardsFor);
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
 * @param {(id: number | undefined) => Card[]} cardsFor
 * @returns {(() => unknown) | undefined}
 */
function commandFor({ key, repeat }, cardsFor) {
  const task = focusedTask();
  // Away from a task, the arrows scroll as they always do.
  if (key in ARROWS) return task === undefined ? undefined : MOVES[ARROWS[key] ?? ''];
  if (key.length !== 1 || recall('keys') === 'off') return undefined;
  if (key in MOVES) return MOVES[key];
  if (repeat) return undefined;
  const action = ACTIONS.find((action) => action.key === key);
  const card = action && cardsFor(task).find(action.fits);
  if (action) return card && (() => perform(action, card));
  // Any other key belongs to the control that declares it.
  const control = document.querySelector(`[aria-keyshortcuts="${CSS.escape(key)}"]`);
  if (control instanceof HTMLInputElement && control.type === 'search') return () => control.focus();
  return control instanceof HTMLElement ? () => control.click() : undefined;
}
