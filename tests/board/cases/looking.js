import assert from 'node:assert/strict';

import { boardTest, button, holds, open, region, shows } from '../support/board.js';
import { eventually, untilExists } from '../support/daemon.js';

boardTest(
  'filters narrow every column, are kept in the address, and hide no step that needs a person',
  async (scene) => {
    const { daemon, page } = scene;
    await daemon.run('add', '--external', 'Resize photos', '--group', 'media');
    await daemon.run('add', '--external', 'Resize one', '--parent', '1');
    await daemon.run('add', '--external', 'Send mail');
    await daemon.run('add', '--title', 'Fail', '--parent', '1', '--', 'false');
    await open(scene);
    await holds(page, 'Queued', [1, 2, 3]);

    await page.keyboard.press('/');
    await page.keyboard.type('RESIZE');
    await holds(page, 'Queued', [1, 2]);
    await page.getByRole('searchbox').fill('#3');
    await holds(page, 'Queued', [3]);
    await page.getByRole('link', { name: 'Clear filters' }).click();

    await page.getByLabel('Group').fill('media');
    await page.getByLabel('Top level only').check();
    await holds(page, 'Queued', [1]);
    await holds(page, 'Needs you', [4]);
    await page.getByRole('combobox', { name: 'Status' }).selectOption('Queued');
    await page.reload();
    await holds(page, 'Queued', [1]);
    assert.equal(await region(page, 'Needs you').count(), 0);

    await page.getByRole('searchbox').fill('#99');
    await page.keyboard.press('Enter');
    await page.getByRole('heading', { name: 'There is no task 99' }).waitFor();
  },
);

boardTest('a long queue is counted whole, and read a page at a time', async (scene) => {
  const { daemon, page } = scene;
  const from = (first, count) => Array.from({ length: count }, (_, index) => first + index);
  await daemon.run('pause');
  daemon.write(
    'lines',
    from(1, 1200)
      .map((number) => `echo ${number}\n`)
      .join(''),
  );
  await daemon.run('add', '--batch', 'lines');
  await open(scene);
  await holds(page, 'Queued', from(1, 30));
  await shows(region(page, 'Queued').getByRole('heading'), '1,200');
  await button(page, 'Next').click();
  await holds(page, 'Queued', from(31, 30));
  await button(page, 'Previous').click();
  await holds(page, 'Queued', from(1, 30));
  await page.getByRole('searchbox').fill('echo 1199');
  await holds(page, 'Queued', [1199]);
});

boardTest(
  'a quiet command needs a person, and a recovery shows its evidence and each attempt’s log',
  async (scene) => {
    const { daemon, page } = scene;
    await daemon.run('add', '--', 'sleep', '600');
    const hangsOnce = 'echo "try $DOGWATCH_ATTEMPT"; [ "$DOGWATCH_ATTEMPT" != 1 ] || exec sleep 600';
    await daemon.run('add', '--stuck-after', '2s', '--shell', hangsOnce);
    await open(scene);
    await holds(page, 'Needs you', [1]);
    await shows(region(page, 'Needs you'), 'Looks stuck', 'No progress for');
    await holds(page, 'In progress', []);

    await page.goto(`${daemon.origin}/#/tasks/2`);
    await shows(region(page, 'Timeline'), 'Attempt 1', 'superseded', 'Findingstale', 'Seen bywatchdog', 'Attempt 2');
    await button(page, 'Log of attempt 1').click();
    await shows(page.getByRole('log'), 'try 1');
  },
  { config: '[watchdog]\ninterval = "100ms"\nstuck_after = "1s"' },
);

boardTest(
  'on a phone no page is wider than the screen, and the theme follows the system until it is set',
  async (scene) => {
    const { daemon, page } = scene;
    const word = 'w'.repeat(190);
    daemon.write(
      'flow.yaml',
      `{ name: ${word}, steps: [{ run: 'echo ${word}; ${untilExists('never')}' }, { gate: ${word}, needs: [] }] }`,
    );
    await daemon.run('add', '--workflow', 'flow.yaml', '--group', word);
    await open(scene);
    for (const [place, part] of [
      ['', 'Needs you'],
      ['tasks/1', 'Steps'],
      ['tasks/2', 'Log'],
      ['tasks/3', 'Question'],
    ]) {
      await page.goto(`${daemon.origin}/#/${place}`);
      await shows(region(page, part), part === 'Steps' ? 'step-2' : word);
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, place);
    }
    await page.keyboard.press('b');
    for (const filter of [page.getByLabel('Group'), page.getByRole('combobox', { name: 'Status' })]) {
      assert.ok((await filter.boundingBox()).width > 140);
    }

    const red = () => page.evaluate(() => Number(/\d+/.exec(getComputedStyle(document.body).backgroundColor)[0]));
    assert.ok((await red()) < 50);
    await button(page, 'Menu').click();
    await page.getByLabel('Theme').selectOption('Light');
    await page.reload();
    await eventually(async () => assert.ok((await red()) > 200));
  },
  { device: { viewport: { width: 360, height: 740 }, hasTouch: true, colorScheme: 'dark' } },
);
