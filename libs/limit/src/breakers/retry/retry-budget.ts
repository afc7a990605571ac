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

  constructor(private readonly breaker: { readonly settings: BreakerSettings }) {}

  /** Counts a first attempt. */
  earn(now: number): void {
    this.window.roll(now, this.breaker.settings).add(FIRST_ATTEMPTS);
  }

  trySpend(partition: Partition, now: number): boolean {
    const { retryBudget } = this.breaker.settings;
    if (retryBudget === Infinity) return true;
    const window = this.window.roll(now, this.breaker.settings);
    const budget = FREE_RETRIES + (retryBudget * window.totals[FIRST_ATTEMPTS]) / MILLION;
    if (window.totals[RETRIES] + 1 > budget) return false;
    // One dead key must leave retries for the others.
    if (partition.key !== undefined && !this.trySpendOnKey(partition, budget / 2, now)) return false;
    window.add(RETRIES);
    return true;
  }

  private trySpendOnKey(partition: Partition, budget: number, now: number): boolean {
    const window = (this.byKey.get(partition) ?? new RollingWindow(1)).roll(now, this.breaker.settings);
    this.byKey.set(partition, window);
    if (window.totals[RETRIES] + 1 > budget) return false;
    window.add(RETRIES);
    return true;
  }
}
