// A modal question. The browser keeps focus inside it, and gives it back afterwards.

import { explain } from './api.js';
import { h, render } from './dom.js';
import { sentence } from './marks.js';

/** @import { Child } from './dom.js' */

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {Child} body
 * @property {string} [confirm] the button that says yes; without one, the dialog only tells
 * @property {boolean} [destructive] then Enter alone does not say yes
 * @property {(fields: FormData) => Promise<unknown>} [act] if it fails, the dialog stays, and so
 *   does what was typed
 */

/** The daemon keeps no longer reason, note or message. */
const MAX_SHORT_BYTES = 8192;

/** An answer could not be carried out, for a reason that takes more than a sentence. */
export class Hindrance extends Error {
  /**
   * @param {Child} view
   * @param {boolean} isFinal then the question can only be left
   */
  constructor(view, isFinal) {
    super();
    this.view = view;
    this.isFinal = isFinal;
  }
}

/**
 * A field for several lines. One that is required takes no blank text.
 * @param {string} label
 * @param {string} name
 * @param {{ value?: string, required?: boolean, autofocus?: boolean, isCode?: boolean, isShort?: boolean }} options
 */
export function textField(label, name, { value = '', required = false, autofocus = false, isCode, isShort }) {
  const rows = Math.min(Math.max(value.split('\n').length, 3), 12);
  const props = { name, value, rows, required, autofocus, spellcheck: `${!isCode}`, 'data-short': isShort };
  return h('label.field', {}, label, h(isCode ? 'textarea.code' : 'textarea', props));
}

/**
 * @param {Question} question
 * @returns {Promise<boolean>} whether the answer was yes, and was carried out
 */
export function ask({ title, body, confirm, destructive = false, act }) {
  if (document.querySelector('dialog[open]')) return Promise.resolve(false);
  const dialog = document.createElement('dialog');
  let [isActing, hasActed] = [false, false];
  /** @type {Child} */
  let problem;

  /** @param {SubmitEvent & { target: HTMLFormElement }} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (isActing || !confirm) return;
    problem = [...event.target.querySelectorAll('textarea')].map(faultOf).find(Boolean);
    if (problem) return draw();
    isActing = true;
    try {
      await act?.(new FormData(event.target));
      hasActed = true;
      dialog.close();
    } catch (error) {
      isActing = false;
      problem = error instanceof Hindrance ? error.view : h('p.problem', {}, sentence(explain(error)));
      if (error instanceof Hindrance && error.isFinal) confirm = undefined;
      draw();
    }
  }

  /** @param {KeyboardEvent & { currentTarget: HTMLFormElement }} event */
  function onkeydown(event) {
    if (event.key === 'Enter' && (event.ctrlKey || event.metaKey)) event.currentTarget.requestSubmit();
  }

  function draw() {
    const back = { type: 'button', onclick: () => dialog.close(), autofocus: destructive || !confirm };
    render(dialog, [
      h(
        'form',
        { onsubmit, onkeydown },
        h('h2', { id: 'dialog-title' }, title),
        h('div.dialog-body', { id: 'dialog-body' }, body),
        problem && h('div.hindrance', { role: 'alert' }, problem),
        h(
          'div.buttons',
          {},
          h('button', back, confirm ? 'Go back' : 'Close'),
          confirm && h(destructive ? 'button.destructive' : 'button.primary', { autofocus: true }, confirm),
        ),
      ),
    ]);
    if (dialog.open && !dialog.contains(document.activeElement)) dialog.querySelector('button')?.focus();
  }

  dialog.setAttribute('aria-labelledby', 'dialog-title');
  dialog.setAttribute('aria-describedby', 'dialog-body');
  draw();
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(hasActed);
    };
  });
}

/** @param {HTMLTextAreaElement} field */
function faultOf({ name, value, required, dataset }) {
  const isTooLong = 'short' in dataset && new Blob([value]).size > MAX_SHORT_BYTES;
  const fault = required && !value.trim() ? 'is blank' : isTooLong && 'is too long: the limit is 8 KiB';
  return fault && h('p.problem', {}, `The ${name} ${fault}.`);
}
