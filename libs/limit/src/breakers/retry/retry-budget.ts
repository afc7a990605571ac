import type { BreakerSettings } from '../../config/breaker-schema.js';
import { MILLION } from '../../config/values.js';
import type { Partition } from '../circuit/partition.js';
import { RollingWindow } from '../circuit/rolling-window.js';

const [RETRIES, FIRST_ATTEMPTS] = [0, 1];
/** Retries that a window allows whatever its traffic, so that a quiet app can retry at all. */
const FREE_RETRIES = 10;

/** Keeps the retries and hedges of all a breaker's callers to a share of their first attempts. */
export class RetryBudget {
  private readonly window = new RollingWindow(2);
  /** The retries of each key that has made any. */
  private readonly byKey = new WeakMap<Partition, RollingWindow>();

  constructor(private readonly breaker: { readonly settings: BreakerSettings; readonly enforces: boolean }) {}

  /** Counts a first attempt. */
  earn(now: number): void {
    this.window.roll(now, this.breaker.settings).add(FIRST_ATTEMPTS);
  }

  trySpend(partition: Partition, now: number): boolean {
    const { settings, enforces } = this.breaker;
    if (!enforces || settings.retryBudget === Infinity) return true;
    const { totals } = this.window.roll(now, settings);
    const budget = FREE_RETRIES + (settings.retryBudget * totals[FIRST_ATTEMPTS]) / MILLION;
    if (totals[RETRIES] + 1 > budget) return false;
    if (partition.key !== undefined) {
      const ofKey = (this.byKey.get(partition) ?? new RollingWindow(1)).roll(now, settings);
      // One dead key must leave retries for the others.
      if (ofKey.totals[RETRIES] + 1 > budget / 2) return false;
      ofKey.add(RETRIES);
      this.byKey.set(partition, ofKey);
    }
    this.window.add(RETRIES);
    return true;
  }
}
