// Which tasks go where on the board.

/** @import { Plan } from './lane.js' */

/** @typedef {{ name: string, empty: string, lanes: Plan[] }} Column */

/** @type {Plan} */
const REVIEW = { look: 'review', statuses: ['review'], needsYou: true };
/** @type {Plan} */
const BLOCKED = { look: 'blocked', statuses: ['blocked'], needsYou: true };
/** @type {Plan} */
const STUCK = { look: 'stuck', statuses: ['in_progress'], alert: true, needsYou: true };

/** The columns of the whole board, each under the value that it has in the status filter. */
export const COLUMNS = new Map(
  /** @type {[string, Column][]} */ ([
    ['needs_you', { name: 'Needs you', empty: 'Nothing needs you.', lanes: [REVIEW, ...[BLOCKED, STUCK].map(once)] }],
    ['in_progress', alone('In progress', { look: 'in_progress', statuses: ['in_progress'], alert: false })],
    ['todo', alone('Queued', { look: 'todo', statuses: ['todo'], byPriority: true })],
    ['ended', alone('Finished', { look: 'done', statuses: ['done', 'cancelled', 'skipped'], hasEnded: true })],
  ]),
);

/** The parts of those columns that can be shown alone. */
export const PARTS = new Map([
  ['review', alone('In review', REVIEW)],
  ['blocked', alone('Blocked', BLOCKED)],
  ['stuck', alone('Stuck', STUCK)],
  ['done', alone('Done', { look: 'done', statuses: ['done'], hasEnded: true })],
  ['cancelled', alone('Cancelled', { look: 'cancelled', statuses: ['cancelled'], hasEnded: true })],
  ['skipped', alone('Skipped', { look: 'skipped', statuses: ['skipped'], hasEnded: true })],
]);

/**
 * @param {string} name
 * @param {Plan} lane
 * @returns {Column}
 */
function alone(name, lane) {
  return { name, empty: `Nothing is ${name.toLowerCase()}.`, lanes: [lane] };
}

/**
 * @param {Plan} lane
 * @returns {Plan} with one card for each incident
 */
function once(lane) {
  return { ...lane, incidents: true };
}
