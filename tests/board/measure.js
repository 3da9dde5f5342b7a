// Times the board at two sizes of ledger in one run. `npm run measure`

import { launch } from './support/browser.js';
import { Daemon } from './support/daemon.js';

const SIZES = [1000, 100_000];
const ROUNDS = 7;

const browser = await launch();
const figures = {};
for (const size of SIZES) {
  const daemon = new Daemon();
  await daemon.start();
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
  page.setDefaultTimeout(300_000);
  try {
    for (const [name, value] of Object.entries(await measure(daemon, page, size))) {
      (figures[name] ??= {})[`${size} tasks`] = Math.round(value);
    }
  } finally {
    await page.close();
    await daemon.remove();
  }
}
await browser.close();
console.table(figures);

/**
 * @param {Daemon} daemon
 * @param {import('playwright-core').Page} page
 * @param {number} size half of them are queued, and half have ended
 */
async function measure(daemon, page, size) {
  await daemon.run('pause');
  for (const group of ['ended', 'queued']) {
    daemon.write('lines', Array.from({ length: size / 2 }, (_, index) => `echo ${group} ${index}.\n`).join(''));
    await daemon.run('add', '--group', group, '--batch', 'lines');
  }
  await daemon.run('cancel', '--group', 'ended');

  /** @type {(selector: string, isThere?: boolean) => Promise<unknown>} */
  const until = (selector, isThere = true) =>
    page.waitForFunction(
      ([selector, isThere]) => Boolean(document.querySelector(selector)) === isThere,
      [selector, isThere],
    );
  const card = (id) => `[data-task="${id}"]`;
  const go = (hash) => page.evaluate((hash) => (location.hash = hash), hash);
  const home = () => go('#/').then(() => until(card(size / 2)));
  const first = size / 2 + 1;
  const figures = {};

  figures['load, to the first cards (ms)'] = await median(
    () => page.goto('about:blank'),
    () => page.goto(daemon.link, { waitUntil: 'commit' }).then(() => until(card(first))),
  );
  figures['open a task (ms)'] = await median(home, () => go(`#/tasks/${size}`).then(() => until('.timeline')));
  figures['search every title (ms)'] = await median(home, () =>
    go(`#/?search=queued+${size / 2 - 1}.`).then(() => until(card(size))),
  );
  figures['a search, to its first match (ms)'] = await median(home, () =>
    go('#/?search=queued+40.').then(() => until(card(first + 40))),
  );
  await home();
  let next = first;
  figures['from a change to its card (ms)'] = await median(
    () => page.waitForTimeout(1000),
    () => daemon.run('cancel', `${next}`).then(() => until(`[aria-label=Queued] ${card(next++)}`, false)),
  );

  let reads = 0;
  page.on('request', (request) => (reads += request.url().includes('/status')));
  await daemon.run('cancel', '--group', 'queued');
  await until('[aria-label=Queued] .empty');
  figures['refreshes while half are cancelled'] = reads;
  figures['elements'] = await page.evaluate(() => document.querySelectorAll('*').length);
  const tools = await page.context().newCDPSession(page);
  await tools.send('HeapProfiler.collectGarbage');
  figures['script heap (KiB)'] = (await tools.send('Runtime.getHeapUsage')).usedSize / 1024;
  return figures;
}

/**
 * @param {() => Promise<unknown>} prepare
 * @param {() => Promise<unknown>} act
 */
async function median(prepare, act) {
  const times = [];
  while (times.length < ROUNDS) {
    await prepare();
    const started = performance.now();
    await act();
    times.push(performance.now() - started);
  }
  return times.sort((a, b) => a - b)[ROUNDS >> 1];
}
