import type { z } from 'zod';
import { hedgeSchema, lastGoodSchema, retrySchema, type RetrySettings } from '../config/breaker-schema.js';
import { parse } from '../config/problems.js';
import * as v from '../config/values.js';
import { show } from '../log.js';
import type { ExecuteOptions } from './breaker.js';
import { type CallPolicy, policyOf } from './call/work.js';

// Options come with every call, and a schema costs several times the rest of one.

const NAMES = [
  'deadline',
  'fallback',
  'hedge',
  'lastGood',
  'merge',
  'resultKey',
  'retry',
  'returns',
  'signal',
];
const KNOWN = new Set(NAMES);
const PLAIN = policyOf({ kind: 'last-value' });
const REMEMBERED = 16;
/** Stands for any function, since one that is written in place is new for each call. */
const SOME_FUNCTION = (): void => {};

const comparable = (value: unknown): unknown => (typeof value === 'function' ? SOME_FUNCTION : value);

function hasFields(given: Record<string, unknown>, namesAndValues: unknown[]): boolean {
  let i = 0;
  for (const name in given) {
    if (namesAndValues[i++] !== name || namesAndValues[i++] !== comparable(given[name])) return false;
  }
  return i === namesAndValues.length;
}

/** Parses an option, unless one of the latest few was alike. Functions are left for the caller to put in. */
function remembering<T>(schema: z.ZodType<T>, name: string): (given: unknown) => T | undefined {
  const latest: { namesAndValues: unknown[]; parsed: T }[] = [];
  let last: { given: unknown; parsed?: T } = { given: undefined };
  return (given) => {
    if (given === null || v.isUnset(given)) return undefined;
    if (typeof given !== 'object') {
      if (given !== last.given) last = { given, parsed: parse(schema, given, name) };
      return last.parsed;
    }
    if (given.constructor !== Object) return parse(schema, given, name);
    const fields = given as Record<string, unknown>;
    for (const known of latest) if (hasFields(fields, known.namesAndValues)) return known.parsed;
    const entries = Object.entries(fields).map(([field, value]) => [field, comparable(value)]);
    const parsed = parse(schema, Object.fromEntries(entries), name);
    if (latest.push({ namesAndValues: entries.flat(), parsed }) > REMEMBERED) latest.shift();
    return parsed;
  };
}

const parseRetry = remembering(retrySchema, 'retry');
const parseHedge = remembering(hedgeSchema, 'hedge');
const parseMerge = remembering(v.flag, 'merge');
const parseLastGood = remembering(lastGoodSchema, 'lastGood');
const parseReturns = remembering(v.choice('promise', 'observable'), 'returns');
const parseDeadline = remembering(v.durationOrOff, 'deadline');

function readRetry(given: ExecuteOptions['retry']): RetrySettings | undefined {
  if (!given) return undefined;
  const retry = parseRetry(given);
  return retry?.onlyIf ? { ...retry, onlyIf: (failure) => given.onlyIf!(failure) } : retry;
}

/** In milliseconds, for a deadline as it is given, or as its function works it out with these arguments. */
export function readDeadline(given: unknown, self?: unknown, args: unknown[] = []): number | undefined {
  if (typeof given !== 'function') return parseDeadline(given) || undefined;
  const computed: unknown = given.apply(self, args);
  if (computed === null || v.isUnset(computed) || v.isOff(computed)) return undefined;
  const ms = v.millisecondsOf(computed);
  if (Number.isNaN(ms)) throw new TypeError(`A deadline must be a duration, but is ${show(computed)}`);
  return ms;
}

export const isSignal = (value: unknown): value is AbortSignal =>
  typeof (value as AbortSignal | undefined)?.addEventListener === 'function' &&
  'aborted' in (value as object);

/** Checks the options of one `execute`, and gives its policy. */
export function policyFor(options: ExecuteOptions<unknown> | undefined): CallPolicy {
  if (!options) return PLAIN;
  const { fallback, signal, retry, hedge, merge, lastGood, resultKey, returns } = options;
  if (fallback && typeof fallback !== 'function')
    throw new TypeError(`The fallback of execute must be a function, but is ${show(fallback)}`);
  if (signal && !isSignal(signal))
    throw new TypeError(`The signal of execute must be an AbortSignal, but is ${show(signal)}`);
  for (const name in options) {
    if (!KNOWN.has(name))
      throw new TypeError(`execute has no option ${show(name)}; its options are ${NAMES.join(', ')}`);
  }
  if (!retry && !hedge && !merge && !lastGood && !returns) return PLAIN;
  const policy = policyOf({
    kind: parseReturns(returns) === 'observable' ? 'observable' : 'last-value',
    retry: readRetry(retry),
    hedge: parseHedge(hedge),
    merge: parseMerge(merge),
    lastGood: parseLastGood(lastGood),
  });
  if ((policy.merge || policy.lastGood) && (resultKey ?? '') === '')
    throw new TypeError('merge and lastGood need a resultKey, which names all that the result depends on');
  return policy;
}
