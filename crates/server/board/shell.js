// What surrounds every page: the header, and the banners for what affects them all.

import { h } from './dom.js';
import { focusPage } from './focus.js';
import { exact, moment } from './format.js';
import { listKeys } from './keys.js';
import { sentence } from './marks.js';
import { isPaused, pauseName, resumeAll, setPaused } from './pauses.js';
import { recall, remember } from './stored.js';

/** @import { Child } from './dom.js' */
/** @import { Overview } from './shapes.js' */

/** @typedef {{ since: number, why: string }} Outage */

/**
 * @typedef {object} Surroundings
 * @property {Overview | undefined} overview
 * @property {Outage | undefined} outage
 * @property {{ name: string, href: string, isCurrent: boolean, key?: string }[]} places
 * @property {() => void} signOut
 */

/**
 * @param {Surroundings} surroundings
 * @param {Child} page
 */
export function shell(surroundings, page) {
  const { outage, overview } = surroundings;
  return [
    h('button.skip', { onclick: focusPage }, 'Skip to the content'),
    header(surroundings),
    h('div', { role: 'alert' }, outage && cutOff(outage)),
    h('section', { 'aria-label': 'Pauses', 'aria-live': 'polite' }, overview && holds(overview)),
    h('section', { 'aria-label': 'Notices' }, overview && undelivered(overview)),
    h(outage ? 'main.stale' : 'main', { tabindex: -1 }, page),
  ];
}

/** @param {Overview} overview */
export function needingYou({ counts, alerts, echoes }) {
  return counts.review + counts.blocked + alerts.length - (echoes ? echoes.blocked + echoes.alerts : 0);
}

export function brand() {
  return h('span.brand', {}, h('img', { src: 'board/icon.svg', alt: '' }), h('span', {}, 'Dogwatch'));
}

export function applyTheme() {
  document.documentElement.dataset.theme = recall('theme') ?? 'system';
}

/** @param {Surroundings} surroundings */
function header({ overview, outage, places, signOut }) {
  const paused = isPaused(overview?.pauses ?? [], {});
  const [look, connection] = outage ? ['blocked', 'Cut off'] : overview ? ['done', 'Live'] : ['todo', 'Connecting'];
  const links = places.map(({ name, href, isCurrent, key }) =>
    h('a', { href, 'aria-current': isCurrent ? 'page' : null, 'aria-keyshortcuts': key }, name),
  );
  return h(
    'header.top',
    {},
    brand(),
    h('nav', { 'aria-label': 'Pages' }, links),
    h('span.unseen', { role: 'status' }, overview && `Tasks that need you: ${needingYou(overview)}`),
    h(`span.connection.is-${look}`, {}, connection),
    h(
      'button.plain',
      { 'aria-keyshortcuts': 'p', onclick: () => (paused ? resumeAll(overview?.pauses ?? []) : setPaused({}, true)) },
      paused ? 'Resume all' : 'Pause all',
    ),
    h('button.plain.needs-keyboard', { 'aria-keyshortcuts': '?', onclick: listKeys }, 'Keys'),
    h('button.plain', { popovertarget: 'menu' }, 'Menu'),
    h(
      'div.menu',
      { id: 'menu', popover: 'auto' },
      h('label.field', {}, 'Theme', themes()),
      h('button', { onclick: signOut }, 'Sign out'),
      overview && h('p.faint', {}, `Dogwatch ${overview.daemon.version}`),
    ),
  );
}

function themes() {
  /** @param {{ target: HTMLSelectElement }} event */
  const onchange = ({ target }) => {
    remember('theme', target.value);
    applyTheme();
  };
  const options = ['System', 'Light', 'Dark'].map((name) => h('option', { value: name.toLowerCase() }, name));
  return h('select', { value: recall('theme') ?? 'system', onchange }, options);
}

/** @param {Outage} outage */
function cutOff({ since, why }) {
  const message = ` since ${moment(since)}: ${why}. What you see may be out of date. Trying again…`;
  return h('div.banner.is-blocked', {}, h('p', {}, h('strong', {}, 'Cut off'), message));
}

/** @param {Overview} overview */
function holds({ daemon, pauses }) {
  const draining = 'The daemon is draining: it starts nothing more, and leaves once its runs have ended.';
  return [
    daemon.draining && h('div.banner.is-stuck', {}, h('p', {}, draining)),
    pauses.map((pause) => {
      const name = pauseName(pause);
      const resume = { 'aria-label': `Resume ${name.replaceAll('`', '')}`, onclick: () => setPaused(pause, false) };
      return h(
        'div.banner.is-stuck',
        { key: name },
        h('p', {}, h('strong', {}, sentence(`${name} is paused.`)), ' What has started goes on.'),
        h('button', resume, 'Resume'),
      );
    }),
  ];
}

/**
 * Whoever counts on being told must learn that they are not.
 * @param {Overview} overview
 */
function undelivered({ notices }) {
  if (!notices?.error) return undefined;
  const message = `: ${notices.error} (${exact(notices.waiting)} waiting, ${exact(notices.given_up)} given up)`;
  return h('div.banner.is-stuck', {}, h('p', {}, h('strong', {}, 'Notices are failing'), sentence(message)));
}
