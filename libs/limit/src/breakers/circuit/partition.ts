import { Bulkhead } from '../admission/bulkhead.js';
import { Silence, type TimedBreaker } from '../failures/silence.js';
import type { PermitSource } from './permit.js';

/** What a call passes through: the circuit and bulkhead of one key, or those of calls without a key. */
export class Partition {
  readonly bulkhead: Bulkhead;
  readonly silence: Silence;

  constructor(
    readonly key: string | undefined,
    readonly circuit: PermitSource,
    breaker: TimedBreaker,
  ) {
    this.bulkhead = new Bulkhead(breaker);
    this.silence = new Silence(breaker, circuit);
  }

  get isInUse(): boolean {
    return this.bulkhead.inFlight > 0;
  }
}
