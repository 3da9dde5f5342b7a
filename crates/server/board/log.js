// Follows the log of one attempt, and keeps its end.

import { explain, read, Refusal } from './api.js';
import { h } from './dom.js';
import { sentence } from './marks.js';
import { sleep, whileSeen } from './waiting.js';

/** @import { Child, View } from './dom.js' */

/** @typedef {{ task: number, attempt: number, isAgent: boolean, raw: boolean }} Source */
/** @typedef {{ key: number, text: string, view?: View }} Block */

const MAX_LETTERS_KEPT = 200_000;
/** A line that is longer is broken, so that it too can be dropped from the start. */
const MAX_BLOCK_LETTERS = 8000;
const REST_MS = 100;
const RETRY_MS = 2000;
/** A piece this large means that more is waiting, so it is not worth drawing yet. */
const BACKLOG_BYTES = 128 << 10;
/** How near its end a log must be scrolled for it to follow. */
const FOLLOWING_PX = 24;

// eslint-disable-next-line no-control-regex
const ESCAPES = /((?:\x1b\[[0-?]*[ -/]*[@-~])+)/;
/** The marks with which a transcript's lines begin. */
const VOICES = Object.entries({ '$ ': 'call', '  | ': 'faint', '~ ': 'thought', '! ': 'warning', '-- ': 'faint' });

export class Log {
  /** @type {Block[]} */
  #blocks = [];
  #isCut = false;
  #isComplete = false;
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
    this.#draw = draw;
    void this.#follow();
  }

  close() {
    this.#closed.abort();
  }

  view() {
    const { task, attempt, isAgent, raw } = this.source;
    // Asked before each change, since a scroll event may come only after the next one.
    const shown = this.#element;
    this.#isFollowing = !shown || shown.scrollHeight - shown.scrollTop - shown.clientHeight < FOLLOWING_PX;
    const blocks = this.#blocks.map(
      (block) =>
        (block.view ??= h('span', { key: block.key }, isAgent && !raw ? transcript(block.text) : output(block.text))),
    );
    const cut = `Only the end is shown. \`dogwatch logs ${task} --run ${attempt}\` prints it all.`;
    const note =
      this.#problem ||
      (this.#isCut && cut) ||
      (!blocks.length && (this.#isComplete ? 'It printed nothing.' : 'Nothing yet.'));
    // Read aloud as it came, a log would drown all else.
    const region = {
      key: `${task} ${attempt} ${raw}`,
      role: 'log',
      'aria-live': 'off',
      'aria-label': `Log of attempt ${attempt}`,
    };
    return [
      note && h('p.note', {}, sentence(note)),
      blocks.length > 0 && h('pre.text.log', { ...region, tabindex: 0 }, blocks),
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
          { attempt, offset, wait: true, transcript: (isAgent && !raw) || null },
          seen.signal,
        );
        const bytes = await response.arrayBuffer();
        offset = response.headers.get('dogwatch-next-offset') ?? offset;
        this.#isComplete = response.headers.get('dogwatch-complete') === 'true';
        this.#append(decoder.decode(bytes, { stream: !this.#isComplete }));
        this.#problem = '';
        if (bytes.byteLength >= BACKLOG_BYTES) rest = 0;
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

  /**
   * Only the last block is ever drawn again. The others end with a line, so none splits an escape.
   * @param {string} text
   */
  #append(text) {
    const last = this.#blocks.pop() ?? { key: 0, text: '' };
    let [key, rest] = [last.key, last.text + text];
    while (rest) {
      const fits = rest.length <= MAX_BLOCK_LETTERS;
      const end = fits ? rest.length : rest.lastIndexOf('\n', MAX_BLOCK_LETTERS) + 1 || wholeLetters(rest);
      this.#blocks.push({ key: key++, text: rest.slice(0, end) });
      rest = rest.slice(end);
    }
    let kept = this.#blocks.reduce((sum, block) => sum + block.text.length, 0);
    while (kept > MAX_LETTERS_KEPT) {
      kept -= this.#blocks.shift()?.text.length ?? kept;
      this.#isCut = true;
    }
  }
}

/**
 * Where to break a long line without parting a surrogate pair.
 * @param {string} line
 */
function wholeLetters(line) {
  return MAX_BLOCK_LETTERS + Number((line.codePointAt(MAX_BLOCK_LETTERS - 1) ?? 0) > 0xffff);
}

/**
 * Escapes stay in the text, and are only set fainter than the words between them.
 * @param {string} text
 * @returns {Child}
 */
function output(text) {
  return text.split(ESCAPES).map((part, index) => (index % 2 ? h('span.escape', {}, part) : part));
}

/**
 * @param {string} text
 * @returns {Child}
 */
function transcript(text) {
  return text.split(/(?<=\n)/).map((line) => {
    const voice = VOICES.find(([start]) => line.startsWith(start));
    return voice ? h(`span.${voice[1]}`, {}, line) : output(line);
  });
}
