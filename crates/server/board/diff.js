// What has changed in a task's worktree.

import { explain, get, Refusal } from './api.js';
import { comment, commentsOn, nameOf } from './comments.js';
import { h } from './dom.js';
import { counted, exact } from './format.js';
import { hunks, partsOf } from './hunks.js';
import { sentence } from './marks.js';
import { treesShown } from './review.js';

/** @import { Place } from './comments.js' */
/** @import { Child } from './dom.js' */
/** @import { Card, Diff, FileChange } from './shapes.js' */

/** Each read runs git, so work in progress is looked at only this often. */
const REREAD_MS = 5000;
/** Files are open from the start until they hold this many lines together. */
const MAX_LINES_OPEN = 1500;
/** A long line counts as one for each so many letters. */
const LINE_LETTERS = 120;
/** So many lines are added for a file that takes a request of its own, so that few such open by themselves. */
const LINES_A_REQUEST = 30;
/** How many are shown at first, and how many more with each request. */
const [LINES_A_STEP, FILES_A_STEP] = [2000, 500];

export class DiffPanel {
  #task;
  #draw;
  /** @type {Card | undefined} */
  #card;
  /** @type {Diff | undefined} */
  #diff;
  /**
   * Each file's lines, or a note in their place. A file that the patch was cut before is read when it is opened.
   * @type {Map<string, string[] | string>}
   */
  #lines = new Map();
  #problem = '';
  #read = { version: -1, at: 0 };
  /**
   * How many lines the reader wants of the files that they have opened or closed.
   * @type {Map<string, number>}
   */
  #wanted = new Map();
  #filesWanted = FILES_A_STEP;
  /** @type {{ view: Child, comments: string } | undefined} */
  #drawn;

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
  async read(card, signal) {
    const { version, task } = card;
    const isOpen = !task.ended_at || task.work?.place.kind === 'unmerged';
    const mayHaveChanged = isOpen && performance.now() > this.#read.at + REREAD_MS;
    if (version === this.#read.version && !mayHaveChanged) return;
    try {
      /** @type {Diff} */
      const diff = await get(`tasks/${this.#task}/diff`, {}, signal);
      if (diff.tree !== this.#diff?.tree || diff.from !== this.#diff.from) this.#take(diff);
      if (diff.tree && !['todo', 'in_progress'].includes(task.status)) treesShown.set(task.id, diff.tree);
      this.#problem = '';
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      this.#problem = error.message;
    }
    if (version !== this.#read.version) this.#drawn = undefined;
    [this.#card, this.#read] = [card, { version, at: performance.now() }];
  }

  view() {
    const [card, diff] = [this.#card, this.#diff];
    if (this.#problem || !card || !diff) return h('p.note', {}, sentence(this.#problem || 'Reading…'));
    const comments = JSON.stringify(commentsOn(card));
    if (this.#drawn?.comments !== comments) this.#drawn = { view: this.#describe(card, diff), comments };
    return this.#drawn.view;
  }

  /** @param {Diff} diff */
  #take(diff) {
    const parts = partsOf(diff.patch ?? '');
    if (diff.truncated) parts.pop();
    this.#lines = new Map(parts.map((lines, index) => [diff.files[index]?.path ?? '', lines]));
    [this.#diff, this.#drawn] = [diff, undefined];
  }

  #redraw() {
    this.#drawn = undefined;
    this.#draw();
  }

  /** @param {string} path */
  async #fetch(path) {
    const [lines, shown] = [this.#lines, this.#diff];
    lines.set(path, 'Reading…');
    try {
      /** @type {Diff} */
      const diff = await get(`tasks/${this.#task}/diff`, { file: path });
      const part = diff.truncated ? undefined : partsOf(diff.patch ?? '')[0];
      const whole = part ?? `This file cannot be shown here; see \`dogwatch diff ${this.#task}\`.`;
      lines.set(path, diff.tree === shown?.tree ? whole : 'The work has changed, and is being read again…');
    } catch (error) {
      lines.set(path, `This file cannot be read: ${explain(error)}.`);
    }
    this.#redraw();
  }

  /**
   * @param {Card} card
   * @param {Diff} diff
   */
  #describe(card, { worktree, files }) {
    let room = MAX_LINES_OPEN;
    const sections = files.slice(0, this.#filesWanted).map((file) => {
      const size = sizeOf(file, this.#lines.get(file.path));
      const fits = size <= room;
      if (fits) room -= size;
      return this.#file(card, file, this.#wanted.get(file.path) ?? (fits ? LINES_A_STEP : 0));
    });
    const changed = `${counted(files.length, 'file')} changed on \`${worktree.branch}\`, against \`${worktree.base}\`.`;
    const comments = takesComments(card) ? commentsOn(card) : [];
    // One whose line has changed since shows only here.
    const listed = comments.map((it) =>
      h('button.link', { onclick: () => comment(card, it).then(this.#draw) }, nameOf(it)),
    );
    const advice = comments.length
      ? [` Reject sends ${counted(comments.length, 'comment')} back:`, listed]
      : ' Choose a line’s number to comment on it.';
    const note = h('p.note', {}, sentence(changed), takesComments(card) && files.length > 0 && advice);
    const more = this.#more(files.length - sections.length, 'file', () => (this.#filesWanted += FILES_A_STEP));
    return h('div.diff', {}, note, sections, more);
  }

  /**
   * @param {Card} card
   * @param {FileChange} file
   * @param {number} wanted how many of its lines are shown
   */
  #file(card, { path, renamed_from, added, removed }, wanted) {
    const open = wanted > 0;
    /** @param {{ target: HTMLDetailsElement }} event */
    const ontoggle = ({ target }) => {
      if (target.open === open) return;
      this.#wanted.set(path, target.open ? LINES_A_STEP : 0);
      this.#redraw();
    };
    const counts =
      added === null || removed === null
        ? h('span.faint', {}, 'binary')
        : [h('span.gain', {}, `+${exact(added)}`), h('span.loss', {}, `−${exact(removed)}`)];
    const summary = h('summary', {}, h('span.path', {}, renamed_from && `${renamed_from} → `, path), counts);
    return h('details', { key: path, open, ontoggle }, summary, open && this.#content(card, path, wanted));
  }

  /**
   * @param {Card} card
   * @param {string} path
   * @param {number} wanted
   */
  #content(card, path, wanted) {
    if (!this.#lines.has(path)) void this.#fetch(path);
    const lines = this.#lines.get(path) ?? [];
    if (typeof lines === 'string') return h('p.note', {}, sentence(lines));
    const onComment = (/** @type {Place} */ place) => comment(card, place).then(this.#draw);
    return [
      hunks(path, lines.slice(0, wanted), takesComments(card) ? { comments: commentsOn(card), onComment } : undefined),
      this.#more(lines.length - wanted, 'line', () => this.#wanted.set(path, wanted * 2)),
    ];
  }

  /**
   * @param {number} left
   * @param {string} noun
   * @param {() => unknown} widen
   */
  #more(left, noun, widen) {
    const onclick = () => {
      widen();
      this.#redraw();
    };
    return left > 0 && h('p.note', {}, `${counted(left, `more ${noun}`)} `, h('button', { onclick }, 'Show more'));
  }
}

/** @param {Card} card */
const takesComments = ({ task }) => task.status === 'review';

/**
 * How many rows a file takes.
 * @param {FileChange} file
 * @param {string[] | string | undefined} lines
 */
function sizeOf({ added, removed }, lines) {
  if (Array.isArray(lines)) return lines.reduce((sum, line) => sum + Math.ceil(line.length / LINE_LETTERS), 0);
  return (added ?? 0) + (removed ?? 0) + LINES_A_REQUEST;
}
