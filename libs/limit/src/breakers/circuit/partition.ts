import type { BreakerSettings } from '../../config/breaker-schema.js';
import type { AdaptiveBulkhead } from '../admission/adaptive-bulkhead.js';
import { Bulkhead } from '../admission/bulkhead.js';
import type { PermitSource } from './permit.js';

/** What a call passes through: the circuit and bulkhead of one key, or those of calls without a key. */
export class Partition {
  readonly bulkhead: Bulkhead;
  /** Made by the first call under `maxConcurrent: 'auto'`. */
  adaptive: AdaptiveBulkhead | undefined = undefined;

  constructor(
    readonly key: string | undefined,
    readonly circuit: PermitSource,
    breaker: { readonly settings: BreakerSettings },
  ) {
    this.bulkhead = new Bulkhead(breaker);
  }

  /** The calls that wait for a slot. */
  get queued(): number {
    return this.bulkhead.queued + (this.adaptive?.queued ?? 0);
  }

  get isInUse(): boolean {
    return this.bulkhead.inFlight > 0;
  }
}
