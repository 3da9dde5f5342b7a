// Carries an action out, and says what came of it.

import { explain } from './api.js';
import { toast } from './toast.js';

/** Fires `change` after each action, since its effect should show at once. */
export const acted = new EventTarget();

/** @param {() => Promise<string | false>} act gives the outcome, or false if nothing was done */
export async function report(act) {
  try {
    const outcome = await act();
    if (outcome) toast(outcome);
  } catch (error) {
    toast(explain(error), { failed: true });
  }
  acted.dispatchEvent(new Event('change'));
}

/**
 * Drops the second click of a double one. The first may have brought another task's button, or a
 * dialog's, under the pointer.
 * @param {MouseEvent} event
 */
export function dropSecondClick(event) {
  if (event.detail < 2 || !(event.target instanceof Element) || !event.target.closest('.buttons, .card .title')) return;
  event.preventDefault();
  event.stopPropagation();
}
