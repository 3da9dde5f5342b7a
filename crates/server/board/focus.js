// Moves focus among tasks. A task's element has `data-task`, and holds one link with `data-stop`.

const STOPS = '[data-stop]';

/**
 * The task that last had the focus, until the reader turns to something else. A dialog does not count.
 * @type {number | undefined}
 */
let followed;
for (const type of ['focusin', 'pointerdown']) {
  addEventListener(type, ({ target }) => {
    if (target instanceof Element && !target.closest('dialog')) followed = taskAround(target);
  });
}

/** The task that the focus is in. */
export function focusedTask() {
  return taskAround(document.activeElement);
}

/**
 * @param {number | undefined} id
 * @param {FocusOptions} [options]
 * @returns {boolean} whether it is on the page
 */
export function focusTask(id, options) {
  const stop = within(document, `[data-task="${id}"] ${STOPS}`)[0];
  stop?.focus(options);
  return Boolean(stop);
}

export function focusPage() {
  followed = undefined;
  document.querySelector('main')?.focus({ preventScroll: true });
}

/**
 * If a change takes away what had the focus, the focus follows its task, even one that is in no column
 * for a moment. It never passes to another task, which the next key would then act on.
 * @param {() => void} change
 */
export function keepingFocus(change) {
  const before = document.activeElement;
  change();
  if (!document.activeElement?.matches('body, main')) return;
  const task = followed;
  if (before instanceof HTMLElement && before.isConnected && !before.matches('body, main')) {
    before.focus({ preventScroll: true });
  } else if (!focusTask(task, { preventScroll: true }) && before?.isConnected === false) {
    focusPage();
    followed = task;
  }
}

/** @param {1 | -1} direction */
export function moveDown(direction) {
  const stops = within(document, STOPS);
  const at = stops.findIndex((stop) => stop.closest('[data-task]')?.contains(document.activeElement));
  show(stops[at < 0 ? 0 : at + direction]);
}

/**
 * To the task that is nearest in height, in the next column that has any.
 * @param {1 | -1} direction
 */
export function moveAcross(direction) {
  const columns = within(document, '.column').filter((column) => column.querySelector(STOPS));
  const at = columns.findIndex((column) => column.contains(document.activeElement));
  const column = columns[at < 0 ? 0 : at + direction];
  const from = at < 0 ? 0 : (document.activeElement?.getBoundingClientRect().top ?? 0);
  const distance = (/** @type {Element} */ stop) => Math.abs(stop.getBoundingClientRect().top - from);
  show(column && within(column, STOPS).sort((a, b) => distance(a) - distance(b))[0]);
}

/** @param {HTMLElement | undefined} stop */
function show(stop) {
  stop?.focus({ preventScroll: true });
  stop?.closest('[data-task]')?.scrollIntoView({ block: 'nearest' });
}

/**
 * @param {ParentNode} parent
 * @param {string} selector
 */
function within(parent, selector) {
  return /** @type {HTMLElement[]} */ ([...parent.querySelectorAll(selector)]);
}

/** @param {Element | null} element */
function taskAround(element) {
  const id = element?.closest('[data-task]')?.getAttribute('data-task');
  return id ? Number(id) : undefined;
}
