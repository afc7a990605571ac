import { showBadKey } from '../../log.js';
import { type Listed, OrderedList } from '../../ordered-list.js';
import { storedKey } from '../../storage/stored-key.js';
import { copierOf, isResponse } from '../call/responses.js';
import type { CallKind, CallSetup } from '../call/work.js';
import { holdsStream } from '../retry/stream-arguments.js';
import type { SharedCall } from './merged.js';

/** Gives a result to one more caller. */
export type Share = () => unknown;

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

export const resultsOf = ({ policy, breaker }: CallSetup): Results => policy.results ?? breaker.results;

/** Calls on different circuits never share a result. `undefined`, `null` and `''` mean that this call shares none. */
export function readResultKey(
  key: unknown,
  circuitKey: string | undefined,
  kind: CallKind,
): string | undefined {
  if (key === undefined || key === null || key === '') return undefined;
  if (typeof key !== 'string' && typeof key !== 'bigint' && !Number.isFinite(key))
    throw new TypeError(`A resultKey must be a string or a number, but is ${showBadKey(key)}`);
  return storedKey(JSON.stringify([kind, circuitKey, String(key)]));
}

/** `undefined` for a stream, which only one caller can read. */
export function shareOf({ work: { copy } }: CallSetup, value: unknown): Share | undefined {
  if (isResponse(value)) return copierOf(value);
  if (holdsStream(value)) return undefined;
  const kept = copy ? copy(value) : value;
  return copy ? () => copy(kept) : () => kept;
}
