// Requests to the daemon that served the page, with the stored token.

import { recall } from './stored.js';

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

/** A connection can die without a word, and a read that never ends would stop all updates. */
const READ_TIMEOUT_MS = 30_000;

/** The daemon answered, and said no. Any other error means that it was not reached. */
export class Refusal extends Error {
  /** True if the request was carried out for some of its tasks. */
  isPartial = false;

  /**
   * @param {number} status
   * @param {string} message
   * @param {string} [code]
   */
  constructor(status, message, code) {
    super(message);
    this.code = code;
    this.status = status;
  }
}

/**
 * @param {unknown} error
 * @param {number} status
 */
export const isRefusal = (error, status) => error instanceof Refusal && error.status === status;

/** @param {unknown} error */
export const explain = (error) => (error instanceof Refusal ? error.message : 'the daemon did not answer');

/**
 * @param {string} route below `/v1/`
 * @param {Query} query
 * @param {RequestInit} [init]
 * @throws {Refusal}
 */
export async function request(route, query, init) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== null && value !== '');
  const search = new URLSearchParams(given.map(([name, value]) => [name, `${value}`]));
  const headers = { authorization: `Bearer ${recall('token')}`, ...init?.headers };
  const response = await fetch(`v1/${route}${search.size ? '?' : ''}${search}`, {
    cache: 'no-store',
    ...init,
    headers,
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Refusal(
    response.status,
    body?.error?.message ?? `the answer had status ${response.status}`,
    body?.error?.code,
  );
}

/**
 * @param {string} route
 * @param {Query} [query]
 * @param {AbortSignal} [signal]
 */
export function read(route, query = {}, signal) {
  const timeout = AbortSignal.timeout(READ_TIMEOUT_MS);
  return request(route, query, { signal: signal ? AbortSignal.any([signal, timeout]) : timeout });
}

/**
 * @template T
 * @param {Parameters<typeof read>} what
 * @returns {Promise<T>}
 */
export async function get(...what) {
  return (await read(...what)).json();
}

/**
 * @template T
 * @param {string} route
 * @param {object} body
 * @param {{ headers?: Record<string, string>, method?: string | undefined, query?: Query }} [options]
 * @returns {Promise<T>}
 */
export async function post(route, body, { headers, method = 'POST', query = {} } = {}) {
  const init = { method, headers: { 'content-type': 'application/json', ...headers }, body: JSON.stringify(body) };
  return (await request(route, query, init)).json();
}
