// What the browser remembers. Where it refuses storage, a value lasts as long as the page.

/** @typedef {'token' | 'theme' | 'keys' | 'comments'} Name */

/** @type {Map<Name, string | null>} */
const unsaved = new Map();

/** @param {Name} name */
export function recall(name) {
  try {
    return unsaved.get(name) ?? localStorage.getItem(`dogwatch.${name}`);
  } catch {
    return null;
  }
}

/**
 * @param {Name} name
 * @param {string | null} value null forgets it
 */
export function remember(name, value) {
  try {
    if (value === null) localStorage.removeItem(`dogwatch.${name}`);
    else localStorage.setItem(`dogwatch.${name}`, value);
    unsaved.delete(name);
  } catch {
    unsaved.set(name, value);
  }
}
