// Follows the log of one attempt, and keeps its end.

import { explain, read, Refusal } from './api.js';
import { h } from './dom.js';
import { sentence } from './marks.js';
import { Screen } from './screen.js';
import { visible } from './visible.js';
import { sleep, whileSeen } from './waiting.js';

/** @typedef {{ task: number, attempt: number, isAgent: boolean, raw: boolean }} Source */

const REST_MS = 100;
const RETRY_MS = 2000;
/** A piece this large means that more is waiting, so it is not worth drawing yet. */
const BACKLOG_BYTES = 128 << 10;
/** How near its end a log must be scrolled for it to follow. */
const FOLLOWING_PX = 24;

export class Log {
  #screen;
  #isComplete = false;
  #isBehind = false;
  #isFollowing = true;
  /** @type {Element | null} */
  #element = null;
  #problem = '';
  #closed = new AbortController();
  #draw;

  /**
   * @param {Source} source
   * @param {() => void} draw
   */
  constructor(source, draw) {
    this.source = source;
    this.#screen = new Screen(source.isAgent && !source.raw);
    this.#draw = draw;
    void this.#follow();
  }

  close() {
    this.#closed.abort();
  }

  view() {
    const [{ task, attempt, raw }, screen] = [this.source, this.#screen];
    // Asked before each change, since a scroll event may come only after the next one.
    const shown = this.#element;
    this.#isFollowing = !shown || shown.scrollHeight - shown.scrollTop - shown.clientHeight < FOLLOWING_PX;
    const cut = `Only the end is shown. \`dogwatch logs ${task} --run ${attempt}\` prints it all.`;
    const note =
      this.#problem ||
      (this.#isBehind && 'Reading… This is not yet its end.') ||
      (screen.dropped > 0 && cut) ||
      (screen.isEmpty && (this.#isComplete ? 'It printed nothing.' : 'Nothing yet.'));
    // Read aloud as it came, a log would drown all else.
    const region = {
      key: `${task} ${attempt} ${raw}`,
      role: 'log',
      'aria-live': 'off',
      'aria-label': `Log of attempt ${attempt}`,
    };
    return [
      note && h('p.note', {}, sentence(note)),
      !screen.isEmpty && h('pre.text.log', { ...region, tabindex: 0 }, screen.view()),
    ];
  }

  drawn() {
    this.#element = document.querySelector('.log');
    if (this.#isFollowing) this.#element?.scrollTo(0, this.#element.scrollHeight);
  }

  async #follow() {
    const [{ task, attempt, isAgent, raw }, { signal }] = [this.source, this.#closed];
    const decoder = new TextDecoder();
    for (let offset = '0'; !signal.aborted && !this.#isComplete;) {
      const seen = await whileSeen(signal);
      let rest = REST_MS;
      try {
        const response = await read(
          `tasks/${task}/log`,
          { attempt, offset, wait: !this.#isBehind, transcript: isAgent && !raw, terminal: !raw },
          seen.signal,
        );
        const bytes = await response.arrayBuffer();
        offset = response.headers.get('dogwatch-next-offset') ?? offset;
        this.#isComplete = response.headers.get('dogwatch-complete') === 'true';
        const text = decoder.decode(bytes, { stream: !this.#isComplete });
        if (text) this.#screen.write(raw ? [visible(text)] : JSON.parse(text));
        this.#problem = '';
        this.#isBehind = bytes.byteLength >= BACKLOG_BYTES;
        if (this.#isBehind) rest = 0;
      } catch (error) {
        if (!seen.signal.aborted) [this.#problem, rest] = [`The log cannot be read: ${explain(error)}.`, RETRY_MS];
        this.#isComplete = error instanceof Refusal && error.status < 500;
      }
      seen.abort();
      if (rest) {
        this.#draw();
        await sleep(rest, signal);
      }
    }
  }
}
