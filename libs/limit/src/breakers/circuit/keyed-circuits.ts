import { ownCopy } from '../../storage/stored-key.js';
import type { CircuitOwner } from './circuit.js';
import type { Partition } from './partition.js';

/** Circuits looked at for each new key: enough to shrink faster than keys arrive. */
const LOOKS = 8;
/** An open circuit that nobody has probed for this long is no longer spared, or dead keys would take all the room. */
const ABANDONED_MS = 3_600_000;

const isQuiet = ({ local, bulkhead }: Partition): boolean =>
  bulkhead.inFlight === 0 && local.failuresInARow === 0;

/** A breaker's partitions by key, bounded by `maxKeys`. New keys pay for dropping old ones, so there is no timer. */
export class KeyedCircuits {
  readonly all = new Map<string, Partition>();
  /** Those that are not closed, or are forced. They are dropped only when no others are left. */
  readonly held = new Ring();
  private readonly closed = new Ring();

  constructor(
    private readonly breaker: CircuitOwner,
    private readonly create: (key: string) => Partition,
  ) {}

  get(key: string): Partition {
    return this.all.get(key) ?? this.add(ownCopy(key));
  }

  /** To be called when the circuit of a key has entered a state. */
  refile(key: string): void {
    const partition = this.all.get(key);
    if (!partition) return;
    const isHeld = partition.local.state !== 'closed' || partition.local.forced !== undefined;
    (isHeld ? this.closed : this.held).delete(partition);
    (isHeld ? this.held : this.closed).add(partition);
  }

  private add(key: string): Partition {
    for (let looks = Math.min(LOOKS, this.closed.items.length); looks > 0; looks--) {
      const old = this.closed.next()!;
      if (isQuiet(old) && old.local.totals().calls === 0) this.drop(old);
    }
    while (this.all.size >= this.breaker.settings.maxKeys) this.drop(this.leastMissed());
    const partition = this.create(key);
    this.all.set(key, partition);
    this.refile(key);
    return partition;
  }

  /** A closed circuit that is failing or in use is dropped only when those around it are too. */
  private leastMissed(): Partition {
    const held = this.held.next();
    if (held && (this.closed.items.length === 0 || held.local.overdueMs() >= ABANDONED_MS)) return held;
    let unused: Partition | undefined;
    for (let looks = LOOKS * LOOKS; looks > 0; looks--) {
      const partition = this.closed.next()!;
      if (isQuiet(partition)) return partition;
      if (partition.bulkhead.inFlight === 0) unused ??= partition;
    }
    return unused ?? this.closed.next()!;
  }

  private drop(partition: Partition): void {
    this.all.delete(partition.key!);
    this.closed.delete(partition);
    this.held.delete(partition);
    this.breaker.runtime.clock.clearTimer(partition.forceEnd);
    partition.shared?.stop();
  }
}

/**
 * A set that is gone through in a circle, on from where the last look left it. A `Set`'s own iterator would not do:
 * while it rests, it keeps every table alive that the set has outgrown.
 */
class Ring {
  readonly items: Partition[] = [];
  private readonly indexes = new Map<Partition, number>();
  private hand = -1;

  add(item: Partition): void {
    if (!this.indexes.has(item)) this.indexes.set(item, this.items.push(item) - 1);
  }

  /** The newest item takes its place. */
  delete(item: Partition): void {
    const index = this.indexes.get(item);
    if (index === undefined) return;
    const last = this.items.pop()!;
    if (last !== item) this.indexes.set((this.items[index] = last), index);
    this.indexes.delete(item);
  }

  next(): Partition | undefined {
    if (++this.hand >= this.items.length) this.hand = 0;
    return this.items[this.hand];
  }
}
