import type { Timer } from '../../time/timer-heap.js';
import { Bulkhead } from '../admission/bulkhead.js';
import { Silence, type TimedBreaker } from '../failures/silence.js';
import type { SharedCircuit } from '../fleet/shared-circuit.js';
import type { Circuit } from './circuit.js';

/** What a call passes through: the circuit and bulkhead of one key, or those of calls without a key. */
export class Partition {
  readonly key: string | undefined;
  readonly circuit: Circuit | SharedCircuit;
  readonly bulkhead: Bulkhead;
  readonly silence: Silence;
  /** Set while an operator's force on this very key holds. */
  forceEnd: Timer | undefined = undefined;
  private ownBodySilence: Silence | undefined = undefined;

  constructor(
    private readonly breaker: TimedBreaker,
    readonly local: Circuit,
    readonly shared: SharedCircuit | undefined,
  ) {
    this.key = local.key;
    this.circuit = shared ?? local;
    this.bulkhead = new Bulkhead(breaker);
    this.silence = new Silence(breaker, this.circuit);
  }

  /** A dependency may send its headers at once, and hang in every body. */
  get bodySilence(): Silence {
    return (this.ownBodySilence ??= new Silence(this.breaker, this.circuit));
  }
}
