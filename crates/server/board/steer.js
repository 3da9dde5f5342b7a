// Retrying, editing, cancelling, and speaking to a task. Whatever ends work, or repeats a run that was
// lost, first names its tasks and asks.

import { get, Refusal } from './api.js';
import { atOnce, confirm, subject, taskList } from './as-shown.js';
import { textField } from './dialog.js';
import { h } from './dom.js';
import { commandLine, counted } from './format.js';

/** @import { Send } from './as-shown.js' */
/** @import { Card, Task } from './shapes.js' */

/** @param {Card[]} cards */
export async function retry(cards) {
  const act = steer('retry', cards);
  const mayRepeat = cards.some(({ task }) => task.status === 'in_progress' || task.reason?.kind === 'lost');
  const note = mayRepeat && h('p', {}, 'A lost attempt may have had effects, which another would repeat.');
  const question = { title: `Run ${named(cards)} again?`, confirm: 'Retry', destructive: mayRepeat, act };
  const isDone = await (mayRepeat || cards.length > 1
    ? confirm(cards, { ...question, body: [await subjects(cards), note] })
    : atOnce(cards, act));
  return isDone && `${named(cards)} retried.`;
}

/** @param {Card[]} cards */
export async function cancel(cards) {
  const note =
    cards.some((card) => card.progress) &&
    h('p', {}, 'All that is open below is cancelled too. A workflow first runs its tear-down steps.');
  const isDone = await confirm(cards, {
    title: `Cancel ${named(cards)}?`,
    body: [await subjects(cards), note],
    confirm: cards.length > 1 ? 'Cancel tasks' : 'Cancel task',
    destructive: true,
    act: steer('cancel', cards),
  });
  return isDone && `${named(cards)} cancelled.`;
}

/** @param {Card} card */
export async function edit(card) {
  const { id, status } = card.task;
  /** @type {Task} */
  const task = await get(`tasks/${id}`);
  const retry = status !== 'todo';
  const before = { command: task.command && commandLine(task), prompt: task.prompt, check: task.check };
  /** @type {(send: Send, fields: FormData) => Promise<unknown>} */
  const act = (send, fields) => {
    // A field gives its text back with plain newlines, and that alone is no edit.
    const edited = (/** @type {keyof typeof before} */ name) =>
      fields.get(name) === (before[name]?.replace(/\r\n?/g, '\n') ?? null) ? undefined : `${fields.get(name)}`;
    const [shell, prompt, check] = [edited('command'), edited('prompt'), edited('check')];
    const note = `${fields.get('note')}`.trim() || undefined;
    if (retry && [shell, prompt, check].every((it) => it === undefined)) return steer('retry', [card], { note })(send);
    const checking = check === '' ? { unset: ['check'] } : { check };
    return send(`tasks/${id}`, { work: shell && { shell }, prompt, ...checking, note, retry }, 'PATCH');
  };
  const isDone = await confirm([card], {
    title: `Edit task ${id}`,
    body: [
      await subject(card),
      before.command !== null &&
        textField('Command', 'command', { value: before.command, required: true, isCode: true }),
      before.prompt !== null && textField('Prompt', 'prompt', { value: before.prompt, required: true }),
      before.check !== null && textField('Check', 'check', { value: before.check, isCode: true }),
      textField('Note for its next run', 'note', { autofocus: true, isShort: true }),
    ],
    confirm: retry ? 'Retry' : 'Save',
    isFinal: true,
    act,
  });
  return isDone && `Task ${id} ${retry ? 'retried' : 'edited'}.`;
}

/** @param {Card} card */
export async function skip(card) {
  const isDone = await confirm([card], {
    title: `Skip task ${card.task.id}?`,
    body: [await subject(card), h('p', {}, 'What waits for it goes on without it.')],
    confirm: 'Skip',
    destructive: true,
    act: steer('skip', [card]),
  });
  return isDone && `Task ${card.task.id} skipped.`;
}

/** @param {Card} card */
export async function tell(card) {
  const { id } = card.task;
  const isDone = await confirm([card], {
    title: `Message the agent of task ${id}`,
    body: [
      await subject(card),
      textField('Message', 'text', { required: true, autofocus: true, isShort: true }),
      h('p.faint', {}, 'The agent gets it in mid-turn if it can, and otherwise before the task may end.'),
    ],
    confirm: 'Send',
    act: (send, fields) => send(`tasks/${id}/tell`, { text: fields.get('text') }),
  });
  return isDone && `Message left for task ${id}.`;
}

/**
 * No choice is made beforehand, so that Enter alone never grants a permission.
 * @param {Card} card
 */
export async function answer(card) {
  const [{ id }, choices] = [card.task, card.choices ?? []];
  const options = choices.map((choice, index) =>
    h('label.check', {}, h('input', { type: 'radio', name: 'choice', value: index, required: true }), choice),
  );
  const isDone = await confirm([card], {
    title: `Answer task ${id}`,
    body: [
      await subject(card),
      options.length
        ? h('div.choices', { role: 'radiogroup', 'aria-label': 'Answer' }, options)
        : textField('Answer', 'text', { required: true, autofocus: true, isShort: true }),
    ],
    confirm: 'Answer',
    isFinal: true,
    act: (send, fields) => {
      const text = options.length ? choices[Number(fields.get('choice'))] : fields.get('text');
      return send(`tasks/${id}/answer`, { text });
    },
  });
  return isDone && `Task ${id} answered.`;
}

/**
 * These routes take many tasks, so a refusal comes inside a success.
 * @param {'retry' | 'cancel' | 'skip'} route
 * @param {Card[]} cards
 * @param {object} [terms]
 */
function steer(route, cards, terms) {
  return async (/** @type {Send} */ send) => {
    /** @type {{ ids: number[], refused: { error: { code: string, message: string } }[] }} */
    const answer = await send(route, { ids: cards.map(({ task }) => task.id), ...terms });
    // All were as they were shown. So one with the wrong status has just been moved along with a relative.
    const { ids } = answer;
    const refused = answer.refused.filter(({ error }) => !ids.length || error.code !== 'wrong_status');
    if (!refused.length) return;
    const done = ids.length ? `done for ${counted(ids.length, 'task')}, but ` : '';
    const refusal = new Refusal(409, done + refused.map(({ error }) => error.message).join('; '));
    throw Object.assign(refusal, { isPartial: ids.length > 0 });
  };
}

/** @param {Card[]} cards */
function named(cards) {
  return cards.length === 1 ? `task ${cards[0]?.task.id}` : counted(cards.length, 'task');
}

/** @param {Card[]} cards */
function subjects(cards) {
  if (cards.length === 1 && cards[0]) return subject(cards[0]);
  return taskList(cards.map(({ task }) => task));
}
