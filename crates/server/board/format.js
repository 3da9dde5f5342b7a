// Values as people read them.

/** @import { OsText, Task, Usage } from './shapes.js' */

const EXACT = new Intl.NumberFormat('en');
const COMPACT = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: 'medium', hourCycle: 'h23' });
const DAY = new Intl.DateTimeFormat(undefined, { month: 'short', day: 'numeric' });

/**
 * The seconds in each unit of the API's durations.
 * @type {Record<string, number>}
 */
const SECONDS = { year: 31_557_600, month: 2_630_016, day: 86_400, h: 3600, m: 60, s: 1, ms: 0.001 };

/** @param {number} number */
export const exact = (number) => EXACT.format(number);

/** @param {number} number */
export const compact = (number) => COMPACT.format(number);

/** @param {number} cost */
export const dollars = (cost) => (cost > 0 && cost < 0.005 ? '<$0.01' : `$${cost.toFixed(2)}`);

/**
 * @param {number} number
 * @param {string} noun
 */
export const counted = (number, noun) => `${exact(number)} ${noun}${number === 1 ? '' : 's'}`;

/**
 * The cost if it is known, and else the tokens.
 * @param {Usage} usage
 */
export function spent({ cost, input_tokens, output_tokens }) {
  return cost === null ? `${compact(input_tokens + output_tokens)} tokens` : dollars(cost);
}

/**
 * In at most two units.
 * @param {number} length in seconds
 */
export function duration(length) {
  if (length < 1) return `${Math.floor(Math.max(length, 0) * 1000)}ms`;
  const whole = Math.floor(length);
  if (whole < 60) return `${whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${whole % 60}s`;
  if (whole < 86_400) return `${Math.floor(whole / 3600)}h ${Math.floor(whole / 60) % 60}m`;
  return `${Math.floor(whole / 86_400)}d ${Math.floor(whole / 3600) % 24}h`;
}

/**
 * Reads one of the API's durations, such as `2m 5s 120ms`.
 * @param {string} text
 */
export function seconds(text) {
  const parts = [...text.matchAll(/([\d.]+)(year|month|day|[a-zµ]+)/g)];
  return parts.reduce((sum, [, number, unit = '']) => sum + Number(number) * (SECONDS[unit] ?? 0), 0);
}

/**
 * Rounds such a duration.
 * @param {string} text
 */
export const span = (text) => duration(seconds(text));

/**
 * @param {string} start
 * @param {string | null} end now, if null
 */
export function between(start, end) {
  return duration(((end ? Date.parse(end) : Date.now()) - Date.parse(start)) / 1000);
}

/** @param {string} time */
export function ago(time) {
  const age = (Date.now() - Date.parse(time)) / 1000;
  return age < 60 ? 'just now' : `${duration(age).split(' ')[0]} ago`;
}

/**
 * In the reader's time zone, with the day unless that is today.
 * @param {string | number} time
 */
export function moment(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? CLOCK.format(date) : `${DAY.format(date)}, ${CLOCK.format(date)}`;
}

/**
 * With the zone's name. The browser may not know the daemon's zone, and then gives the reader's.
 * @param {string} time
 * @param {string} zone
 */
export function momentIn(time, zone) {
  const timeZone = zone === 'UTC' || Intl.supportedValuesOf('timeZone').includes(zone) ? zone : undefined;
  const parts = /** @type {const} */ ({ month: 'short', day: 'numeric', hour: '2-digit', minute: '2-digit' });
  return new Date(time).toLocaleString(undefined, { ...parts, hourCycle: 'h23', timeZone, timeZoneName: 'short' });
}

/** @param {OsText} text */
export function osText(text) {
  return typeof text === 'string' ? text : new TextDecoder().decode(new Uint8Array(text));
}

/**
 * As it would be typed into a shell.
 * @param {Pick<Task, 'command' | 'is_shell_text'>} task
 */
export function commandLine({ command, is_shell_text }) {
  const words = (command ?? []).map(osText);
  if (is_shell_text) return words.at(-1) ?? '';
  return words.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(' ');
}
