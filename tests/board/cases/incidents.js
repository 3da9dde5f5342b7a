import assert from 'node:assert/strict';

import { assertAllIsText, boardTest, button, holds, MARKUP, open, region, shows } from '../support/board.js';
import { eventually, PROGRAM, untilExists } from '../support/daemon.js';

const WATCHFUL = '[watchdog]\ninterval = "100ms"\n';

boardTest('one failed item in a nested map has one card, which names it', async (scene) => {
  const { daemon, page } = scene;
  const load = {
    id: 'load',
    map: "['orders', 'users']",
    env: { TABLE: '{{ item }}' },
    run: 'test -e mended || test $TABLE != users',
  };
  daemon.write('inner.yaml', JSON.stringify({ steps: [load] }));
  daemon.write(
    'flow.yaml',
    JSON.stringify({ name: 'Import', steps: [{ id: 'site', map: "['oslo']", workflow: 'inner.yaml' }] }),
  );
  await daemon.settle('--workflow', 'flow.yaml');
  await open(scene);
  await holds(page, 'Needs you', [6]);
  await shows(region(page, 'Needs you'), 'Import › site[0] oslo › load[1] users');
  assert.match(await page.title(), /^\(1\) /);

  // A key acts on the step that has the focus.
  daemon.write('mended');
  await page.goto(`${daemon.origin}/#/tasks/1`);
  await region(page, 'Steps').getByRole('link', { name: 'load[1] users' }).focus();
  await page.keyboard.press('r');
  await shows(region(page, 'Status'), 'Done');
});

boardTest(
  'a task that hangs for the fourth time says that it was stuck three times',
  async (scene) => {
    const { daemon, page } = scene;
    const line = '[ "$DOGWATCH_ATTEMPT" = 4 ] || exec sleep 600; while echo; do sleep 0.1; done';
    await daemon.run('add', '--stuck-after', '1s', '--shell', line);
    await open(scene);
    await shows(region(page, 'In progress'), 'Was stuck 3 times');
    await page.goto(`${daemon.origin}/#/tasks/1`);
    await shows(region(page, 'Status'), 'Was stuck 3 times');
  },
  { config: WATCHFUL },
);

boardTest(
  'a deadlock has one card, and its page shows the circle',
  async (scene) => {
    const { daemon, page } = scene;
    for (const [own, other] of ['ab', 'ba']) {
      const child = `${PROGRAM} run --parent $DOGWATCH_TASK --pool ${other} -- true`;
      await daemon.run('add', '--pool', own, '--shell', `${untilExists('go')}; ${child}`);
    }
    await open(scene);
    await holds(page, 'In progress', [1, 2]);
    daemon.write('go');
    await eventually(async () => assert.equal(JSON.parse(await daemon.run('status', '--json')).alerts.length, 2));
    await page.reload();
    await holds(page, 'Needs you', [1]);
    await page.goto(`${daemon.origin}/#/tasks/1`);
    await shows(region(page, 'Status'), 'Findingdeadlock', 'task 1 waits for task');
    assert.equal(await region(page, 'Status').locator('.evidence a').count(), 5);
  },
  { config: `${WATCHFUL}[pools]\na.slots = 1\nb.slots = 1` },
);

boardTest('a workflow is a graph of its needs, and keeps a rejection that sent it back', async (scene) => {
  const { daemon, page } = scene;
  const steps = [
    { id: 'build', run: 'true' },
    { id: 'lint', run: 'true', needs: [] },
    { id: 'test', run: 'true', needs: ['build'] },
    { id: 'ship', gate: MARKUP, needs: ['test', 'lint'], on_reject: { goto: 'build' } },
    { id: 'tell', run: 'true', needs: ['ship'] },
  ];
  daemon.write('flow.yaml', JSON.stringify({ steps }));
  await daemon.settle('--workflow', 'flow.yaml');
  await daemon.run('reject', '1', '--reason', `not yet ${MARKUP}`);
  await open(scene, 'tasks/1');
  await shows(page.getByRole('list', { name: 'Rejections' }), `${MARKUP} was rejected: not yet ${MARKUP}`);

  await button(page, 'Graph').click();
  await page.reload();
  await shows(page.locator('.graph'), 'ship needs', 'tell needs ship');
  const left = async (name) => (await page.locator(`.graph [title=${name}]`).boundingBox()).x;
  const [build, lint, test, ship, tell] = await Promise.all(steps.map(({ id }) => left(id)));
  assert.ok(build === lint && build < test && test < ship && ship < tell);
  // The edge from `lint` crosses a column, and so has two parts.
  assert.equal(await page.locator('.edges path').count(), 5);
  await assertAllIsText(page);
});
