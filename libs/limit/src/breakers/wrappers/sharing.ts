import { showBadKey } from '../../log.js';
import { storedKey } from '../../storage/stored-key.js';
import { copierOf, isResponse } from '../call/responses.js';
import type { CallKind, CallSetup } from '../call/work.js';
import { holdsStream } from '../retry/stream-arguments.js';
import type { Results } from './results.js';
import type { Share } from './shared-call.js';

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
  return storedKey(JSON.stringify([kind, circuitKey, String(key as string | number | bigint)]));
}

/** `undefined` for a stream, which only one caller can read. */
export function shareOf({ work: { copy } }: CallSetup, value: unknown): Share | undefined {
  if (isResponse(value)) return copierOf(value);
  if (holdsStream(value)) return undefined;
  const kept = copy ? copy(value) : value;
  return copy ? () => copy(kept) : () => kept;
}
