// The page for a missing or wrong token.

import { explain, isRefusal, request } from './api.js';
import { h } from './dom.js';
import { brand } from './shell.js';
import { remember } from './stored.js';

export const WRONG_TOKEN = 'The daemon does not accept that token. It may be another daemon’s, or have been replaced.';

/**
 * Stores a token only once it has worked, so a bad link cannot displace a good one.
 * @param {string} text a token, or a whole sign-in link
 * @returns {Promise<string | undefined>} what went wrong
 */
export async function signIn(text) {
  const token = text.trim().replace(/^.*#token=/, '');
  if (!/^[!-~]+$/.test(token)) return WRONG_TOKEN;
  try {
    const response = await request('daemon', {}, { headers: { authorization: `Bearer ${token}` } });
    await response.json();
  } catch (error) {
    return isRefusal(error, 401) ? WRONG_TOKEN : `Could not sign in: ${explain(error)}.`;
  }
  remember('token', token);
  return undefined;
}

/**
 * @param {string | undefined} problem
 * @param {(text: string) => unknown} offer
 */
export function signInPage(problem, offer) {
  /** @param {SubmitEvent & { target: HTMLFormElement }} event */
  const onsubmit = (event) => {
    event.preventDefault();
    offer(`${new FormData(event.target).get('token')}`);
  };
  const field = { name: 'token', type: 'password', required: true, autocomplete: 'off', autofocus: true };
  return h(
    'main.sign-in',
    { key: 'sign-in', tabindex: -1 },
    h(
      'form',
      { onsubmit },
      brand(),
      h('h1', {}, 'Sign in'),
      h('p', {}, 'Run this where the daemon runs, and open the link that it prints:'),
      h('pre.snippet', {}, 'dogwatch ui'),
      h('label.field', {}, 'Or paste the link or its token', h('input', field)),
      h('div', { role: 'alert' }, problem && h('p.problem', {}, problem)),
      h('button.primary', {}, 'Sign in'),
    ),
  );
}
