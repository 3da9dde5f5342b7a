// A daemon in a scratch home, driven through the command line.

import assert from 'node:assert/strict';
import { execFile, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';

/** Generous, for a busy machine. Only a test that fails waits this long. */
export const DEADLINE_MS = 30_000;

export const PROGRAM = process.env.DOGWATCH_PROGRAM ?? join(cargoTarget(), 'debug', 'dogwatch');

export class Daemon {
  #folder = mkdtempSync(join(tmpdir(), 'board-'));
  #options = {
    cwd: join(this.#folder, 'work'),
    env: {
      PATH: process.env.PATH,
      HOME: this.#folder,
      DOGWATCH_HOME: join(this.#folder, 'home'),
      DOGWATCH_AUTOSTART: '0',
    },
    maxBuffer: Infinity,
  };
  #address = '127.0.0.1:0';
  /** @type {import('node:child_process').ChildProcess} */
  #process;
  /** The link that signs in. */
  link = '';

  /** @param {string} config */
  constructor(config = '') {
    mkdirSync(this.#options.cwd);
    mkdirSync(this.#options.env.DOGWATCH_HOME, { mode: 0o700 });
    this.write('../home/config.toml', config);
  }

  get origin() {
    return new URL(this.link).origin;
  }

  /** A second start is on the port of the first. */
  async start() {
    this.#process = spawn(PROGRAM, ['serve', '--listen', this.#address], { ...this.#options, stdio: 'ignore' });
    await once(this.#process, 'spawn');
    await eventually(async () => (this.link = await this.run('ui')));
    this.#address = new URL(this.link).host;
  }

  /** Starts it as a client does, with no address, and asks for no link. */
  async startUnasked() {
    this.#process = spawn(PROGRAM, ['serve'], { ...this.#options, stdio: 'ignore' });
    await once(this.#process, 'spawn');
  }

  /** Has the example of an agent loop serve the home instead. Each line for the result is a reply of its model. */
  async startExample() {
    const [program, home] = [join(dirname(PROGRAM), 'example-agent-loop'), this.#options.env.DOGWATCH_HOME];
    this.#process = spawn(program, [home, 'true'], { ...this.#options, stdio: ['pipe', 'ignore', 'ignore'] });
    await eventually(async () => (this.link = await this.run('ui')));
    return this.#process.stdin;
  }

  async kill() {
    if (this.#process.kill('SIGKILL')) await once(this.#process, 'exit');
  }

  /** Runs outlive a daemon, so they are ended first. */
  async remove() {
    if (this.#process.killed || this.#process.exitCode !== null) await this.start();
    await this.run('cancel', '--status', 'todo,in_progress,review,blocked');
    const exited = once(this.#process, 'exit');
    await this.run('shutdown', '--drain');
    await exited;
    rmSync(this.#folder, { recursive: true, force: true, maxRetries: 5 });
  }

  /**
   * Gives what a command prints, and throws if it fails.
   * @param {string[]} words
   */
  async run(...words) {
    return (await promisify(execFile)(PROGRAM, words, this.#options)).stdout.trim();
  }

  /** @param {string} line */
  shell(line) {
    return execFileSync('sh', ['-ec', line], { ...this.#options, encoding: 'utf8' });
  }

  /** Makes a repository of the folder that tasks run in, with the files that it holds. */
  commitAll() {
    this.shell('git init -qb main; git config user.name test; git config user.email test@example.com');
    this.shell('git add .; git commit -q --allow-empty -m start');
  }

  /**
   * Adds a task, and waits until it has ended or needs a person.
   * @param {string[]} words
   */
  async settle(...words) {
    await this.rest(await this.run('add', ...words));
  }

  /**
   * Runs a shell line in a worktree, and waits until it is in review.
   * @param {string} line
   * @param {string[]} options
   */
  review(line, ...options) {
    return this.settle('--worktree', '--review', ...options, '--shell', line);
  }

  /** @param {number | string} id */
  async rest(id) {
    await this.run('wait', `${id}`).catch((error) => assert.ok([1, 3].includes(error.code), error));
  }

  /** @param {number} id */
  async task(id) {
    return JSON.parse(await this.run('show', `${id}`, '--json'));
  }

  /**
   * @param {string} name in the folder that tasks run in
   * @param {string} text
   */
  write(name, text = '') {
    writeFileSync(join(this.#options.cwd, name), text);
  }

  /** @param {string} name */
  read(name) {
    return readFileSync(join(this.#options.cwd, name), 'utf8');
  }
}

/**
 * A shell line that waits for a file, so that the test decides when a task goes on.
 * @param {string} name
 */
export const untilExists = (name) => `until [ -e ${name} ]; do sleep 0.05; done`;

/**
 * Repeats a check until it does not throw.
 * @param {() => unknown} check
 */
export async function eventually(check) {
  for (const deadline = Date.now() + DEADLINE_MS; ; await sleep(50)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

function cargoTarget() {
  const metadata = execFileSync('cargo', ['metadata', '--no-deps', '--format-version=1'], { encoding: 'utf8' });
  return JSON.parse(metadata).target_directory;
}
