import { setTimeout as sleep } from 'node:timers/promises';

/**
 * Calls `check` until it neither throws nor gives `false`, and resolves with what it gave.
 * It rejects with the error of the first check that begins after `timeout` milliseconds, so one slow check is not the last.
 */
export async function eventually(check, { timeout = 15_000, interval = 20 } = {}) {
  const deadline = performance.now() + timeout;
  for (;;) {
    const isLast = performance.now() >= deadline;
    try {
      const result = await check();
      if (result === false) throw new Error(`Still false after ${timeout} ms: ${String(check)}`);
      return result;
    } catch (error) {
      if (isLast) throw error;
    }
    await sleep(interval);
  }
}
