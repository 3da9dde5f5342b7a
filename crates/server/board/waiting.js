// Waits that a signal cuts short.

/**
 * @param {number} milliseconds
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
export function sleep(milliseconds, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener('abort', wake);
      resolve();
    };
    const timer = setTimeout(wake, signal.aborted ? 0 : milliseconds);
    signal.addEventListener('abort', wake);
  });
}

/**
 * Aborts when the tab is hidden. A browser gives all tabs together six connections to a host, so
 * only a tab that is seen may hold one open.
 * @param {AbortSignal} signal
 * @returns {Promise<AbortController>} once the tab is seen; abort it when done
 */
export async function whileSeen(signal) {
  const seen = new AbortController();
  const until = { signal: seen.signal };
  if (signal.aborted) seen.abort();
  signal.addEventListener('abort', () => seen.abort(), until);
  if (document.hidden && !signal.aborted) {
    await new Promise((resolve) => {
      document.addEventListener('visibilitychange', resolve, until);
      seen.signal.addEventListener('abort', resolve);
    });
  }
  document.addEventListener('visibilitychange', () => seen.abort(), until);
  return seen;
}
