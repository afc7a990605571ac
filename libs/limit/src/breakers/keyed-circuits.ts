import type { BreakerSettings } from '../config/breaker-schema.js';
import { ownCopy } from '../storage/stored-key.js';
import type { Circuit } from './circuit.js';

/** What a breaker keeps beside each circuit. */
export interface Usable {
  readonly isInUse: boolean;
}

export interface Keyed<Partition extends Usable = Usable> {
  readonly key: string;
  readonly circuit: Circuit;
  readonly partition: Partition;
}

/** Circuits looked at for each new key: enough to shrink faster than keys arrive. */
const LOOKS = 8;

const isQuiet = ({ circuit, partition }: Keyed): boolean =>
  circuit.state === 'closed' && !circuit.forced && !partition.isInUse;

const isIdle = (keyed: Keyed): boolean =>
  isQuiet(keyed) && keyed.circuit.failuresInARow === 0 && keyed.circuit.totals().calls === 0;

/** A breaker's circuits by key, bounded by `maxKeys`. New keys pay for dropping old ones, so there is no timer. */
export class KeyedCircuits<Partition extends Usable> {
  readonly all = new Map<string, Keyed<Partition>>();
  /** Goes round the map, on from where the last new key left it. */
  private hand = this.all.values();

  constructor(
    private readonly breaker: { readonly settings: BreakerSettings },
    readonly create: (key: string) => Keyed<Partition>,
  ) {}

  get(key: string): Keyed<Partition> {
    let keyed = this.all.get(key);
    if (!keyed) {
      this.makeRoom();
      keyed = this.create(ownCopy(key));
      this.all.set(keyed.key, keyed);
    }
    return keyed;
  }

  private makeRoom(): void {
    for (let looks = Math.min(LOOKS, this.all.size); looks > 0; looks--) {
      const keyed = this.next();
      if (isIdle(keyed)) this.all.delete(keyed.key);
    }
    while (this.all.size >= this.breaker.settings.maxKeys) this.all.delete(this.leastMissed().key);
  }

  /** A circuit that is open or in use is dropped only when those around it are too. */
  private leastMissed(): Keyed {
    let keyed = this.next();
    for (let looks = LOOKS * LOOKS; looks > 0 && !isQuiet(keyed); looks--) keyed = this.next();
    return keyed;
  }

  private next(): Keyed {
    return this.hand.next().value ?? (this.hand = this.all.values()).next().value!;
  }
}
