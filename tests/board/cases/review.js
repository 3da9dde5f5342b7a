import assert from 'node:assert/strict';

import {
  assertAllIsText,
  boardTest,
  button,
  confirm,
  holds,
  MARKUP,
  more,
  open,
  region,
  shows,
} from '../support/board.js';

const leadOf = (page, id) => page.locator(`[data-task="${id}"] .buttons > *`).first();

boardTest('an attempt that nobody saw is not merged, and the dialog says what has changed', async (scene) => {
  const { daemon, page } = scene;
  daemon.commitAll();
  await daemon.review('echo "attempt $DOGWATCH_ATTEMPT" > file');
  await open(scene, 'tasks/1');
  await shows(region(page, 'Diff'), '+attempt 1');
  await button(page, 'Approve and merge task 1').click();
  await daemon.run('reject', '1', '--reason', MARKUP, '--retry');
  await daemon.rest(1);
  await shows(region(page, 'Diff'), '+attempt 2');
  await confirm(page, 'Approve and merge');
  const dialog = page.getByRole('dialog');
  await shows(dialog.getByRole('alert'), 'Task 1 has changed since it was shown', MARKUP);
  await assertAllIsText(page);
  assert.deepEqual(await dialog.getByRole('button').allTextContents(), ['Close']);
  assert.equal((await daemon.task(1)).status, 'review');

  await confirm(page, 'Close');
  await page.keyboard.press('m');
  await confirm(page, 'Approve and merge');
  await shows(region(page, 'Status'), 'Done', 'merged');
  assert.equal(daemon.read('file'), 'attempt 2\n');
});

boardTest('files that were changed behind an open dialog are not merged either', async (scene) => {
  const { daemon, page } = scene;
  daemon.commitAll();
  await daemon.review('echo seen > file');
  await open(scene, 'tasks/1');
  await shows(region(page, 'Diff'), '+seen');
  await button(page, 'Approve and merge task 1').click();
  daemon.write('../home/worktrees/1/file', 'unseen\n');
  await confirm(page, 'Approve and merge');
  await shows(page.getByRole('dialog').getByRole('alert'), 'Its files have changed');
  assert.equal((await daemon.task(1)).status, 'review');
});

boardTest(
  'the leading button merges, or retries a conflict, and a card says whether its work landed',
  async (scene) => {
    const { daemon, page } = scene;
    daemon.commitAll();
    for (const line of ['echo one > file', 'echo two > file', 'echo three > other', 'true', 'echo five > mine'])
      await daemon.review(line);
    await open(scene);
    await shows(page.locator('[data-task="4"]'), 'hanged nothing');
    await shows(leadOf(page, 4), 'Approve');
    daemon.write('mine', 'in the way');
    for (const id of [1, 2, 5]) {
      await shows(leadOf(page, id), 'Merge');
      await leadOf(page, id).click();
      await confirm(page, 'Approve and merge');
      await page.getByText(`Task ${id} approved`).waitFor();
      await daemon.rest(id);
    }
    await holds(page, 'Needs you', [3, 4, 2, 5]);
    await shows(leadOf(page, 2), 'Retry');
    await shows(leadOf(page, 5), 'Merge');

    await more(page, 'Approve', 3);
    await confirm(page, 'Approve');
    await shows(region(page, 'Finished').locator('[data-task="3"]'), 'not merged');
    await shows(region(page, 'Finished').locator('[data-task="1"]'), 'merged into');
  },
);

boardTest('work is squashed, pushed or discarded', async (scene) => {
  const { daemon, page } = scene;
  daemon.commitAll();
  daemon.shell('git init -q --bare ../remote; git remote add origin "$PWD/../remote"; git push -qu origin main');
  const twice = 'for n in a b; do touch $n$DOGWATCH_TASK; git add .; git commit -qm $n; done';
  for (let count = 0; count < 3; count++) await daemon.review(twice);
  await open(scene);
  await button(page, 'Approve and merge task 1').click();
  await page.getByLabel('Squash it into one commit').check();
  await page.getByLabel('Commit message').fill(MARKUP);
  await confirm(page, 'Approve and merge');
  await shows(region(page, 'Finished'), 'merged into');
  assert.equal(daemon.shell('git log --format=%s'), `${MARKUP}\nstart\n`);

  await more(page, 'Approve and push', 2);
  await confirm(page, 'Approve and push');
  await shows(region(page, 'Finished'), 'pushed');
  const { branch } = (await daemon.task(2)).worktree;
  assert.equal(daemon.shell(`git -C ../remote ls-tree --name-only ${branch}`), 'a2\nb2\n');

  await more(page, 'Discard', 3);
  await confirm(page, 'Discard');
  await page.getByText('Task 3 discarded').waitFor();
  assert.equal(daemon.shell(`git branch --list ${(await daemon.task(3)).worktree.branch}`), '');
  await assertAllIsText(page);
});

boardTest('a stack is shown in its order, and its lowest work is reviewed first', async (scene) => {
  const { daemon, page } = scene;
  daemon.commitAll();
  await daemon.review('touch a', '--title', 'Lowest');
  await daemon.review('touch b', '--title', 'Middle', '--on', '1');
  await daemon.review('touch c', '--title', MARKUP, '--on', '2');
  await open(scene);
  await shows(leadOf(page, 2), 'Decide #1 first');
  await page.goto(`${daemon.origin}/#/tasks/2`);
  await shows(region(page, 'Stack'), MARKUP);
  assert.deepEqual(await region(page, 'Stack').locator('.id').allTextContents(), ['#1', '#2', '#3']);
  await assertAllIsText(page);
  await page.getByRole('link', { name: 'Decide #1 first' }).click();
  await more(page, 'Approve', 1);
  await confirm(page, 'Approve');
  await shows(region(page, 'Status'), 'not merged');

  await page.goto(`${daemon.origin}/#/tasks/2`);
  await button(page, 'Approve and merge task 2').click();
  await shows(page.getByRole('dialog'), 'lands first:#1 Lowest');
  await confirm(page, 'Go back');
  await more(page, 'Discard', 2);
  await shows(page.getByRole('dialog'), 'builds on it', `#3 ${MARKUP}`);
  await confirm(page, 'Discard');
  await shows(region(page, 'Status'), 'Cancelled');
  await more(page, 'Skip', 2);
  await confirm(page, 'Skip');
  await shows(region(page, 'Status'), 'Skipped');
});
