import type { Runtime } from '../runtime.js';
import type { Outcome } from '../storage/outcome.js';
import { ownCopy } from '../storage/stored-key.js';
import type { Keys, TopKeys } from './top-keys/top-keys.js';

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

  countAdmission(claim: Keys, waitedMs: number): void {
    this.topKeys?.record(claim, false);
    if (waitedMs === 0) this.allowed++;
    else this.countWait(waitedMs);
  }

  private countWait(waitedMs: number): void {
    this.delayed++;
    const { traces } = this.runtime.events;
    if (traces.observed) traces.next({ type: 'wait', policy: this.name, attributes: { waitMs: waitedMs } });
  }

  countRefusal(claim: Keys, { delayMs }: Outcome, dryRun: boolean): void {
    if (dryRun) this.dryRunRefused++;
    else this.refused++;
    this.topKeys?.record(claim, true);
    const { refusals, traces } = this.runtime.events;
    if (traces.observed || refusals.observed) this.tellOfRefusal(claim.clientKey, Math.ceil(delayMs), dryRun);
  }

  /** A refusal for want of the storage or of a lookup is no client's doing, and so no event of `refusals$`. */
  countDenial(claim: Keys): void {
    this.refused++;
    this.topKeys?.record(claim, true);
    this.runtime.events.traces.next({ type: 'refusal', policy: this.name, attributes: { dryRun: false } });
  }

  private tellOfRefusal(clientKey: string, retryAfterMs: number, dryRun: boolean): void {
    const { name, runtime } = this;
    runtime.events.traces.next({ type: 'refusal', policy: name, attributes: { retryAfterMs, dryRun } });
    runtime.events.refusals.next({
      at: runtime.clock.now(),
      name,
      key: ownCopy(clientKey),
      retryAfterMs,
      dryRun,
    });
  }
}
