import assert from 'node:assert/strict';

import { boardTest, holds, open, region, shows } from '../support/board.js';
import { eventually } from '../support/daemon.js';

boardTest('a search finds words in any order and late in a command, and a number is a word', async (scene) => {
  const { daemon, page } = scene;
  await daemon.run('pause');
  await daemon.run('add', '--external', 'Export invoices for March');
  await daemon.run('add', '--shell', `echo ${'word '.repeat(200)} Zanzibar`);
  await daemon.run('add', '--external', 'Taxes of 2024');
  await open(scene);
  for (const [words, id] of [
    ['march invoices', 1],
    ['zanzibar', 2],
    ['2024', 3],
  ]) {
    await page.getByRole('searchbox').fill(words);
    await page.keyboard.press('Enter');
    await holds(page, 'Queued', [id]);
  }
});

boardTest('a long search shows what it has found as it goes', async (scene) => {
  const { daemon, page } = scene;
  await daemon.run('pause');
  daemon.write('lines', `echo needle\n${'true\n'.repeat(10_000)}echo needle\n`);
  await daemon.run('add', '--batch', 'lines');
  const held = [];
  await page.route(/beyond=/, (route) => held.push(route));
  await open(scene);
  await page.getByRole('searchbox').fill('needle');
  await holds(page, 'Queued', [1]);
  await shows(region(page, 'Queued'), 'Searching…');
  await eventually(() => assert.ok(held.length));
  await held[0].continue();
  await holds(page, 'Queued', [1, 10_002]);
});

boardTest('groups are suggested by the daemon, and the queue is in order of priority', async (scene) => {
  const { daemon, page } = scene;
  await daemon.run('pause');
  daemon.write('lines', 'true\n'.repeat(40));
  await daemon.run('add', '--batch', 'lines');
  await daemon.run('add', '--group', 'unseen', '--', 'true');
  await daemon.run('add', '--priority', '5', '--', 'true');
  await open(scene);
  const from = (first, length) => Array.from({ length }, (_, index) => first + index);
  await holds(page, 'Queued', [42, ...from(1, 29)]);
  assert.equal(await page.locator('datalist option[value=unseen]').count(), 1);
  await page.getByRole('button', { name: 'Next' }).click();
  await holds(page, 'Queued', from(30, 12));
});
