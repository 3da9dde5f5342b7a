import assert from 'node:assert/strict';

import {
  assertAllIsText,
  boardTest,
  button,
  confirm,
  focusedTask,
  holds,
  MARKUP,
  more,
  open,
  region,
  SHOWN,
  shows,
  TEXT,
} from '../support/board.js';
import { eventually, untilExists } from '../support/daemon.js';

/** Its tasks are 1, and then 2, 3 and 4 in turn. The last fails until it is mended. */
const RELEASE = `
name: Release
steps:
  - { id: build, run: 'echo compiling; ${untilExists('go')}; echo linking; ${untilExists('built')}' }
  - { id: sign-off, gate: Ship it? }
  - { id: deploy, run: 'test -e mended || { echo no route to host; exit 7; }' }
`;

boardTest('by mouse: follow a live workflow, approve its gate, and retry its failed step', async (scene) => {
  const { daemon, page } = scene;
  await open(scene);
  daemon.write('release.yaml', RELEASE);
  await daemon.run('add', '--workflow', 'release.yaml');
  await holds(page, 'In progress', [1, 2]);

  await page.getByRole('link', { name: 'Release', exact: true }).click();
  await shows(page.getByRole('log'), 'compiling');
  assert.equal(await region(page, 'Steps').getByRole('img', { name: 'Not started' }).count(), 2);
  daemon.write('go');
  await shows(page.getByRole('log'), 'compiling\nlinking');
  daemon.write('built');

  await button(page, 'Approve task 3').click();
  await shows(page.getByRole('dialog'), 'Ship it?');
  assert.equal((await daemon.task(3)).status, 'review');
  await button(page.getByRole('dialog'), 'Approve').click();
  await shows(region(page, 'Status'), 'Blocked', 'deploy', 'status 7');
  await shows(page.getByRole('log'), 'no route to host');

  await page.getByRole('navigation', { name: 'Pages' }).getByRole('link', { name: 'Board' }).click();
  await holds(page, 'Needs you', [4]);
  await eventually(async () => assert.match(await page.title(), /^\(1\) /));
  daemon.write('mended');
  await button(page, 'Retry task 4').click();
  await holds(page, 'Finished', [4, 3, 2, 1]);
  assert.equal((await daemon.task(1)).status, 'done');
});

boardTest('by keyboard: the same, and the focus stays with its task', async (scene) => {
  const { daemon, page } = scene;
  const press = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  daemon.write('release.yaml', RELEASE);
  await daemon.run('add', '--workflow', 'release.yaml');
  await open(scene);
  await holds(page, 'In progress', [1, 2]);
  await press('j', 'ArrowDown', 'Enter');
  await shows(page.getByRole('log'), 'compiling');
  await press('b');
  await eventually(async () => assert.equal(await focusedTask(page), 2));

  daemon.shell('touch go built');
  await holds(page, 'Needs you', [3]);
  await holds(page, 'Finished', [2]);
  assert.equal(await focusedTask(page), 2);
  await press('h', 'h', 'a');
  await shows(page.getByRole('dialog'), 'Approve task 3?');
  await press('Enter');
  await holds(page, 'Needs you', [4]);
  await holds(page, 'Finished', [3, 2]);
  await eventually(async () => assert.equal(await focusedTask(page), 3));

  daemon.write('mended');
  await press('h', 'r');
  await holds(page, 'Finished', [4, 3, 2, 1]);
  assert.deepEqual(
    (await daemon.task(4)).runs.map((run) => run.status),
    ['failed', 'succeeded'],
  );

  await press('?');
  await shows(page.getByRole('dialog'), 'Approve and merge', 'Search');
  await page.getByLabel('Use single-letter keys').uncheck();
  await press('Escape', 't');
  assert.equal(await page.getByLabel('Top level only').isChecked(), false);
});

boardTest('a rejection needs a reason, and one that is refused keeps what was typed', async (scene) => {
  const { daemon, page } = scene;
  for (const title of ['one', 'two']) await daemon.run('add', '--review', '--title', title, '--', 'true');
  await open(scene);
  const [dialog, reason] = [page.getByRole('dialog'), page.getByRole('textbox', { name: 'Reason' })];

  await more(page, 'Reject', 1);
  await reason.fill(' \n ');
  await button(dialog, 'Reject').click();
  await shows(dialog.getByRole('alert'), 'The reason is blank');
  await reason.clear();
  // Each of these letters is also a key of the board.
  await reason.pressSequentially('accept a patch');
  await page.keyboard.press('Control+Enter');
  await shows(region(page, 'Needs you'), 'rejected: accept a patch');

  await more(page, 'Reject', 2);
  await reason.fill('too late');
  await daemon.run('approve', '2');
  await button(dialog, 'Reject').click();
  await shows(dialog.getByRole('alert'), 'done');
  assert.equal(await reason.inputValue(), 'too late');
});

boardTest('a cancellation asks first, and Enter alone does not confirm it', async (scene) => {
  const { daemon, page } = scene;
  await daemon.run('add', '--shell', untilExists('never'));
  await open(scene, 'tasks/1');
  await shows(region(page, 'Status'), 'In progress');
  await page.keyboard.press('c');
  await page.getByRole('dialog').waitFor();
  await page.keyboard.press('Enter');
  await page.locator('dialog').waitFor({ state: 'detached' });
  assert.equal((await daemon.task(1)).status, 'in_progress');

  await button(page, 'Cancel task 1').click();
  await button(page.getByRole('dialog'), 'Cancel task').click();
  await shows(region(page, 'Status'), 'Cancelled');
});

boardTest('dispatch and a group can be paused and resumed, and a card says which holds it', async (scene) => {
  const { daemon, page } = scene;
  await open(scene);
  await button(page, 'Pause all').click();
  await shows(region(page, 'Pauses'), 'Dispatch is paused');
  await daemon.run('add', '--group', 'nightly', '--', 'true');
  await shows(region(page, 'Queued'), 'Dispatch is paused');

  await page.getByLabel('Group').fill('nightly');
  await button(page, 'Pause group').click();
  await shows(region(page, 'Pauses'), 'Group nightly is paused');
  await button(page, 'Resume all').click();
  await holds(page, 'Finished', [1]);

  await button(page, 'Pause group').click();
  await daemon.run('add', '--group', 'nightly', '--', 'true');
  await shows(region(page, 'Queued'), 'Group nightly is paused');
  await button(page, 'Resume Group nightly').click();
  await holds(page, 'Finished', [2, 1]);
});

boardTest('a double click on Retry retries one task, though the next card moves under the pointer', async (scene) => {
  const { daemon, page } = scene;
  for (const title of ['one', 'two']) await daemon.settle('--title', title, '--', 'false');
  await daemon.run('pause');
  await open(scene);
  await button(page, 'Retry task 1').hover();
  for (const clickCount of [1, 2]) {
    await page.mouse.down({ clickCount });
    await page.mouse.up({ clickCount });
    await holds(page, 'Needs you', [2]);
  }
  await daemon.run('add', '--external', 'later');
  await holds(page, 'Queued', [1, 3]);
  assert.equal((await daemon.task(2)).status, 'blocked');
});

boardTest('many cards are retried or cancelled at once, and none if one has changed', async (scene) => {
  const { daemon, page } = scene;
  for (const title of ['one', 'two', TEXT]) await daemon.settle('--title', title, '--', 'false');
  await daemon.run('pause');
  await open(scene);
  await holds(page, 'Needs you', [1, 2, 3]);
  for (const key of ['j', 'v', 'j', 'j', 'v', 'R']) await page.keyboard.press(key);
  await shows(page.getByRole('dialog'), 'Run 2 tasks again?', 'one', SHOWN);
  await assertAllIsText(page);
  await confirm(page, 'Retry');
  await holds(page, 'Queued', [1, 3]);

  await button(page, 'Select').click();
  await button(page, 'Select all shown in Queued').click();
  await page.getByLabel('Select task 2').check();
  await button(page, 'Cancel 3').click();
  await daemon.run('retry', '2');
  await confirm(page, 'Cancel tasks');
  await shows(page.getByRole('dialog').getByRole('alert'), 'Task 2 has changed', 'Retried');
  assert.equal((await daemon.task(1)).status, 'todo');
  await confirm(page, 'Cancel tasks');
  await holds(page, 'Finished', [3, 2, 1]);
});

boardTest('a failed command is edited, and retried with a note', async (scene) => {
  const { daemon, page } = scene;
  await daemon.settle('--shell', 'exit 3');
  await open(scene);
  await more(page, 'Edit and retry', 1);
  assert.equal(await page.getByRole('textbox', { name: 'Command' }).inputValue(), 'exit 3');
  await page.getByRole('textbox', { name: 'Command' }).fill('printf %s "$DOGWATCH_NOTE" > note');
  await page.getByRole('textbox', { name: 'Note' }).fill(MARKUP);
  await confirm(page, 'Retry');
  await holds(page, 'Finished', [1]);
  assert.ok(daemon.read('note').includes(MARKUP));
  await page.goto(`${daemon.origin}/#/tasks/1`);
  await shows(region(page, 'Timeline'), MARKUP);
  await assertAllIsText(page);
});

boardTest('a command that was changed behind its editor is not run', async (scene) => {
  const { daemon, page } = scene;
  await daemon.settle('--', 'sh', '-c', 'exit 3');
  await open(scene);
  await more(page, 'Edit and retry', 1);
  assert.equal(await page.getByRole('textbox', { name: 'Command' }).inputValue(), "sh -c 'exit 3'");
  await daemon.run('set', '1', '--shell', 'true');
  await confirm(page, 'Retry');
  await shows(page.getByRole('dialog').getByRole('alert'), 'has changed');
  assert.deepEqual(await page.getByRole('dialog').getByRole('button').allTextContents(), ['Close']);
});

boardTest('a workflow and its failed steps are retried together', async (scene) => {
  const { daemon, page } = scene;
  const run = 'test -e mended';
  daemon.write('flow.yaml', JSON.stringify({ steps: [{ run }, { run, needs: [] }] }));
  await daemon.settle('--workflow', 'flow.yaml');
  daemon.write('mended');
  await open(scene, '?status=blocked');
  await holds(page, 'Blocked', [1, 2, 3]);
  for (const name of ['Select', 'Select all shown in Blocked', 'Retry 3']) await button(page, name).click();
  await confirm(page, 'Retry');
  await page.getByText('3 tasks retried').waitFor();
  await daemon.run('wait', '1');
});
