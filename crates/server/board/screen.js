// The lines of a log as a terminal would leave them, from the texts and commands that the daemon has parsed.

import { h } from './dom.js';
import { Pen } from './pen.js';

/** @import { Child, View } from './dom.js' */

/** @typedef {string | [command: string, numbers: number[]]} Part */
/** @typedef {{ letters: string[], looks: string[] }} Line */

const MAX_LETTERS_KEPT = 200_000;
const MAX_LINES_KEPT = 10_000;
/** A line that is longer is broken, so that it too can be dropped from the start. */
const MAX_LINE_LETTERS = 8000;
/** A command reaches only the last lines, as on a screen of this size. */
const [ROWS, COLUMNS] = [100, 500];
/** Lines are drawn in blocks, and only a block that has changed is drawn again. */
const BLOCK_LINES = 64;

/** The marks with which a transcript's lines begin. */
const VOICES = Object.entries({
  '$ ': 'call',
  '  | ': 'faint',
  '~ ': 'thought',
  '! ': 'warning',
  '? ': 'warning',
  '> ': 'told',
  '-- ': 'faint',
});

export class Screen {
  /** @type {Line[]} */
  #lines = [{ letters: [], looks: [] }];
  /** How many lines were dropped from the start. */
  dropped = 0;
  #row = 0;
  #column = 0;
  /** A place to come back to, with its line counted from the log's start. */
  #saved = { line: -1, column: 0 };
  #pen = new Pen();
  /** @type {Map<number, View>} */
  #blocks = new Map();
  #isTranscript;

  /** @param {boolean} isTranscript then a line's mark gives it its look */
  constructor(isTranscript) {
    this.#isTranscript = isTranscript;
  }

  get isEmpty() {
    return this.#lines.length === 1 && !this.#line.letters.length;
  }

  /** @param {Part[]} parts */
  write(parts) {
    const first = this.#top;
    for (const part of parts) {
      if (typeof part === 'string') for (const letter of part) this.#put(letter);
      else this.#obey(...part);
    }
    const changed = Math.floor((this.dropped + first) / BLOCK_LINES);
    for (const key of this.#blocks.keys()) if (key >= changed) this.#blocks.delete(key);
    this.#dropTheStart();
  }

  view() {
    const [views, end] = [/** @type {View[]} */ ([]), this.dropped + this.#lines.length];
    for (let key = Math.floor(this.dropped / BLOCK_LINES); key * BLOCK_LINES < end; key++) {
      const view = this.#blocks.get(key) ?? this.#block(key);
      this.#blocks.set(key, view);
      views.push(view);
    }
    return views;
  }

  get #line() {
    return (this.#lines[this.#row] ??= { letters: [], looks: [] });
  }

  get #top() {
    return Math.max(this.#lines.length - ROWS, 0);
  }

  /** @param {string} letter */
  #put(letter) {
    if (letter === '\n' || this.#column >= MAX_LINE_LETTERS) {
      [this.#row, this.#column] = [this.#row + 1, 0];
    }
    const { letters, looks } = this.#line;
    if (letter === '\r') this.#moveTo(0);
    else if (letter === '\b') this.#moveTo(this.#column - 1);
    else if (letter !== '\n') {
      while (letters.length < this.#column) looks[letters.push(' ') - 1] = '';
      letters[this.#column] = letter;
      looks[this.#column++] = this.#pen.look;
    }
  }

  /** @param {number} column */
  #moveTo(column) {
    this.#column = Math.max(Math.min(column, Math.max(this.#line.letters.length, COLUMNS)), 0);
  }

  /**
   * @param {string} command
   * @param {number[]} numbers
   */
  #obey(command, numbers) {
    const [way = 0] = numbers;
    const count = way || 1;
    if (command === 'm') this.#pen.change(numbers);
    else if (command === 'C') this.#moveTo(this.#column + count);
    else if (command === 'D') this.#moveTo(this.#column - count);
    else if (command === 'G') this.#moveTo(count - 1);
    else if (command === 'K') this.#erase(way);
    else if (command === 's') this.#saved = { line: this.dropped + this.#row, column: this.#column };
    else if (command === 'u') {
      const row = this.#saved.line - this.dropped;
      if (row >= this.#top) [this.#row, this.#column] = [row, this.#saved.column];
    } else if (command === 'J') {
      // Only what lies below is erased. A log is a record, so clearing the screen clears nothing.
      if (way) return;
      this.#erase(0);
      for (const line of this.#lines.slice(this.#row + 1)) line.letters.length = line.looks.length = 0;
    } else {
      const row = this.#row + ('AF'.includes(command) ? -count : count);
      this.#row = Math.max(Math.min(row, this.#lines.length - 1), this.#top);
      if ('EF'.includes(command)) this.#column = 0;
    }
  }

  /** @param {number} way 0 for the rest of the line, 1 for its start, 2 for all of it */
  #erase(way) {
    const { letters, looks } = this.#line;
    if (way === 1) {
      letters.fill(' ', 0, this.#column + 1);
      looks.fill('', 0, this.#column + 1);
    } else {
      letters.length = looks.length = Math.min(letters.length, way ? 0 : this.#column);
    }
  }

  #dropTheStart() {
    let [count, kept] = [0, this.#lines.reduce((sum, line) => sum + line.letters.length + 1, 0)];
    while (kept > MAX_LETTERS_KEPT || this.#lines.length - count > MAX_LINES_KEPT) {
      kept -= (this.#lines[count++]?.letters.length ?? kept) + 1;
    }
    if (!count) return;
    this.#lines.splice(0, count);
    [this.dropped, this.#row] = [this.dropped + count, Math.max(this.#row - count, 0)];
    for (const key of this.#blocks.keys()) if (key * BLOCK_LINES < this.dropped) this.#blocks.delete(key);
  }

  /** @param {number} key */
  #block(key) {
    const start = key * BLOCK_LINES - this.dropped;
    const lines = this.#lines.slice(Math.max(start, 0), start + BLOCK_LINES).map((line) => {
      const [text, voice] = [stretches(line), this.#isTranscript && voiceOf(line)];
      return [voice ? h(`span.${voice[1]}`, {}, text) : text, line !== this.#lines.at(-1) && '\n'];
    });
    return h('span', { key }, lines);
  }
}

/** @param {Line} line */
function voiceOf({ letters }) {
  const start = letters.slice(0, 4).join('');
  return VOICES.find(([mark]) => start.startsWith(mark));
}

/**
 * Joins the letters that look alike.
 * @param {Line} line
 */
function stretches({ letters, looks }) {
  /** @type {Child[]} */
  const found = [];
  for (let [start, end] = [0, 1]; start < letters.length; end++) {
    if (end < letters.length && looks[end] === looks[start]) continue;
    const [text, look] = [letters.slice(start, end).join(''), looks[start]];
    found.push(look ? h('span', { class: look }, text) : text);
    start = end;
  }
  return found;
}
