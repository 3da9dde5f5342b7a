import assert from 'node:assert/strict';
import { join } from 'node:path';

import {
  assertAllIsText,
  boardTest,
  button,
  confirm,
  holds,
  MARKUP,
  open,
  region,
  SHOWN,
  shows,
  TEXT,
} from '../support/board.js';
import { PROGRAM } from '../support/daemon.js';

/** Each of its turns is the file `turn`, and all that it is sent is added to `heard`. */
const AGENT = `[agents.a]\nkind = "acp"\ncommand = ["sh", "${join(import.meta.dirname, '../../agents/acp_agent.sh')}"]`;

boardTest('a question is answered in words, or by one of its choices', async (scene) => {
  const { daemon, page } = scene;
  daemon.write('question', TEXT);
  daemon.write('choice', MARKUP);
  const ask = `${PROGRAM} ask "$(cat question)"`;
  await daemon.run(
    'add',
    '--title',
    'Asker',
    '--shell',
    `${ask} > one; ${ask} --choice no --choice "$(cat choice)" > two`,
  );
  await open(scene);
  await holds(page, 'Needs you', [2]);
  await button(page, 'Answer task 2').click();
  await shows(page.getByRole('dialog').locator('blockquote'), SHOWN);
  await page.getByRole('textbox', { name: 'Answer' }).fill(TEXT);
  await confirm(page, 'Answer');

  await page.goto(`${daemon.origin}/#/tasks/1`);
  await button(page, 'Answer task 3').waitFor();
  await page.keyboard.press('a');
  await page.getByRole('radio', { name: MARKUP }).check();
  await assertAllIsText(page);
  await confirm(page, 'Answer');
  await shows(region(page, 'Status'), 'Done');
  assert.deepEqual([daemon.read('one'), daemon.read('two')], [`${TEXT}\n`, `${MARKUP}\n`]);
});

boardTest(
  'an agent is granted a permission, which Enter alone does not do, and is sent a message',
  async (scene) => {
    const { daemon, page } = scene;
    daemon.write('turn', `if mkdir first; then may '"title":"rm -r build"' && touch granted; await go; fi; say Done`);
    await daemon.run('add', '--prompt', 'Tidy up', '--agent', 'a');
    await open(scene);
    await shows(region(page, 'Needs you'), 'rm -r build');
    await button(page, 'Answer task 2').click();
    await page.keyboard.press('Enter');
    assert.equal((await daemon.task(2)).status, 'review');
    await page.getByRole('radio', { name: /allow|yes/i }).check();
    await confirm(page, 'Answer');

    await page.goto(`${daemon.origin}/#/tasks/1`);
    await shows(region(page, 'Status'), 'unning');
    await button(page, 'Message task 1').click();
    await page.getByRole('textbox', { name: 'Message' }).fill(MARKUP);
    await confirm(page, 'Send');
    await shows(region(page, 'Timeline'), MARKUP);
    daemon.write('go');
    await shows(region(page, 'Status'), 'Done');
    assert.equal(daemon.read('granted'), '');
    assert.ok(daemon.read('heard').includes(MARKUP));
    await assertAllIsText(page);
  },
  { config: AGENT },
);

boardTest(
  'an agent in a loop has an alert with its evidence',
  async (scene) => {
    const { daemon, page } = scene;
    daemon.write('turn', `for n in $(seq 600); do use '<u>cat notes'; sleep 0.1; done`);
    await daemon.run('add', '--prompt', 'Go round', '--agent', 'a', '--stuck-after', '2s');
    await open(scene);
    await holds(page, 'Needs you', [1]);
    await page.goto(`${daemon.origin}/#/tasks/1`);
    await shows(region(page, 'Status'), 'kept making the same call', 'Findinglooping');
    await shows(page.getByRole('log'), '<u>cat notes');
    await assertAllIsText(page);
  },
  { config: `[watchdog]\ninterval = "100ms"\nstop_loops = false\n${AGENT}` },
);

boardTest('a durable function shows its steps and progress, and its question is answered', async (scene) => {
  const { daemon, page } = scene;
  await daemon.kill();
  const model = await daemon.startExample();
  model.write(`${MARKUP}\n`.repeat(3));
  await open(scene);
  await shows(region(page, 'In progress'), '3/20');
  await page.goto(`${daemon.origin}/#/tasks/1`);
  await shows(region(page, 'Recorded steps'), '3/20', 'turn 3', MARKUP);
  await assertAllIsText(page);
  model.write('fine\n'.repeat(21));
  await page.getByRole('button', { name: /^Answer task/ }).click();
  await page.getByRole('radio', { name: 'yes' }).check();
  await confirm(page, 'Answer');
  await shows(region(page, 'Recorded steps'), 'spawn build', 'sleep soak');
  await daemon.kill();
});
