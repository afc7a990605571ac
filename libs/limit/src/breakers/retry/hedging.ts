import type { Timer } from '../../time/timer-heap.js';
import { type CallSetup, isGivenUp } from '../call/work.js';

/** Decides when one call starts another attempt beside those that have not answered. */
export class Hedging {
  private hedgesMade = 0;
  private timer: Timer | undefined;

  constructor(
    private readonly call: CallSetup,
    private readonly startHedge: () => void,
  ) {}

  /** An attempt has started. Until the breaker has had a success it has no p95, and so nothing to go by. */
  arm(): void {
    const { policy, breaker } = this.call;
    const { after, attempts } = policy.hedge!;
    const afterMs = after === 'p95' ? breaker.latency.successes.p95 : after;
    if (afterMs === undefined || this.hedgesMade + 1 >= attempts) return;
    const { clock } = breaker.runtime;
    this.timer = clock.setTimeLimit(clock.now() + afterMs, () => this.hedge());
  }

  /** No more hedges for the attempts so far. A retry has its own. */
  reset(): void {
    this.call.breaker.runtime.clock.clearTimer(this.timer);
    this.hedgesMade = 0;
  }

  private hedge(): void {
    const { breaker, partition, work } = this.call;
    if (isGivenUp(this.call) || work.canRepeat?.(true) === false) return;
    if (breaker.enforces && partition.circuit.state !== 'closed') return;
    if (!breaker.trySpendRetry(partition)) return;
    this.hedgesMade++;
    this.startHedge();
  }
}
