import assert from 'node:assert/strict';

import { boardTest, button, open, region, shows } from '../support/board.js';

const MARKUP = '<img src=x onerror=alert(1)><script>alert(2)</script><u>&amp;';
const CONTROLS = '\x1b[31mred\x1b]0;title\x07\b\x9b\u202eback';
const TEXT = MARKUP + CONTROLS;
const SHOWN = MARKUP + String.raw`\u{1b}[31mred\u{1b}]0;title\u{7}\u{8}\u{9b}\u{202e}back`;

/** @param {import('playwright-core').Page} page */
async function assertAllIsText(page) {
  assert.equal(await page.locator('body :is(script, u, [onerror], img[src=x])').count(), 0);
  assert.doesNotMatch(await page.content(), /(?![\n\t])[\p{Cc}\u202e]/u);
}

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
      await button(page, 'Reject task 3').click();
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
