import type { Runtime } from '../runtime.js';
import { ownCopy } from '../storage/stored-key.js';
import type { Answer, Claim } from './claim.js';
import type { TopKeys } from './top-keys/top-keys.js';

/** What the limits of one name have answered since start-up. It also tells the events and the traces. */
export class LimitCounters {
  allowed = 0;
  delayed = 0;
  refused = 0;
  dryRunRefused = 0;
  lookupFailures = 0;
  /** Held by this process now. */
  slotsInUse = 0;
  topKeys: TopKeys | undefined = undefined;

  constructor(
    private readonly name: string,
    private readonly runtime: Runtime,
  ) {}

  countAdmission(claim: Claim, waitedMs: number): void {
    this.topKeys?.record(claim, false);
    if (waitedMs === 0) this.allowed++;
    else this.countWait(waitedMs);
  }

  private countWait(waitedMs: number): void {
    this.delayed++;
    const { traces } = this.runtime.events;
    if (traces.observed) traces.next({ type: 'wait', policy: this.name, attributes: { waitMs: waitedMs } });
  }

  countRefusal({ claim, outcome }: Answer, dryRun: boolean): void {
    if (dryRun) this.dryRunRefused++;
    else this.refused++;
    this.topKeys?.record(claim, true);
    const { name, runtime } = this;
    const { refusals, traces } = runtime.events;
    const retryAfterMs = Math.ceil(outcome.delayMs);
    if (traces.observed) traces.next({ type: 'refusal', policy: name, attributes: { retryAfterMs, dryRun } });
    if (refusals.observed)
      refusals.next({ at: runtime.clock.now(), name, key: ownCopy(claim.clientKey), retryAfterMs, dryRun });
  }
}
