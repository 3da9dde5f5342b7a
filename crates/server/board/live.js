// Keeps a page fresh. The event stream only says that something has changed; what is shown is always
// read anew, so no event can be missed or misapplied, and a flood of them costs one read at a time.

import { request } from './api.js';
import { sleep, whileSeen } from './waiting.js';

/** After a read, the next waits this long, or this many times as long as that one took. */
const MIN_REST_MS = 250;
const REST_PER_READ = 3;
/** Some things change with no event: the time since a run's last progress, or an alert that clears. */
const TICK_MS = 3000;
const HIDDEN_TICK_MS = 20_000;
const RECONNECT_MS = 1000;
/** The daemon writes a comment to a quiet stream every 15 seconds. */
const MAX_SILENCE_MS = 40_000;

export class Live {
  #stopped = new AbortController();
  #news = new AbortController();
  #haste = new AbortController();
  /** @type {number | undefined} */
  #lastEvent;

  /** @param {() => Promise<number | undefined>} read gives the latest event's id, unless it failed */
  constructor(read) {
    void this.#keepReading(read);
    void this.#keepListening();
  }

  /** Reads again at once, for a person who waits to see it. */
  hurry() {
    this.#haste.abort();
    this.#news.abort();
  }

  stop() {
    this.#stopped.abort();
    this.hurry();
  }

  /** @param {() => Promise<number | undefined>} read */
  async #keepReading(read) {
    while (!this.#stopped.signal.aborted) {
      [this.#news, this.#haste] = [new AbortController(), new AbortController()];
      const started = performance.now();
      this.#lastEvent = await read();
      const took = performance.now() - started;
      await sleep(Math.min(Math.max(MIN_REST_MS, took * REST_PER_READ), TICK_MS), this.#haste.signal);
      const tick = this.#lastEvent === undefined ? RECONNECT_MS : TICK_MS;
      await sleep(document.hidden ? HIDDEN_TICK_MS : tick, this.#news.signal);
    }
  }

  async #keepListening() {
    const { signal } = this.#stopped;
    while (!signal.aborted) {
      const seen = await whileSeen(signal);
      const after = this.#lastEvent;
      if (after !== undefined) {
        // The read that follows finds out why the stream ended, and says so.
        await this.#listen(after, seen).catch(() => {});
        this.#news.abort();
      }
      seen.abort();
      await sleep(after === undefined ? MIN_REST_MS : RECONNECT_MS, signal);
    }
  }

  /**
   * @param {number} after
   * @param {AbortController} connection
   */
  async #listen(after, connection) {
    const response = await request('events/stream', { after }, { signal: connection.signal });
    const reader = response.body?.getReader();
    while (reader) {
      const silence = setTimeout(() => connection.abort(), MAX_SILENCE_MS);
      const { done } = await reader.read().finally(() => clearTimeout(silence));
      if (done) return;
      this.#news.abort();
    }
  }
}
