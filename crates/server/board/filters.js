// The row of filters above the board.

import { addTask } from './add-task.js';
import { link, taskLink } from './address.js';
import { COLUMNS, PARTS } from './columns.js';
import { h } from './dom.js';
import { isPaused, setPaused } from './pauses.js';
import { report } from './report.js';

/** @import { Settings } from './address.js' */
/** @import { Column } from './columns.js' */
/** @import { Filter } from './lane.js' */
/** @import { Selection } from './selection.js' */
/** @import { Agent, Pause } from './shapes.js' */

/** @typedef {Filter & { status: string }} Filters */

/** No title or group is longer. */
const MAX_LETTERS = 512;

/**
 * @param {Settings} settings
 * @returns {Filters}
 */
export function filtersIn({ search = '', group = '', status = '', parent = '', top = '' }) {
  const isKnown = COLUMNS.has(status) || PARTS.has(status);
  return { search, group, status: isKnown ? status : '', parent: /^\d{1,15}$/.test(parent) ? parent : '', top };
}

/**
 * @param {Filters} filters
 * @param {{ groups: Set<string>, pauses: Pause[], agents: Agent[], selection: Selection }} known
 * @param {(change: Settings) => void} change
 */
export function filterBar(filters, { groups, pauses, agents, selection }, change) {
  const { search, group, status, parent, top } = filters;
  /** @param {string} name */
  const bound =
    (name) =>
    (/** @type {{ target: HTMLInputElement }} */ { target }) =>
      change({ [name]: target.type === 'checkbox' && !target.checked ? '' : target.value });
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const id = /^#(\d{1,15})$/.exec(search.trim())?.[1];
    if (id) location.hash = taskLink(Number(id));
  };
  /** @param {Map<string, Column>} columns */
  const options = (columns) => [...columns].map(([value, { name }]) => h('option', { value }, name));
  const paused = isPaused(pauses, { group });
  const pause = { type: 'button', onclick: () => setPaused({ group }, !paused) };

  return h(
    'div.filters',
    { role: 'search', 'aria-label': 'Filters' },
    h(
      'form.search',
      { onsubmit },
      h('input', {
        type: 'search',
        maxlength: MAX_LETTERS,
        placeholder: 'Search, or #id',
        'aria-label': 'Search, or #id',
        'aria-keyshortcuts': '/',
        value: search,
        oninput: bound('search'),
      }),
    ),
    h('input', {
      list: 'groups',
      maxlength: MAX_LETTERS,
      placeholder: 'Any group',
      'aria-label': 'Group',
      value: group,
      oninput: bound('group'),
    }),
    h(
      'datalist',
      { id: 'groups' },
      [...groups].sort().map((name) => h('option', { key: name, value: name })),
    ),
    h(
      'select',
      { 'aria-label': 'Status', value: status, onchange: bound('status') },
      h('option', { value: '' }, 'Any status'),
      options(COLUMNS),
      h('hr'),
      options(PARTS),
    ),
    h(
      'label.check',
      { title: 'Steps that need you are still shown' },
      h('input', { type: 'checkbox', 'aria-keyshortcuts': 't', checked: Boolean(top), onchange: bound('top') }),
      'Top level only',
    ),
    parent && h('span', {}, 'Children of ', h('a', { href: taskLink(Number(parent)) }, `task ${parent}`)),
    groups.has(group) && h('button', pause, paused ? 'Resume group' : 'Pause group'),
    Object.values(filters).some(Boolean) && h('a', { href: link('') }, 'Clear filters'),
    h(
      'button.plain.select',
      { 'aria-pressed': selection.isOn, onclick: () => selection.turn(!selection.isOn) },
      'Select',
    ),
    h('button', { 'aria-keyshortcuts': 'n', onclick: () => report(() => addTask(agents)) }, 'Add a task'),
  );
}
