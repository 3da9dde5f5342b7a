import { boardTest, holds, open, region, shows } from '../support/board.js';

boardTest('a schedule shows when it is due and what came of it, and leads to its tasks', async (scene) => {
  const { daemon, page } = scene;
  await daemon.run('add', '--external', 'of no schedule');
  await daemon.run('schedule', 'add', 'tick', '* * * * * *', '--tz', 'Europe/Oslo', '--external', '<b>poll</b>');
  await open(scene);
  await page.getByRole('link', { name: 'Schedules' }).click();
  await shows(page.getByRole('row', { name: 'tick' }), '<b>poll</b>', 'Europe/Oslo', '#2', 'task 2 is still going');
  await page.getByRole('link', { name: 'tick' }).click();
  await holds(page, 'Queued', [2]);
  await daemon.run('schedule', 'remove', 'tick');
});

boardTest(
  'notices that cannot be delivered are said to be failing',
  async (scene) => {
    await scene.daemon.run('add', '--', 'false');
    await open(scene);
    await shows(region(scene.page, 'Notices'), 'Notices are failing');
  },
  { config: '[notify]\ncommand = ["false"]' },
);
