import assert from 'node:assert/strict';

import { boardTest, focusedTask, holds, open, region, shows } from '../support/board.js';
import { eventually, untilExists } from '../support/daemon.js';

boardTest('with its clock stopped, only the event stream can bring news, and it does', async (scene) => {
  const { daemon, page } = scene;
  // Only the board's long waits are stopped: the short ones pace its reads.
  await page.addInitScript(() => {
    const wait = window.setTimeout;
    window.setTimeout = (wake, milliseconds) => (milliseconds >= 3000 ? 0 : wait(wake, milliseconds));
  });
  const listening = page.waitForResponse(/events\/stream/);
  await open(scene);
  await listening;
  for (const id of [1, 2]) {
    await daemon.run('add', '--external', 'news');
    await shows(region(page, 'Queued'), `#${id}`);
  }
});

boardTest('it says when it is cut off, and catches up by itself, log and all', async (scene) => {
  const { daemon, page } = scene;
  await daemon.run('add', '--shell', `echo before; ${untilExists('go')}; echo after`);
  await open(scene, 'tasks/1');
  await shows(page.getByRole('log'), 'before');

  await daemon.kill();
  await shows(page.getByRole('alert'), 'Cut off', 'may be out of date');
  daemon.write('go');
  await daemon.start();
  await shows(region(page, 'Status'), 'Done');
  await eventually(async () => assert.equal(await page.getByRole('log').textContent(), 'before\nafter\n'));
  assert.equal(await page.getByRole('alert').textContent(), '');
});

boardTest('a hidden tab lets go of its connections, and catches up once it is seen', async (scene) => {
  const { daemon, page } = scene;
  const hide = (hidden) =>
    page.evaluate((value) => {
      Object.defineProperty(document, 'hidden', { value, configurable: true });
      document.dispatchEvent(new Event('visibilitychange'));
    }, hidden);
  const held = new Set();
  page.on('request', (request) => held.add(request));
  for (const end of ['requestfinished', 'requestfailed']) page.on(end, (request) => held.delete(request));
  const routesHeld = () => [...held].map((request) => new URL(request.url()).pathname).sort();

  await daemon.run('add', '--shell', `echo before; ${untilExists('go')}; echo after`);
  await open(scene, 'tasks/1');
  await shows(page.getByRole('log'), 'before');
  await eventually(() => assert.deepEqual(routesHeld(), ['/v1/events/stream', '/v1/tasks/1/log']));
  await hide(true);
  await eventually(() => assert.deepEqual(routesHeld(), []));

  daemon.write('go');
  await daemon.run('wait', '1');
  await hide(false);
  await shows(region(page, 'Status'), 'Done');
  await shows(page.getByRole('log'), 'before\nafter');
});

boardTest('an update keeps focus, scroll and what is being typed', async (scene) => {
  const { daemon, page } = scene;
  await daemon.run('pause');
  daemon.write('lines', 'true\n'.repeat(25));
  await daemon.run('add', '--batch', 'lines');
  await open(scene);
  await page.locator('[data-task="20"] a').focus();
  const scrolled = () =>
    region(page, 'Queued')
      .locator('.lanes')
      .evaluate((lanes) => lanes.scrollTop);
  const before = await scrolled();
  assert.ok(before > 0);
  await daemon.run('cancel', '25');
  await holds(page, 'Finished', [25]);
  assert.deepEqual([await focusedTask(page), await scrolled()], [20, before]);

  await page.getByRole('searchbox').pressSequentially('tr');
  await daemon.run('cancel', '24');
  await holds(page, 'Finished', [25, 24]);
  await page.keyboard.type('ue');
  assert.equal(await page.getByRole('searchbox').inputValue(), 'true');
});

boardTest('a long log keeps only its end, and follows it until the reader scrolls away', async (scene) => {
  const { daemon, page } = scene;
  await daemon.run(
    'add',
    '--shell',
    `seq 200000; ${untilExists('one')}; seq -f 'one %g' 50; ${untilExists('two')}; seq -f 'two %g' 50`,
  );
  await open(scene, 'tasks/1');
  const log = page.getByRole('log');
  const fromEnd = () => log.evaluate((log) => log.scrollHeight - log.scrollTop - log.clientHeight);
  await shows(log, '199999\n200000\n');
  await page.getByText('Only the end is shown').waitFor();
  assert.ok((await log.textContent()).length <= 200_000);
  daemon.write('one');
  await shows(log, 'one 50');
  assert.ok((await fromEnd()) < 2);

  await log.evaluate((log) => log.scrollBy(0, -2000));
  daemon.write('two');
  await shows(log, 'two 50');
  assert.ok((await fromEnd()) >= 2000);
});

boardTest('it finds a daemon that was started again with no address', async (scene) => {
  const { daemon, page } = scene;
  await open(scene);
  await daemon.kill();
  await shows(page.getByRole('alert'), 'Cut off');
  await daemon.startUnasked();
  await page.getByText('Live', { exact: true }).waitFor();
});
