// The steps that a durable function has recorded, and how far it says that it has come.

import { taskLink } from './address.js';
import { get } from './api.js';
import { h } from './dom.js';
import { counted, moment } from './format.js';
import { headwayBar, mark, sentence } from './marks.js';

/** @import { RecordedStep, Task } from './shapes.js' */

const MAX_STEPS_SHOWN = 100;
const MAX_RESULT_LETTERS = 300;

/**
 * Reads the latest ones.
 * @param {Task} task
 * @param {AbortSignal} signal
 * @returns {Promise<RecordedStep[]>}
 */
export async function readRecorded({ id, steps }, signal) {
  if (!steps) return [];
  const query = { from: Math.max(steps - MAX_STEPS_SHOWN, 0), limit: MAX_STEPS_SHOWN };
  /** @type {{ items: RecordedStep[] }} */
  const { items } = await get(`tasks/${id}/steps`, query, signal);
  return items;
}

/**
 * @param {Task} task
 * @param {RecordedStep[]} steps
 */
export function recordedSteps({ id, handler, progress }, steps) {
  if (handler === null) return undefined;
  const earlier = steps[0]?.number ?? 0;
  const left = `${counted(earlier, 'earlier step')} left out; \`dogwatch show ${id} --json\` has all.`;
  return h(
    'section.panel',
    { 'aria-label': 'Recorded steps' },
    h('header', {}, h('h2', {}, 'Steps of ', h('code', {}, handler)), progress && headwayBar(progress)),
    earlier > 0 && h('p.note', {}, sentence(left)),
    steps.length ? h('ol.recorded', { tabindex: 0 }, steps.map(row)) : h('p.note', {}, 'It has recorded none.'),
  );
}

/** @param {RecordedStep} step */
function row({ number, kind, name, count, result, failure, task, at }) {
  const given = kind === 'sleep' && typeof result === 'number' ? `until ${moment(result)}` : JSON.stringify(result);
  const shown = given.length > MAX_RESULT_LETTERS ? `${given.slice(0, MAX_RESULT_LETTERS)}…` : given;
  return h(
    'li',
    { key: number },
    mark(failure ? 'blocked' : 'done', failure ? 'Failed' : 'Recorded'),
    h(
      'span',
      {},
      kind !== 'step' && h('span.faint', {}, `${kind} `),
      name,
      count > 0 && h('span.faint', {}, ` ${count + 1}`),
    ),
    failure
      ? h('span.problem', {}, sentence(failure.message))
      : task
        ? h('a', { href: taskLink(task) }, `#${task}`)
        : h('code.faint', {}, result !== null && shown),
    h('time.faint', { datetime: at }, moment(at)),
  );
}
