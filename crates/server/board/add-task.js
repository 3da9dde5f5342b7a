// Adds a command or a prompt, in a folder that is already in use.

import { get, post, Refusal } from './api.js';
import { ask, textField } from './dialog.js';
import { h } from './dom.js';
import { osText } from './format.js';

/** @import { Agent, Folder } from './shapes.js' */

/**
 * @param {Agent[]} agents
 * @returns {Promise<string | false>}
 */
export async function addTask(agents) {
  /** @type {{ items: Folder[] }} */
  const { items: folders } = await get('folders');
  if (!folders.length) throw new Refusal(409, 'no folder is in use yet: add the first task from a terminal');
  const teams = new Set(agents.flatMap((agent) => agent.teams.map((team) => `team:${team}`)));
  const addresses = [...agents.map(({ name }) => name), ...teams];
  // The same for each try, so that one whose answer was lost adds no second task.
  const request_id = crypto.getRandomValues(new Uint32Array(4)).join('-');
  let added = 0;

  /** @param {FormData} fields */
  const act = async (fields) => {
    const [folder, agent] = [folders[Number(fields.get('folder'))], addresses[Number(fields.get('agent'))]];
    const [text, worktree] = [`${fields.get('text')}`, fields.has('worktree')];
    const work = agent ? { prompt: { text, agent } } : { shell: text };
    const task = { work, cwd: folder?.path, sandbox: folder?.sandbox, worktree, review: worktree, request_id };
    /** @type {{ id: number }} */
    const { id } = await post('tasks', task, { query: { env_of: folder?.task } });
    added = id;
  };
  const runners = [
    h('option', { value: -1 }, 'The shell'),
    addresses.map((address, value) => h('option', { value }, address)),
  ];
  const inWorktree = h('input', { type: 'checkbox', name: 'worktree', checked: folders[0]?.worktree });
  /** @param {{ target: HTMLSelectElement }} event */
  const onchange = ({ target }) => {
    const box = target.form?.elements.namedItem('worktree');
    if (box instanceof HTMLInputElement) box.checked = Boolean(folders[target.selectedIndex]?.worktree);
  };
  const body = [
    textField('Command or prompt', 'text', { required: true, autofocus: true, isCode: true }),
    h('label.field', {}, 'Run by', h('select', { name: 'agent' }, runners)),
    h('label.field', {}, 'Folder', h('select', { name: 'folder', onchange }, folders.map(option))),
    h('label.check', {}, inWorktree, 'Work in a worktree, and wait for my review'),
    h('p.faint', {}, 'It gets the sandbox of the task named there, and the variables of the shell that added it.'),
  ];
  return (await ask({ title: 'Add a task', body, confirm: 'Add', act })) && `Task ${added} added.`;
}

/**
 * @param {Folder} folder
 * @param {number} value
 */
function option({ path, task, sandbox, has_environment }, value) {
  const notes = [`as task ${task}`, sandbox && 'in a sandbox', !has_environment && 'basic variables only'].filter(
    Boolean,
  );
  return h('option', { value }, `${osText(path)} (${notes.join(', ')})`);
}
