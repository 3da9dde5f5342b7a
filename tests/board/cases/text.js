import assert from 'node:assert/strict';

import {
  assertAllIsText,
  boardTest,
  button,
  MARKUP,
  more,
  open,
  region,
  SHOWN,
  shows,
  TEXT,
} from '../support/board.js';

// The policy would stop markup too. Without it, this tests the page's own handling of text.
for (const bypassCSP of [false, true]) {
  boardTest(
    `markup and escapes stay text in titles, logs, outputs, questions and reasons${bypassCSP ? ', with no content policy' : ''}`,
    async (scene) => {
      const { daemon, page } = scene;
      daemon.write('text', `${TEXT}\r\nover\rwritten\0\n`);
      daemon.write('output', `{"text": ${JSON.stringify(MARKUP)}, "id": 9007199254740993}`);
      daemon.write('flow.yaml', JSON.stringify({ steps: [{ gate: TEXT }] }).replace('\x9b', '\\u009b'));
      await daemon.run(
        'add',
        '--title',
        TEXT,
        '--group',
        MARKUP,
        '--shell',
        `cat text; cp output "$DOGWATCH_OUTPUT" # ${TEXT}`,
      );
      await daemon.run('add', '--workflow', 'flow.yaml', '--title', TEXT);
      await open(scene);
      await shows(region(page, 'Finished'), SHOWN);
      await more(page, 'Reject', 3);
      await shows(page.getByRole('dialog').locator('blockquote'), SHOWN);
      await assertAllIsText(page);
      await page.getByRole('textbox', { name: 'Reason' }).fill(`no ${TEXT}`);
      await button(page.getByRole('dialog'), 'Reject').click();
      await shows(region(page, 'Needs you'), `no ${SHOWN}`);
      await assertAllIsText(page);

      await page.goto(`${daemon.origin}/#/tasks/3`);
      await shows(region(page, 'Timeline'), `no ${SHOWN}`);
      await assertAllIsText(page);

      await page.goto(`${daemon.origin}/#/tasks/1`);
      await shows(page.getByRole('log'), `${MARKUP}re`, String.raw`\u{202e}back`, '\nwritten\n');
      await assertAllIsText(page);
      await page.getByLabel('Raw').check();
      await shows(page.getByRole('log'), `${SHOWN}\nover\\rwritten\\u{0}\n`);
      await shows(region(page, 'Command'), SHOWN);
      assert.ok((await page.title()).includes(SHOWN));
      await assertAllIsText(page);
      await button(page, 'Output').click();
      await shows(region(page, 'Output'), MARKUP, '9007199254740993');
      await assertAllIsText(page);
    },
    { device: { bypassCSP } },
  );
}
