// Where the reader is. It is all in the address's fragment, so any view can be linked to.

/** @typedef {Record<string, string>} Settings */

export function here() {
  const [, path = '', query] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { path, settings: Object.fromEntries(new URLSearchParams(query)) };
}

/**
 * @param {string} path
 * @param {Settings} [settings] empty ones are left out
 */
export function link(path, settings = {}) {
  const query = new URLSearchParams(Object.entries(settings).filter(([, value]) => value));
  return `#/${path}${query.size ? '?' : ''}${query}`;
}

/** @param {number} id */
export const taskLink = (id) => link(`tasks/${id}`);

/**
 * Changes the address, and adds nothing to the history.
 * @param {Settings} settings
 */
export function amend(settings) {
  const now = here();
  history.replaceState(null, '', link(now.path, { ...now.settings, ...settings }));
}

/** Takes the token of a sign-in link out of the address, and so out of the tab's history. */
export function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get('token');
  if (token !== null) history.replaceState(null, '', link(''));
  return token;
}
