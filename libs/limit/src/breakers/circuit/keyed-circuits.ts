import type { BreakerSettings } from '../../config/breaker-schema.js';
import { ownCopy } from '../../storage/stored-key.js';
import type { Clock } from '../../time/clock.js';
import type { Timer } from '../../time/timer-heap.js';
import type { Circuit } from './circuit.js';
import { Ring } from './ring.js';
import type { SharedCircuit } from '../fleet/shared-circuit.js';

/** What a breaker keeps beside each circuit. */
export interface Usable {
  readonly isInUse: boolean;
}

export interface Keyed<Partition extends Usable = Usable> {
  readonly key: string;
  readonly local: Circuit;
  readonly shared: SharedCircuit | undefined;
  readonly partition: Partition;
  /** Set while an operator's force on this very key holds. */
  forceEnd?: Timer;
}

/** Circuits looked at for each new key: enough to shrink faster than keys arrive. */
const LOOKS = 8;
/** An open circuit that nobody has probed for this long is no longer spared, or dead keys would take all the room. */
const ABANDONED_MS = 3_600_000;

const isQuiet = ({ local, partition }: Keyed): boolean => !partition.isInUse && local.failuresInARow === 0;

/** A breaker's circuits by key, bounded by `maxKeys`. New keys pay for dropping old ones, so there is no timer. */
export class KeyedCircuits<Partition extends Usable> {
  readonly all = new Map<string, Keyed<Partition>>();
  /** Those that are not closed, or are forced. They are dropped only when no others are left. */
  readonly held = new Ring<Keyed>();
  private readonly closed = new Ring<Keyed>();

  constructor(
    private readonly breaker: { readonly settings: BreakerSettings },
    private readonly clock: Clock,
    readonly create: (key: string) => Keyed<Partition>,
  ) {}

  get(key: string): Keyed<Partition> {
    return this.all.get(key) ?? this.add(ownCopy(key));
  }

  /** To be called when the circuit of a key has entered a state. */
  refile(key: string): void {
    const keyed = this.all.get(key);
    if (!keyed) return;
    const isHeld = keyed.local.state !== 'closed' || keyed.local.forced !== undefined;
    (isHeld ? this.closed : this.held).delete(keyed);
    (isHeld ? this.held : this.closed).add(keyed);
  }

  /** Gives whether the key had a force of its own. */
  clearForceEnd(keyed: Keyed): boolean {
    const { forceEnd } = keyed;
    this.clock.clearTimer(forceEnd);
    keyed.forceEnd = undefined;
    return forceEnd !== undefined;
  }

  private add(key: string): Keyed<Partition> {
    this.makeRoom();
    const keyed = this.create(key);
    this.all.set(key, keyed);
    this.refile(key);
    return keyed;
  }

  private makeRoom(): void {
    for (let looks = Math.min(LOOKS, this.closed.size); looks > 0; looks--) {
      const keyed = this.closed.next();
      if (isQuiet(keyed) && keyed.local.totals().calls === 0) this.drop(keyed);
    }
    while (this.all.size >= this.breaker.settings.maxKeys) this.drop(this.leastMissed());
  }

  /** A closed circuit that is failing or in use is dropped only when those around it are too. */
  private leastMissed(): Keyed {
    const held = this.held.size > 0 ? this.held.next() : undefined;
    if (held && (this.closed.size === 0 || held.local.overdueMs() >= ABANDONED_MS)) return held;
    let unused: Keyed | undefined;
    for (let looks = LOOKS * LOOKS; looks > 0; looks--) {
      const keyed = this.closed.next();
      if (isQuiet(keyed)) return keyed;
      if (!keyed.partition.isInUse) unused ??= keyed;
    }
    return unused ?? this.closed.next();
  }

  private drop(keyed: Keyed): void {
    this.all.delete(keyed.key);
    this.closed.delete(keyed);
    this.held.delete(keyed);
    this.clearForceEnd(keyed);
    keyed.shared?.stop();
  }
}
