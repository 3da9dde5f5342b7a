import assert from 'node:assert/strict';

import { boardTest, button, open, region, shows } from '../support/board.js';

const CONFIG = `
[agents.fixer]
kind = "claude"
command = ["sh", "-c", "cat >/dev/null; cat events.jsonl"]
daily_cost = 5
`;

/** @param {object[]} events */
const stream = (...events) =>
  [{ type: 'system', subtype: 'init', session_id: 's1' }, ...events]
    .map((event) => `${JSON.stringify(event)}\n`)
    .join('');

boardTest(
  'an agent’s log is a transcript with the raw stream a click away, and its usage counts against its budget',
  async (scene) => {
    const { daemon, page } = scene;
    const usage = { input_tokens: 1200, output_tokens: 34 };
    daemon.write(
      'events.jsonl',
      stream({
        type: 'result',
        subtype: 'success',
        is_error: false,
        result: 'All <b>fixed</b>.',
        total_cost_usd: 0.25,
        usage,
      }),
    );
    await daemon.run('add', '--prompt', 'Fix it', '--agent', 'fixer');
    await open(scene, 'tasks/1');
    await shows(page.getByRole('log'), 'All <b>fixed</b>.');
    assert.doesNotMatch(await page.getByRole('log').textContent(), /total_cost_usd/);
    await page.getByLabel('Raw stream').check();
    await shows(page.getByRole('log'), '"total_cost_usd":0.25');
    await shows(region(page, 'Usage'), '1,200', '$0.25');

    await page.keyboard.press('b');
    await shows(page.getByRole('complementary'), 'fixer', '$0.25 of $5.00');
    await button(page, 'Pause agent fixer').click();
    await shows(region(page, 'Pauses'), 'Agent fixer is paused');
  },
  { config: CONFIG },
);

boardTest(
  'a parked account shows on its agent and on the task that waits for it',
  async (scene) => {
    const { daemon, page } = scene;
    const limit = { status: 'rejected', resetsAt: Math.floor(Date.now() / 1000) + 3600 };
    daemon.write(
      'events.jsonl',
      stream(
        { type: 'rate_limit_event', rate_limit_info: limit },
        { type: 'result', subtype: 'success', is_error: true, result: 'limit' },
      ),
    );
    await daemon.run('add', '--prompt', 'Fix it', '--agent', 'fixer');
    await open(scene);
    await shows(page.getByRole('complementary'), 'parked');
    await shows(region(page, 'Queued'), 'parked');
  },
  { config: CONFIG },
);

boardTest('work in review opens on its diff, and can be approved with a merge', async (scene) => {
  const { daemon, page } = scene;
  daemon.write('notes.txt', 'kept\nold\n');
  daemon.commitAll();
  const edit = String.raw`printf 'kept\n<i>new</i>\033[2J\n' > notes.txt; echo added > '<u>.txt'`;
  await daemon.run('run', '--worktree', '--review', '--shell', edit).catch((error) => assert.equal(error.code, 3));
  await open(scene, 'tasks/1');
  const file = (name) => region(page, 'Diff').locator('details', { hasText: name });
  await shows(region(page, 'Diff'), '2 files changed');
  await shows(file('notes.txt'), '+1−1', '-old', String.raw`+<i>new</i>\u{1b}[2J`);
  await shows(file('<u>.txt'), '+added');

  await button(page, 'Approve and merge task 1').click();
  await button(page.getByRole('dialog'), 'Approve and merge').click();
  await shows(region(page, 'Status'), 'Done');
  assert.equal(daemon.read('<u>.txt'), 'added\n');
});
