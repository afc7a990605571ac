import { showBadKey } from '../../log.js';
import { type Listed, OrderedList } from '../../ordered-list.js';
import { storedKey } from '../../storage/stored-key.js';

/** Gives a result to one more caller. */
export type Share = () => unknown;

/** Calls on different circuits never share a result. `undefined`, `null` and `''` mean that this call shares none. */
export function readResultKey(
  key: unknown,
  circuitKey: string | undefined,
  kind: string,
): string | undefined {
  if (key === undefined || key === null || key === '') return undefined;
  if (typeof key !== 'string' && typeof key !== 'bigint' && !Number.isFinite(key))
    throw new TypeError(`A resultKey must be a string or a number, but is ${showBadKey(key)}`);
  return storedKey(JSON.stringify([kind, circuitKey, String(key as string | number | bigint)]));
}

interface Kept extends Listed<Kept> {
  readonly key: string;
  readonly share: Share;
  readonly expiresAt: number;
}

/** What `merge` and `lastGood` keep for one method, or one client, by result key. */
export class Results {
  /** The merged calls that can still be joined. */
  readonly running = new Map<string, object>();
  private readonly kept = new Map<string, Kept>();
  private readonly byAge = new OrderedList<Kept>();

  /** The key's result, if it was kept at `since` or later. */
  recall(key: string, since: number): Share | undefined {
    const kept = this.kept.get(key);
    return kept && kept.at >= since ? kept.share : undefined;
  }

  /** New results pay for dropping old ones, so there is no timer. */
  keep(key: string, share: Share, now: number, settings: { for: number; maxKeys: number }): void {
    const { byAge } = this;
    this.drop(key);
    while (byAge.first && (byAge.size >= settings.maxKeys || byAge.first.expiresAt < now))
      this.drop(byAge.first.key);
    const kept = { key, share, at: now, expiresAt: now + settings.for };
    this.kept.set(key, kept);
    byAge.add(kept);
  }

  drop(key: string): void {
    const kept = this.kept.get(key);
    if (kept) this.byAge.remove(kept);
    this.kept.delete(key);
  }
}
