import assert from 'node:assert/strict';

import { assertAllIsText, boardTest, button, confirm, holds, MARKUP, open, region, shows } from '../support/board.js';
import { PROGRAM } from '../support/daemon.js';

const AGENT = '[agents.a]\nkind = "command"\ncommand = ["sh", "-c", "cat > prompt"]';

boardTest(
  'a command and a prompt are added in a folder that is in use, with the variables of its shell',
  async (scene) => {
    const { daemon, page } = scene;
    daemon.commitAll();
    await daemon.run('add', '--external', 'in no folder');
    await open(scene);
    await button(page, 'Add a task').click();
    await page.getByText('No folder is in use yet').waitFor();

    daemon.shell(`COLOUR=teal ${PROGRAM} add --env TARGET=prod -- sleep 600`);
    await page.keyboard.press('n');
    const text = page.getByRole('textbox', { name: 'Command or prompt' });
    await text.fill(`echo "$COLOUR$TARGET" > seen # ${MARKUP}`);
    await page.keyboard.press('Control+Enter');
    await holds(page, 'Finished', [3]);
    assert.equal(daemon.read('seen'), 'teal\n');

    await button(page, 'Add a task').click();
    await text.fill(MARKUP);
    await page.getByLabel('Run by').selectOption('a');
    await page.getByLabel('Work in a worktree').check();
    await confirm(page, 'Add');
    await holds(page, 'Needs you', [4]);
    await page.goto(`${daemon.origin}/#/tasks/4`);
    await shows(region(page, 'Diff'), 'prompt', MARKUP);
    await assertAllIsText(page);
  },
  { config: AGENT },
);

boardTest('a task that is added beside a confined one is confined too', async (scene) => {
  const { daemon, page } = scene;
  await daemon.settle('--sandbox', '--', 'true');
  await open(scene);
  await button(page, 'Add a task').click();
  await page.getByRole('textbox', { name: 'Command or prompt' }).fill('true');
  await confirm(page, 'Add');
  await page.getByText('Task 2 added').waitFor();
  assert.notEqual((await daemon.task(2)).sandbox, null);
});
