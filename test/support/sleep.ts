import type { Runtime } from '../../libs/limit/src/runtime.js';

/** Holds a caller for a time, as a pace or a retry does: an abort or a shutdown ends the wait. */
export function sleep({ clock, waits }: Pick<Runtime, 'clock' | 'waits'>, ms: number, signal?: AbortSignal) {
  const enlist = (resume: () => void) => {
    const timer = clock.setTimer(clock.now() + ms, resume, true);
    return () => clock.clearTimer(timer);
  };
  return waits.hold('api', signal, enlist, ms);
}
