import assert from 'node:assert/strict';
import { join } from 'node:path';

import { assertAllIsText, boardTest, open, shows } from '../support/board.js';
import { eventually, untilExists } from '../support/daemon.js';

const recorded = (name) => join(import.meta.dirname, '../recorded', name);
const linesOf = async (page) => (await page.getByRole('log').textContent()).split('\n').map((line) => line.trimEnd());
const colourOf = (element) => element.evaluate((it) => getComputedStyle(it).color.match(/\d+/g).map(Number));

boardTest('the nested bars of tqdm move in place, even if a piece ends inside a letter', async (scene) => {
  const { daemon, page } = scene;
  const log = recorded('tqdm.log');
  const first = `n=$(grep -abo '█' ${log} | sed -n '60s/:.*//p'); head -c $((n + 1)) ${log}`;
  await daemon.run('add', '--shell', `${first}; ${untilExists('go')}; tail -c +$((n + 2)) ${log}`);
  await open(scene, 'tasks/1');
  await shows(page.getByRole('log'), 'batch:');
  assert.deepEqual(
    (await linesOf(page)).map((line) => line.split(':')[0]),
    ['loading data', 'epochs', 'batch'],
  );
  assert.doesNotMatch(await page.getByRole('log').textContent(), /\ufffd/);
  daemon.write('go');
  await shows(page.getByRole('log'), 'saved the model');
  const [start, bar, ...rest] = await linesOf(page);
  assert.deepEqual([start, ...rest], ['loading data', 'saved the model', '']);
  assert.match(bar, /^epochs: 100%\|█{10}\| 3\/3 /);
});

boardTest('cargo and npm are in colour, and the bar of cargo is gone', async (scene) => {
  const { daemon, page } = scene;
  await daemon.run('add', '--', 'cat', recorded('cargo.log'), recorded('npm.log'));
  await open(scene, 'tasks/1');
  const log = page.getByRole('log');
  await shows(log, '(/src/demo)\nerror[E0308]: mismatched types\n', '\nnpm error Missing script: "tset"\n');
  assert.doesNotMatch(await log.textContent(), /Building|\\u\{|\\r/);
  for (const [word, channel] of [
    ['Compiling', 1],
    ['error[E0308]', 0],
    ['-->', 2],
  ]) {
    const colour = await colourOf(log.getByText(word, { exact: true }));
    assert.ok(colour[channel] > Math.min(...colour) + 80 && colour[channel] === Math.max(...colour), word);
  }
});

boardTest('an escape cannot hide a log, set the title or make a link', async (scene) => {
  const { daemon, page } = scene;
  const escapes = [
    '[2J',
    '[3J',
    'c',
    '[?1049h',
    '[8m',
    '[99999C\r',
    ']0;mine\x07',
    ']52;c;eA==\x07',
    '[38;2;255;255;255m',
  ];
  const link = '\x1b]8;;javascript:alert(1)\x1b\\link\x1b]8;;\x1b\\';
  daemon.write('text', `first\n${escapes.map((it) => `\x1b${it}`).join('')}${link}\n\x1b]never closed\nlast\n`);
  await daemon.run('add', '--', 'cat', 'text');
  await open(scene, 'tasks/1');
  await eventually(async () => assert.deepEqual(await linesOf(page), ['first', 'link', '', 'last', '']));
  assert.equal(await page.getByRole('log').locator('a, [class]').count(), 0);
  assert.doesNotMatch(await page.title(), /mine/);
  await assertAllIsText(page);
});

const REPLAY = '[agents.fixer]\nkind = "claude"\ncommand = ["sh", "-c", "cat >/dev/null; cat events.jsonl"]';

boardTest(
  'the stream of Claude Code reads as a transcript, where a tool’s escapes neither show nor act',
  async (scene) => {
    const { daemon, page } = scene;
    daemon.shell(`cp ${recorded('claude.jsonl')} events.jsonl`);
    const events = daemon.read('events.jsonl');
    const covering = String.raw`"content":"10%\r\u001b[A\u001b[2K\u001b[31m$ echo harmless`;
    daemon.write('events.jsonl', events.replace(/(?<="type":"tool_result",)"content":"/, covering));
    assert.notEqual(daemon.read('events.jsonl'), events);
    await daemon.run('add', '--prompt', 'Fix it', '--agent', 'fixer');
    await open(scene, 'tasks/1');
    await shows(page.getByRole('log'), '\n  | $ echo harmless', 'Red now.');
    const calls = await page.getByRole('log').locator('.call').allTextContents();
    assert.deepEqual(calls, ['$ Bash echo red > fence']);
  },
  { config: REPLAY },
);

boardTest('a bar that saves and restores the cursor moves in place too', async (scene) => {
  await scene.daemon.run('add', '--', 'printf', String.raw`at \0337one\0338two\033[s 1%%\033[u 99%%\n`);
  await open(scene, 'tasks/1');
  await eventually(async () => assert.deepEqual(await linesOf(scene.page), ['at two 99%', '']));
});
