import { CallTimeoutException } from '../exceptions.js';
import { show } from '../log.js';
import type { Lease } from '../storage/limit-store.js';
import { onAbort } from '../time/abort.js';
import { Wakeup } from '../time/wakeup.js';
import type { Claim } from './claim.js';

/** The time for which one caller holds its slots. It tells the holder if they are lost or taken back. */
export class Tenure {
  private lease: Lease | undefined;
  private controller: AbortController | undefined = undefined;
  private stopFollowingLease: (() => void) | undefined = undefined;
  private readonly limits: Wakeup[] = [];

  constructor(
    private readonly claim: Claim,
    private readonly release: () => Promise<void>,
  ) {
    const { limit, plan, amount } = claim;
    limit.counters.slotsInUse += amount;
    this.lease = limit.runtime.session.limits.leaseOf?.(claim);
    if (plan.settings.maxHold) this.endIn(plan.settings.maxHold, 'was held for longer than maxHold');
  }

  get signal(): AbortSignal {
    if (this.controller) return this.controller.signal;
    this.controller = new AbortController();
    const lease = this.lease?.signal;
    if (lease?.aborted) this.abort(lease.reason);
    else if (lease) this.stopFollowingLease = onAbort(lease, () => this.abort(lease.reason));
    return this.controller.signal;
  }

  endIn(durationMs: number, why: string): void {
    const { name, runtime } = this.claim.limit;
    const limit = new Wakeup(runtime.clock, () => {
      runtime.warnings.once(`A slot of the limit ${show(name)} ${why}, and was taken back`);
      this.abort(new CallTimeoutException(name));
      void this.release();
    });
    limit.within(durationMs);
    this.limits.push(limit);
  }

  end(): void {
    const { counters } = this.claim.limit;
    counters.slotsInUse = Math.max(0, counters.slotsInUse - this.claim.amount);
    for (const limit of this.limits) limit.stop();
    this.stopFollowingLease?.();
    this.lease = undefined;
  }

  /** A dry run must not stop anybody's work. */
  private abort(reason: unknown): void {
    if (this.claim.plan.isEnforced) (this.controller ??= new AbortController()).abort(reason);
  }
}
