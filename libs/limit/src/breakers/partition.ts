import type { BreakerSettings } from '../config/breaker-schema.js';
import { Bulkhead } from './bulkhead.js';
import type { Gate } from './gate.js';

/** What a call passes through: the circuit and bulkhead of one key, or those of calls without a key. */
export class Partition {
  readonly bulkhead: Bulkhead;

  constructor(
    readonly key: string | undefined,
    readonly circuit: Gate,
    breaker: { readonly settings: BreakerSettings },
  ) {
    this.bulkhead = new Bulkhead(breaker);
  }

  get isInUse(): boolean {
    return this.bulkhead.inFlight > 0;
  }
}
