// What has changed in a task's worktree.

import { get, Refusal } from './api.js';
import { h } from './dom.js';
import { counted, exact } from './format.js';
import { sentence } from './marks.js';

/** @import { Child } from './dom.js' */
/** @import { Card, Diff, FileChange } from './shapes.js' */

/** Each read runs git, so work in progress is looked at only this often. */
const REREAD_MS = 5000;
/** Files are open from the start until they hold this many lines together. */
const MAX_LINES_OPEN = 1500;
const MAX_LINES_A_FILE = 5000;
const MAX_FILES = 500;

export class DiffPanel {
  #task;
  #draw;
  /** @type {Diff | undefined} */
  #diff;
  #problem = '';
  #read = { version: -1, at: 0 };
  /**
   * The files that the reader has opened or closed.
   * @type {Map<string, boolean>}
   */
  #opened = new Map();
  /** @type {Child} */
  #view;

  /**
   * @param {number} task
   * @param {() => void} draw
   */
  constructor(task, draw) {
    this.#task = task;
    this.#draw = draw;
  }

  /**
   * @param {Card} card
   * @param {AbortSignal} signal
   */
  async read({ version, task }, signal) {
    const mayHaveChanged = !task.ended_at && performance.now() > this.#read.at + REREAD_MS;
    if (version === this.#read.version && !mayHaveChanged) return;
    try {
      /** @type {Diff} */
      const diff = await get(`tasks/${this.#task}/diff`, {}, signal);
      if (diff.patch !== this.#diff?.patch) [this.#diff, this.#view] = [diff, undefined];
      this.#problem = '';
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      this.#problem = error.message;
    }
    this.#read = { version, at: performance.now() };
  }

  view() {
    if (this.#problem || !this.#diff) return h('p.note', {}, sentence(this.#problem || 'Reading…'));
    return (this.#view ??= this.#describe(this.#diff));
  }

  /** @param {Diff} diff */
  #describe({ worktree, files, patch, truncated }) {
    const parts = partsOf(patch ?? '');
    let room = MAX_LINES_OPEN;
    const sections = files.slice(0, MAX_FILES).map((file, index) => {
      const lines = parts[index] ?? [];
      const fits = lines.length <= room;
      if (fits) room -= lines.length;
      return this.#file(file, lines, this.#opened.get(file.path) ?? fits);
    });
    const changed = `${counted(files.length, 'file')} changed on \`${worktree.branch}\`, against \`${worktree.base}\`.`;
    const isCut = truncated || files.length > MAX_FILES;
    return h('div.diff', {}, h('p.note', {}, sentence(changed), isCut && [' ', this.#cutNote()]), sections);
  }

  /**
   * @param {FileChange} file
   * @param {string[]} lines
   * @param {boolean} open
   */
  #file({ path, renamed_from, added, removed }, lines, open) {
    /** @param {{ target: HTMLDetailsElement }} event */
    const ontoggle = ({ target }) => {
      if (target.open === open) return;
      this.#opened.set(path, target.open);
      this.#view = undefined;
      this.#draw();
    };
    const counts =
      added === null || removed === null
        ? h('span.faint', {}, 'binary')
        : [h('span.gain', {}, `+${exact(added)}`), h('span.loss', {}, `−${exact(removed)}`)];
    return h(
      'details',
      { key: path, open, ontoggle },
      h('summary', {}, h('span.path', {}, renamed_from && `${renamed_from} → `, path), counts),
      open && h('div.hunks', {}, numbered(lines.slice(0, MAX_LINES_A_FILE))),
      open && lines.length > MAX_LINES_A_FILE && h('p.note', {}, this.#cutNote()),
    );
  }

  #cutNote() {
    return sentence(`This is too large to show whole; see \`dogwatch diff ${this.#task}\`.`);
  }
}

/**
 * The lines of a patch, file by file. A file that changed its type comes twice under one heading.
 * @param {string} patch
 */
function partsOf(patch) {
  /** @type {string[][]} */
  const parts = [];
  for (const line of patch.split('\n')) {
    if (line.startsWith('diff --git ') && line !== parts.at(-1)?.[0]) parts.push([]);
    if (line) parts.at(-1)?.push(line);
  }
  return parts;
}

/** @param {string[]} lines */
function numbered(lines) {
  let [before, after, isInHunk] = [0, 0, false];
  /** @type {(look: string, line: string, old?: number | false, now?: number | false) => Child} */
  const row = (look, line, old, now) =>
    h(
      `div.${look}`,
      {},
      [old, now].map((number) => h('span.number', { 'aria-hidden': true }, number)),
      h('span', {}, line),
    );
  return lines.map((line) => {
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    if (hunk) [before, after, isInHunk] = [Number(hunk[1]), Number(hunk[2]), true];
    else if (line.startsWith('diff --git ')) isInHunk = false;
    // Of a heading, only what the summary does not say is shown, such as a change of mode.
    if (!isInHunk) return !/^(diff|index|---|\+\+\+|rename|similarity) /.test(line) && row('hunk', line);
    if (hunk || line.startsWith('\\')) return row('hunk', line);
    const look = line.startsWith('+') ? 'added' : line.startsWith('-') ? 'removed' : 'same';
    return row(look, line, look !== 'added' && before++, look !== 'removed' && after++);
  });
}
