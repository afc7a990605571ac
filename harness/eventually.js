import { setTimeout as sleep } from 'node:timers/promises';

/**
 * Calls `check` until it neither throws nor gives `false`, and resolves with what it gave.
 * After `timeout` milliseconds it rejects with the last error.
 */
export async function eventually(check, { timeout = 15_000, interval = 20 } = {}) {
  const deadline = performance.now() + timeout;
  for (;;) {
    try {
      const result = await check();
      if (result === false) throw new Error(`Still false after ${timeout} ms: ${String(check)}`);
      return result;
    } catch (error) {
      if (performance.now() >= deadline) throw error;
    }
    await sleep(interval);
  }
}
