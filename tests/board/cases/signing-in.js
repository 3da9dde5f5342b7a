import assert from 'node:assert/strict';

import { boardTest, button, holds, open, shows } from '../support/board.js';

boardTest('the link signs in, leaves no token in the address, and a new board says what to do', async (scene) => {
  const { daemon, page } = scene;
  await open(scene);
  assert.equal(page.url(), `${daemon.origin}/#/`);
  await shows(page.getByRole('main'), 'No tasks yet', 'dogwatch add');

  await page.reload();
  await daemon.run('add', '--external', 'first');
  await holds(page, 'Queued', [1]);

  await button(page, 'Menu').click();
  await button(page, 'Sign out').click();
  await page.getByRole('heading', { name: 'Sign in' }).waitFor();
  assert.equal(await page.evaluate(() => localStorage.length), 0);
});

boardTest(
  'a missing or wrong token shows only the sign-in page, which leads on to where one was going',
  async (scene) => {
    const { daemon, page } = scene;
    await daemon.run('add', '--external', 'private');
    await page.goto(`${daemon.origin}/#/tasks/1`);
    const field = page.getByLabel('Or paste the link or its token');
    await field.fill('wrong');
    await field.press('Enter');
    await shows(page.getByRole('alert'), 'does not accept that token');
    assert.doesNotMatch(await page.content(), /private/);

    await field.fill(` ${daemon.link} `);
    await field.press('Enter');
    await page.getByRole('heading', { name: 'private #1' }).waitFor();

    // A bad link displaces no good token, but one that has stopped working signs out.
    await page.goto(`${daemon.origin}/#token=wrong`);
    await holds(page, 'Queued', [1]);
    await page.evaluate(() => localStorage.setItem('dogwatch.token', 'replaced'));
    await daemon.run('pause');
    await page.getByRole('alert').getByText('does not accept that token').waitFor();
  },
);
