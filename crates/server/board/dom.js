// The only way onto the page. A view describes elements, and `render` changes what differs from the
// last description, so focus, scroll and selection outlive an update. A string only ever becomes a
// text node or an attribute's value, and passes through `visible` on the way.

import { visible } from './visible.js';

/**
 * Attributes, and also: `key`, which names an element among its siblings; `on…` handlers; the `value`
 * and `checked` of a control; and `--…` style properties.
 * @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Props
 */
/** @typedef {{ tag: string, props: Props, children: Child[] }} View */
/** @typedef {View | string | number | false | null | undefined | Child[]} Child */
/** @typedef {{ node: Element | Text, view: View | string }} Drawn */

const SVG = 'http://www.w3.org/2000/svg';
const SVG_TAGS = new Set(['svg', 'path']);

/** @type {WeakMap<Element, Map<string, Drawn>>} */
const drawnIn = new WeakMap();

/**
 * Describes an element. A view that is given again as the same object costs nothing to render.
 * @param {string} selector a tag and its classes, as in `li.card`
 * @param {Props} props
 * @param {Child[]} children
 * @returns {View}
 */
export function h(selector, props = {}, ...children) {
  const [tag = 'div', ...classes] = selector.split('.');
  return { tag, props: classes.length ? { class: classes.join(' '), ...props } : props, children };
}

/**
 * @param {Element} parent
 * @param {Child[]} children
 */
export function render(parent, children) {
  const before = drawnIn.get(parent);
  /** @type {Map<string, Drawn>} */
  const after = new Map();
  for (const [key, view] of keyed(children, '')) {
    after.set(key, { node: update(before?.get(key), view), view });
  }
  // What has gone is removed first, so that what stays need not move: a move would drop its focus.
  before?.forEach(({ node }, key) => after.has(key) || node.remove());
  let place = parent.firstChild;
  for (const { node } of after.values()) {
    if (node === place) place = node.nextSibling;
    else parent.insertBefore(node, place);
  }
  drawnIn.set(parent, after);
}

/**
 * A child with no key is known by its position, in which an absent sibling still counts.
 * @param {Child[]} children
 * @param {string} path
 * @returns {Generator<[string, View | string]>}
 */
function* keyed(children, path) {
  for (const [index, child] of children.entries()) {
    if (Array.isArray(child)) yield* keyed(child, `${path}${index}.`);
    else if (typeof child === 'string' || typeof child === 'number') yield [`${path}${index}`, `${child}`];
    else if (child) yield [`${path}${child.tag} ${child.props.key ?? `at ${index}`}`, child];
  }
}

/**
 * @param {Drawn | undefined} drawn
 * @param {View | string} view
 */
function update(drawn, view) {
  if (drawn?.view === view) return drawn.node;
  if (typeof view === 'string') {
    const node = drawn?.node ?? new Text();
    node.textContent = visible(view);
    return node;
  }
  const element = drawn?.node instanceof Element ? drawn.node : create(view.tag);
  const old = typeof drawn?.view === 'object' ? drawn.view.props : {};
  // A select takes its value only once it has its options.
  render(element, view.children);
  for (const name of Object.keys({ ...old, ...view.props })) {
    if (name !== 'key' && view.props[name] !== old[name]) set(element, name, view.props[name]);
  }
  return element;
}

/** @param {string} tag */
function create(tag) {
  return SVG_TAGS.has(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

/**
 * @param {Element} element
 * @param {string} name
 * @param {Props[string]} value
 */
function set(element, name, value) {
  if (name.startsWith('on') || name === 'value' || name === 'checked') {
    // Setting the value that a field has already would move its caret.
    if (Reflect.get(element, name) !== value) Reflect.set(element, name, value);
  } else if (name.startsWith('--')) {
    /** @type {HTMLElement} */ (element).style.setProperty(name, `${value}`);
  } else if (value === undefined || value === null || (value === false && !name.startsWith('aria-'))) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, visible(`${value}`));
  }
}
