// A terminal's colours and emphasis, as classes. Every colour becomes the nearest of the board's own, which
// can be read in both themes, so no text can be painted out of sight.

const COLOURS = ['grey', 'red', 'green', 'yellow', 'blue', 'magenta', 'cyan', ''];
/** @type {Record<number, string>} */
const EMPHASIS = { 1: 'bold', 2: 'dim', 3: 'italic', 4: 'underline', 7: 'inverse' };
/** @type {Record<number, number[]>} */
const ENDS = { 22: [1, 2], 23: [3], 24: [4], 27: [7] };

export class Pen {
  /** The classes of what it writes. */
  look = '';
  #ink = '';
  #paper = '';
  /** @type {Set<number>} */
  #emphasis = new Set();

  /** @param {number[]} numbers those of the command that ends in `m` */
  change(numbers) {
    const rest = numbers.length ? [...numbers] : [0];
    for (let code = rest.shift(); code !== undefined; code = rest.shift()) {
      const [tens, unit] = [Math.floor(code / 10), code % 10];
      const colour = [38, 48, 58].includes(code) ? takeColour(rest) : (COLOURS[unit] ?? '');
      if (code === 0) [this.#ink, this.#paper, this.#emphasis] = ['', '', new Set()];
      else if (code in EMPHASIS) this.#emphasis.add(code);
      else if (tens === 3 || tens === 9) this.#ink = colour;
      else if (tens === 4 || tens === 10) this.#paper = colour;
      else ENDS[code]?.forEach((ended) => this.#emphasis.delete(ended));
    }
    const emphasis = [...this.#emphasis].map((code) => EMPHASIS[code]);
    const classes = [this.#ink && `ink-${this.#ink}`, this.#paper && `paper-${this.#paper}`, ...emphasis];
    this.look = classes.filter(Boolean).join(' ');
  }
}

/**
 * Takes `5, INDEX` or `2, RED, GREEN, BLUE` from the numbers.
 * @param {number[]} numbers
 */
function takeColour(numbers) {
  if (numbers.shift() === 2) return nearest(numbers.splice(0, 3));
  const index = numbers.shift() ?? 0;
  if (index < 16) return COLOURS[index % 8] ?? '';
  const cube = index - 16;
  return index < 232
    ? nearest([Math.floor(cube / 36), Math.floor(cube / 6) % 6, cube % 6].map((it) => it * 51))
    : 'grey';
}

/** @param {number[]} channels red, green and blue */
function nearest(channels) {
  const [least, most] = [Math.min(...channels), Math.max(...channels)];
  if (most - least < 40) return most < 200 ? 'grey' : '';
  // The eight colours are numbered by which of the three channels they have.
  const number = channels.reduce((sum, value, place) => sum + (Number(value > (least + most) / 2) << place), 0);
  return COLOURS[number] ?? '';
}
