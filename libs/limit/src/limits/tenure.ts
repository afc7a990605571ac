import { CallTimeoutException } from '../exceptions.js';
import { show } from '../log.js';
import type { Lease } from '../storage/limit-store.js';
import { onAbort } from '../time/abort.js';
import type { Claim } from './limit.js';

/** The time for which one caller holds its slots. It tells the holder if they are lost or taken back. */
export class Tenure {
  private readonly controller = new AbortController();
  private readonly cleanUps: (() => void)[] = [];
  /** It is followed only once somebody has asked for the signal. */
  private unfollowed: Lease | undefined;

  constructor(
    private readonly claim: Claim,
    private readonly release: () => Promise<void>,
  ) {
    const { limit, plan, amount } = claim;
    limit.counters.slotsInUse += amount;
    this.unfollowed = limit.runtime.session.limits.leaseOf?.(claim);
    if (plan.settings.maxHold) this.endIn(plan.settings.maxHold, 'was held for longer than maxHold');
  }

  get signal(): AbortSignal {
    const lease = this.unfollowed?.signal;
    this.unfollowed = undefined;
    if (lease?.aborted) this.abort(lease.reason);
    else if (lease) this.cleanUps.push(onAbort(lease, () => this.abort(lease.reason)));
    return this.controller.signal;
  }

  endIn(durationMs: number, why: string): void {
    const { name, runtime } = this.claim.limit;
    const timer = runtime.clock.setTimer(runtime.clock.now() + durationMs, () => {
      runtime.warnings.once(`A slot of the limit ${show(name)} ${why}, and was taken back`);
      this.abort(new CallTimeoutException(name));
      void this.release();
    });
    this.cleanUps.push(() => runtime.clock.clearTimer(timer));
  }

  end(): void {
    const { counters } = this.claim.limit;
    counters.slotsInUse = Math.max(0, counters.slotsInUse - this.claim.amount);
    for (const cleanUp of this.cleanUps) cleanUp();
    this.unfollowed = undefined;
  }

  /** A dry run must not stop anybody's work. */
  private abort(reason: unknown): void {
    if (this.claim.plan.isEnforced) this.controller.abort(reason);
  }
}
