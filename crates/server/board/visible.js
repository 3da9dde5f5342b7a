// Spells out what a terminal or a text layout would act on, as the command line does.

// eslint-disable-next-line no-control-regex
const ACTIVE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;

/**
 * Keeps lines and tabs.
 * @param {string} text
 */
export function visible(text) {
  return text
    .replaceAll('\r\n', '\n')
    .replace(ACTIVE, (letter) => (letter === '\r' ? '\\r' : `\\u{${letter.charCodeAt(0).toString(16)}}`));
}
