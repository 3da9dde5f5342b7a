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

/**
 * @param {Question} question
 * @returns {Promise<boolean>} whether the answer was yes, and was carried out
 */
export function ask({ title, body, confirm, destructive = false, act }) {
  if (document.querySelector('dialog')) return Promise.resolve(false);
  const dialog = document.createElement('dialog');
  let [isActing, hasActed, problem] = [false, false, ''];

  /** @param {SubmitEvent & { target: HTMLFormElement }} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (isActing) return;
    isActing = true;
    try {
      await act?.(new FormData(event.target));
      hasActed = true;
      dialog.close();
    } catch (error) {
      [isActing, problem] = [false, explain(error)];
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
        problem && h('p.problem', { role: 'alert' }, sentence(problem)),
        h(
          'div.buttons',
          {},
          h('button', back, confirm ? 'Go back' : 'Close'),
          confirm && h(destructive ? 'button.destructive' : 'button.primary', { autofocus: true }, confirm),
        ),
      ),
    ]);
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
