import type { z } from 'zod';
import { hedgeSchema, retrySchema, type RetrySettings } from '../../config/breaker-schema.js';
import { parse } from '../../config/problems.js';
import { durationOrOff, isUnset } from '../../config/values.js';
import { show } from '../../log.js';
import type { ExecuteOptions } from '../breaker.js';
import { type CallPolicy, policyOf } from './work.js';

// Options come with every call, and a schema costs several times the rest of one.

const PLAIN = policyOf({});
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

/** Parses an option, unless one of the latest few had the same fields. Functions are left for the caller to put in. */
function remembering<T>(schema: z.ZodType<T>, name: string): (given: object | string) => T {
  const latest: { namesAndValues: unknown[]; parsed: T }[] = [];
  return (given) => {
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
let lastDeadline: { given: unknown; ms?: number } = { given: undefined };

function readRetry(given: NonNullable<ExecuteOptions['retry']> & object): RetrySettings | undefined {
  const retry = parseRetry(given);
  return retry?.onlyIf ? { ...retry, onlyIf: (failure) => given.onlyIf!(failure) } : retry;
}

function readDeadline(given: unknown): number | undefined {
  if (given !== lastDeadline.given)
    lastDeadline = { given, ms: isUnset(given) ? undefined : parse(durationOrOff, given, 'deadline') };
  return lastDeadline.ms;
}

/** Checks the options of one `execute`, and gives its policy. */
export function policyFor(options: ExecuteOptions<unknown> | undefined): CallPolicy {
  if (!options) return PLAIN;
  const { fallback, signal, retry, hedge, deadline } = options;
  if (fallback && typeof fallback !== 'function')
    throw new TypeError(`The fallback of execute must be a function, but is ${show(fallback)}`);
  if (signal && typeof signal.addEventListener !== 'function')
    throw new TypeError(`The signal of execute must be an AbortSignal, but is ${show(signal)}`);
  for (const name in options) {
    if (name === 'retry' || name === 'fallback' || name === 'signal') continue;
    if (name === 'deadline' || name === 'hedge') continue;
    throw new TypeError(
      `execute has no option ${show(name)}; its options are deadline, fallback, hedge, retry and signal`,
    );
  }
  if (!retry && !hedge && deadline === undefined) return PLAIN;
  return policyOf({
    retry: retry ? readRetry(retry) : undefined,
    hedge: hedge ? parseHedge(hedge) : undefined,
    deadline: deadline === undefined ? undefined : readDeadline(deadline),
  });
}
