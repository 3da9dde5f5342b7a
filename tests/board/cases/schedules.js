import { boardTest, button, holds, open, region, shows } from '../support/board.js';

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

boardTest('a schedule is run, paused and resumed, and its time names its zone', async (scene) => {
  const { daemon, page } = scene;
  await daemon.run('schedule', 'add', 'yearly', '30 2 1 1 *', '--tz', 'Asia/Tokyo', '--', 'true');
  await open(scene, 'schedules');
  const row = page.getByRole('row', { name: 'yearly' });
  await shows(row, '02:30 GMT+9');
  await button(page, 'Run now: schedule yearly').click();
  await shows(row, '#1');
  await button(page, 'Pause: schedule yearly').click();
  await shows(row, 'paused');
  await button(page, 'Resume: schedule yearly').click();
  await shows(row, '02:30');
});
