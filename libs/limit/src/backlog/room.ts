interface Load {
  events: number;
  bytes: number;
}

/** What one app holds in memory at most. */
const CAPACITY: Load = { events: 20_000, bytes: 64 * 2 ** 20 };

/** Something that many events have in common, and how many times the free room those may take together. */
export type Share = readonly [id: string, weight: number];

/**
 * Bounds the events that only this process has. A share may hold no more than a multiple of what is still free, as
 * with a switch's dynamic buffer thresholds, so whoever floods it leaves room for the others.
 */
export class Room {
  private readonly total: Load = { events: 0, bytes: 0 };
  private readonly loads = new Map<string, Load>();

  /** Gives the way to free the room again, or nothing if there is none. */
  take(shares: readonly Share[], bytes: number): (() => void) | undefined {
    const free = () => this.add(shares, -1, -bytes);
    this.add(shares, 1, bytes);
    if (shares.every((share) => this.fits(share, 'events') && this.fits(share, 'bytes'))) return free;
    free();
    return undefined;
  }

  private fits([id, weight]: Share, measure: keyof Load): boolean {
    return this.loads.get(id)![measure] <= weight * (CAPACITY[measure] - this.total[measure]);
  }

  private add(shares: readonly Share[], events: number, bytes: number): void {
    this.total.events += events;
    this.total.bytes += bytes;
    for (const [id] of shares) {
      const load = this.loads.get(id) ?? { events: 0, bytes: 0 };
      load.events += events;
      load.bytes += bytes;
      if (load.events > 0) this.loads.set(id, load);
      else this.loads.delete(id);
    }
  }
}
