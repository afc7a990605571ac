import type { Runtime } from '../runtime.js';
import { ownCopy } from '../storage/stored-key.js';
import type { TopKeys } from './top-keys/top-keys.js';

/** What the limits of one name have answered since start-up. It also tells the events and the traces. */
export class LimitCounters {
  readonly decisions = { allowed: 0, delayed: 0, refused: 0, dry_run_refused: 0 };
  lookupFailures = 0;
  /** Held by this process now. */
  slotsInUse = 0;
  /** What any limit of this name has been declared with. A selector may make up several. */
  readonly features = { slots: false, lookup: false, denial: false };
  topKeys: TopKeys | undefined = undefined;

  constructor(
    private readonly name: string,
    private readonly runtime: Runtime,
  ) {}

  countAdmission(key: string, waitMs: number): void {
    this.topKeys?.record(key, false);
    if (waitMs === 0) this.decisions.allowed++;
    else {
      this.decisions.delayed++;
      this.runtime.events.traces.next({ type: 'wait', policy: this.name, attributes: { waitMs } });
    }
  }

  countRefusal(key: string, retryAfterMs: number, dryRun: boolean): void {
    if (dryRun) this.decisions.dry_run_refused++;
    else this.decisions.refused++;
    this.topKeys?.record(key, true);
    const { name, runtime } = this;
    const { refusals, traces } = runtime.events;
    if (traces.observed) traces.next({ type: 'refusal', policy: name, attributes: { retryAfterMs, dryRun } });
    if (refusals.observed)
      refusals.next({ at: runtime.clock.now(), name, key: ownCopy(key), retryAfterMs, dryRun });
  }

  /** A refusal for want of the storage or of a lookup is no client's doing, and so no event of `refusals$`. */
  countDenial(key: string): void {
    this.decisions.refused++;
    this.topKeys?.record(key, true);
    this.runtime.events.traces.next({ type: 'refusal', policy: this.name, attributes: { dryRun: false } });
  }
}
