// Starts the board, and joins its parts: the address picks a page, reads fill it, and `draw` shows it.

import { here, link, takeToken } from './address.js';
import { explain, get, isRefusal } from './api.js';
import { BoardPage } from './board-page.js';
import { render } from './dom.js';
import { focusPage, focusTask, keepingFocus } from './focus.js';
import { onKey } from './keys.js';
import { Live } from './live.js';
import { acted, dropSecondClick } from './report.js';
import { SchedulesPage } from './schedules-page.js';
import { applyTheme, needingYou, shell } from './shell.js';
import { signIn, signInPage, WRONG_TOKEN } from './sign-in.js';
import { recall, remember } from './stored.js';
import { TaskPage } from './task-page.js';
import { visible } from './visible.js';

/** @import { Child } from './dom.js' */
/** @import { Selection } from './selection.js' */
/** @import { Card, Overview } from './shapes.js' */
/** @import { Outage } from './shell.js' */

/**
 * What a page may ask for.
 * @typedef {object} Host
 * @property {() => void} draw
 * @property {() => void} hurry read again at once
 * @property {() => string} boardLink with the filters that were last set
 */

/**
 * @typedef {object} Page
 * @property {(overview: Overview, isAwaited: boolean) => Promise<void>} read
 * @property {(overview: Overview) => Child} view
 * @property {() => string} title
 * @property {(id: number | undefined) => Card[]} cardsFor what a key may act on, with the focus on this task
 * @property {Selection} [selection]
 * @property {() => void} [drawn]
 * @property {() => void} close
 */

const root = /** @type {HTMLElement} */ (document.getElementById('app'));
/** @type {Host} */
const host = { draw, hurry, boardLink: () => board.link() };
/** It is kept while another page is open, so that the way back is instant. */
let board = new BoardPage(host);
/** @type {Page} */
let page = board;
/** @type {Live | undefined} absent while signed out */
let live;
/** @type {Overview | undefined} */
let overview;
/** @type {Outage | undefined} */
let outage;
/** @type {string | undefined} */
let signInProblem;
let isAwaited = false;

applyTheme();
addEventListener('hashchange', arrive);
addEventListener('keydown', (event) => live && onKey(event, page));
addEventListener('click', dropSecondClick, { capture: true });
// Another tab has signed in or out.
addEventListener('storage', ({ key }) => key === 'dogwatch.token' && navigate());
document.addEventListener('visibilitychange', hurry);
acted.addEventListener('change', hurry);
arrive();

function arrive() {
  const token = takeToken();
  if (token === null) navigate();
  else void offer(token);
}

/** @param {string} token */
async function offer(token) {
  signInProblem = await signIn(token);
  navigate();
}

/** @param {string} [problem] */
function signOut(problem) {
  remember('token', null);
  if (!problem) remember('comments', null);
  signInProblem = problem;
  navigate();
}

function navigate() {
  const left = page;
  left.close();
  if (!recall('token')) {
    live?.stop();
    live = overview = outage = undefined;
    page = board = new BoardPage(host);
    return draw();
  }
  const { path, settings } = here();
  const id = /^tasks\/(\d{1,15})$/.exec(path)?.[1];
  if (id) page = new TaskPage(Number(id), settings, host);
  else page = path === 'schedules' ? new SchedulesPage() : board;
  if (page === board) board.open(settings);
  if (live) hurry();
  else live = new Live(read);
  draw();
  if (page === left) return;
  scrollTo(0, 0);
  if (!(page === board && left instanceof TaskPage && focusTask(left.id))) focusPage();
}

function hurry() {
  isAwaited = true;
  live?.hurry();
}

async function read() {
  const [reader, token, wasAwaited] = [page, recall('token'), isAwaited];
  isAwaited = false;
  try {
    /** @type {Overview} */
    const latest = await get('status', { echoes: true });
    // A first read may draw its page before it has ended.
    const isFirst = !overview;
    overview ??= latest;
    // A hidden tab shows only its title.
    if (!document.hidden || isFirst) await reader.read(latest, wasAwaited);
    [overview, outage] = [latest, undefined];
  } catch (error) {
    if (isRefusal(error, 401) && token && token === recall('token')) signOut(WRONG_TOKEN);
    // A page that was left, or whose filter changed, breaks off its own reads.
    else if (live && !(error instanceof DOMException && error.name === 'AbortError')) {
      outage = { since: outage?.since ?? Date.now(), why: explain(error) };
    }
  }
  draw();
  return outage ? undefined : overview?.last_event;
}

function draw() {
  if (!live) {
    document.title = 'Sign in · Dogwatch';
    return render(root, [signInPage(signInProblem, offer)]);
  }
  const places = [{ name: 'Board', href: board.link(), isCurrent: page === board, key: 'b' }];
  const isCurrent = page instanceof SchedulesPage;
  if (isCurrent || overview?.schedules)
    places.push({ name: 'Schedules', href: link('schedules'), isCurrent, key: 's' });
  const surroundings = { overview, outage, places, signOut: () => signOut() };
  keepingFocus(() => render(root, shell(surroundings, overview && page.view(overview))));
  page.drawn?.();
  const waiting = overview ? needingYou(overview) : 0;
  const flag = outage ? '(cut off) ' : waiting ? `(${waiting}) ` : '';
  document.title = visible(`${flag}${page.title()} · Dogwatch`);
}
