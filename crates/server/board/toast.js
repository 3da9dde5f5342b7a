// Says what came of an action, to the eye and to a screen reader.

import { h, render } from './dom.js';
import { sentence } from './marks.js';

const SHOWN_MS = 4000;

let timer = 0;

/**
 * @param {string} message
 * @param {{ failed?: boolean }} [options] a failure stays until it is dismissed
 */
export function toast(message, { failed = false } = {}) {
  const place = /** @type {HTMLElement} */ (document.getElementById('toasts'));
  const dismiss = () => render(place, []);
  clearTimeout(timer);
  if (!failed) timer = setTimeout(dismiss, SHOWN_MS);
  const button = failed && h('button', { onclick: dismiss }, 'Dismiss');
  render(place, [h(failed ? 'div.toast.failed' : 'div.toast', {}, h('p', {}, sentence(message)), button)]);
}
