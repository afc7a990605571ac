import { type Listed, OrderedList } from '../../ordered-list.js';
import type { Share, SharedCall } from './shared-call.js';

interface Kept extends Listed<Kept> {
  readonly key: string;
  readonly share: Share;
  readonly expiresAt: number;
}

/** What `merge` and `lastGood` keep for one method, or one client, by result key. */
export class Results {
  readonly running = new Map<string, SharedCall>();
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
