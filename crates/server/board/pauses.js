// Pausing and resuming dispatch, groups and agents.

import { post } from './api.js';
import { report } from './report.js';

/** @import { Pause } from './shapes.js' */

/**
 * @param {Pause} target
 * @param {boolean} paused
 */
export function setPaused(target, paused) {
  return report(async () => {
    await post(paused ? 'pause' : 'resume', target);
    return `${pauseName(target)} ${paused ? 'paused' : 'resumed'}.`;
  });
}

/** @param {Pause[]} pauses */
export function resumeAll(pauses) {
  return report(async () => {
    for (const pause of pauses) await post('resume', pause);
    return pauses.length > 1 ? 'Dispatch, and every group and agent, resumed.' : 'Dispatch resumed.';
  });
}

/** @param {Pause} pause */
export function pauseName({ group, agent }) {
  if (group) return `Group \`${group}\``;
  return agent ? `Agent \`${agent}\`` : 'Dispatch';
}

/**
 * @param {Pause[]} pauses
 * @param {Pause} target
 */
export const isPaused = (pauses, target) => pauses.some((pause) => pauseName(pause) === pauseName(target));
