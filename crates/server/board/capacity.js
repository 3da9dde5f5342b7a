// Pools and agents at a glance.

import { h } from './dom.js';
import { compact, counted, dollars, exact } from './format.js';
import { sentence } from './marks.js';
import { isPaused, setPaused } from './pauses.js';

/** @import { Agent, Daily, Overview, Pause } from './shapes.js' */

/** @type {[keyof Daily, string, (amount: number) => string][]} */
const MEASURES = [
  ['runs', 'Runs', exact],
  ['tokens', 'Tokens', compact],
  ['cost', 'Cost', dollars],
];

/** @param {Overview} overview */
export function capacity({ pools, agents, pauses }) {
  const poolRows = pools.map(({ name, busy, slots }) =>
    h('li', { key: name ?? '' }, gauge(name ?? 'default', `${exact(busy)} of ${counted(slots, 'slot')}`, busy / slots)),
  );
  return h(
    'aside.capacity',
    { 'aria-label': 'Pools and agents' },
    h('section', {}, h('h2', {}, 'Pools'), h('ul', {}, poolRows)),
    agents.length > 0 &&
      h(
        'section',
        {},
        h('h2', {}, 'Agents', h('span.count', {}, 'last 24 hours')),
        h(
          'ul',
          {},
          agents.map((agent) => agentRow(agent, pauses)),
        ),
      ),
  );
}

/**
 * @param {Agent} agent
 * @param {Pause[]} pauses
 */
function agentRow({ name, busy, max_concurrent, teams, account, held_back, spent, budget }, pauses) {
  const paused = isPaused(pauses, { agent: name });
  const verb = paused ? 'Resume' : 'Pause';
  const pause = { 'aria-label': `${verb} agent ${name}`, onclick: () => setPaused({ agent: name }, !paused) };
  const load = max_concurrent === null ? exact(busy) : `${busy} of ${max_concurrent}`;
  const belongs = [...teams.map((team) => `team ${team}`), account !== name && `account ${account}`].filter(Boolean);
  return h(
    'li.agent',
    { key: name },
    h('div.row', {}, h('h3', {}, name), h('button.plain', pause, verb)),
    h('p.faint', {}, belongs.join(' · ')),
    held_back && h('p.held.is-stuck', {}, sentence(held_back.message)),
    gauge('Running', load, max_concurrent === null ? undefined : busy / max_concurrent),
    MEASURES.map(([measure, label, show]) => {
      const [used, allowed] = [spent[measure] ?? 0, budget[measure]];
      if (allowed === null) return used > 0 && gauge(label, show(used));
      return gauge(label, `${show(used)} of ${show(allowed)}`, used / allowed);
    }),
  );
}

/**
 * @param {string} name
 * @param {string} reading
 * @param {number} [share] of its limit, if it has one
 */
function gauge(name, reading, share) {
  return h(
    'div.gauge',
    {},
    h('div.row', {}, h('span', {}, name), h('span.reading', {}, reading)),
    share !== undefined && h('span.bar', {}, h('span.is-in_progress', { '--share': Math.min(share || 0, 1) })),
  );
}
