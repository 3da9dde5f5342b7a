// A task's settings and usage.

import { link, taskLink } from './address.js';
import { h } from './dom.js';
import { dollars, exact, moment, osText, span } from './format.js';

/** @import { Child } from './dom.js' */
/** @import { Card, Task, Usage } from './shapes.js' */

const MAX_DEPENDENCIES_SHOWN = 20;

/**
 * @param {Card} card
 * @param {Task} task
 */
export function details({ task: { group, created_at, ended_at, time }, kind, agent }, task) {
  const after = task.after
    .slice(0, MAX_DEPENDENCIES_SHOWN)
    .map((id) => [h('a', { href: taskLink(id) }, `#${id}`), ' ']);
  const unlisted = task.after.length - after.length;
  return list('Details', {
    Kind: kind,
    Group: group && h('a', { href: link('', { group }) }, group),
    Agent: agent,
    Team: task.team,
    'Picked as': task.pick_reason,
    Pool: task.pool,
    Priority: task.priority || null,
    After: after.length > 0 && [after, unlisted > 0 && `and ${exact(unlisted)} more`],
    Folder: task.cwd && h('code', {}, osText(task.cwd)),
    Check: task.check && h('code', {}, task.check),
    Key: task.key,
    Retries: task.retries || null,
    Recoveries: task.recoveries || null,
    Timeout: task.timeout,
    'Stuck after': task.stuck_after,
    'If lost': task.on_lost === 'block' && 'block',
    Added: moment(created_at),
    Ended: ended_at && moment(ended_at),
    Time: time && span(time),
  });
}

/** @param {Usage} usage */
export function usageOf({ input_tokens, cached_tokens, output_tokens, cost }) {
  return list('Usage', {
    'Tokens in': exact(input_tokens),
    'From cache': cached_tokens > 0 && exact(cached_tokens),
    'Tokens out': exact(output_tokens),
    Cost: cost !== null && dollars(cost),
  });
}

/**
 * @param {string} heading
 * @param {Record<string, Child>} facts those with no value are left out
 */
function list(heading, facts) {
  const rows = Object.entries(facts).map(([name, value]) => value && [h('dt', {}, name), h('dd', {}, value)]);
  return h('section', { 'aria-label': heading }, h('h2', {}, heading), h('dl.facts', {}, rows));
}
