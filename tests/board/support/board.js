// Gives each test a daemon and a page of its own, and holds every page to the same rules.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';

import { launch } from './browser.js';
import { Daemon, DEADLINE_MS, eventually } from './daemon.js';

/** @import { BrowserContextOptions, Locator, Page } from 'playwright-core' */

const browser = await launch();
after(() => browser.close());

/**
 * The test fails too if its page throws, breaks its content policy, asks anything of another origin,
 * or puts the token in a request's address.
 * @param {string} name
 * @param {(scene: { daemon: Daemon, page: Page }) => Promise<void>} body
 * @param {{ config?: string, device?: BrowserContextOptions }} [options]
 */
export function boardTest(name, body, { config, device = { viewport: { width: 1400, height: 800 } } } = {}) {
  test(name, async (t) => {
    const daemon = new Daemon(config);
    await daemon.start();
    const context = await browser.newContext(device);
    t.after(() => context.close().finally(() => daemon.remove()));
    context.setDefaultTimeout(DEADLINE_MS);

    const [faults, token] = [[], daemon.link.split('#token=')[1]];
    context.on('weberror', (error) => faults.push(error.error().stack));
    context.on(
      'console',
      (message) => /Content.Security.Policy|Trusted/i.test(message.text()) && faults.push(message.text()),
    );
    context.on('request', (request) => {
      const { origin, search } = new URL(request.url());
      if (origin !== daemon.origin || search.includes(token)) faults.push(`a request for ${request.url()}`);
    });
    await body({ daemon, page: await context.newPage() });
    assert.deepEqual(faults, []);
  });
}

/**
 * Signs in, and goes to a place on the board.
 * @param {{ daemon: Daemon, page: Page }} scene
 * @param {string} [place] as in `tasks/1`
 */
export async function open({ daemon, page }, place) {
  await page.goto(daemon.link);
  await page.getByText('Live', { exact: true }).waitFor({ state: 'attached' });
  if (place) await page.goto(`${daemon.origin}/#/${place}`);
}

/**
 * A column or a panel.
 * @param {Page} page
 * @param {string} name
 */
export const region = (page, name) => page.getByRole('region', { name, exact: true });

/**
 * @param {Page | Locator} within
 * @param {string} name
 */
export const button = (within, name) => within.getByRole('button', { name, exact: true });

/**
 * Starts an action that is a step away.
 * @param {Page} page
 * @param {string} action
 * @param {number} id
 */
export async function more(page, action, id) {
  await button(page, `More for task ${id}`).click();
  await button(page.getByRole('dialog'), `${action} task ${id}`).click();
}

/**
 * @param {Page} page
 * @param {string} name
 */
export const confirm = (page, name) => button(page.getByRole('dialog'), name).click();

export const MARKUP = '<img src=x onerror=alert(1)><script>alert(2)</script><u>&amp;';
/** Markup and hostile escapes, and how a page must show them. */
export const TEXT = `${MARKUP}\x1b[31mred\x1b]0;title\x07\b\x9b\u202eback`;
export const SHOWN = MARKUP + String.raw`\u{1b}[31mred\u{1b}]0;title\u{7}\u{8}\u{9b}\u{202e}back`;

/** @param {Page} page */
export async function assertAllIsText(page) {
  assert.equal(await page.locator('body :is(script, u, [onerror], img[src=x])').count(), 0);
  assert.doesNotMatch(await page.content(), /(?![\n\t])[\p{Cc}\u202e]/u);
}

/**
 * Waits until an element's text includes each of these.
 * @param {Locator} element
 * @param {string[]} texts
 */
export function shows(element, ...texts) {
  return eventually(async () => {
    const shown = await element.textContent();
    for (const text of texts)
      assert.ok(shown.includes(text), `${JSON.stringify(text)} is not in ${JSON.stringify(shown.slice(-2000))}`);
  });
}

/**
 * Waits until a column holds just these tasks, in this order.
 * @param {Page} page
 * @param {string} column
 * @param {number[]} ids
 */
export function holds(page, column, ids) {
  const cards = region(page, column).getByRole('listitem');
  return eventually(async () => {
    await region(page, column).waitFor();
    assert.deepEqual(await cards.evaluateAll((cards) => cards.map((card) => Number(card.dataset.task))), ids, column);
  });
}

/** @param {Page} page */
export function focusedTask(page) {
  return page.evaluate(() => Number(document.activeElement.closest('[data-task]')?.dataset.task));
}
