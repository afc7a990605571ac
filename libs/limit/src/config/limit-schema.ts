import type { ExecutionContext } from '@nestjs/common';
import type { z } from 'zod';
import { anchor, timeZone } from './calendar-values.js';
import type { AlgorithmName, LimitClient, StorageErrorPolicy } from './limit-options.js';
import { RATE, type Rate, rate } from './rate.js';
import * as v from './values.js';

export type Reader = (request: unknown, context: ExecutionContext, client: LimitClient) => unknown;

/** A limit with `maxConcurrent` counts slots. */
export type Counting = AlgorithmName | 'slots';

const ALGORITHM_NAMES: AlgorithmName[] = [
  'token-bucket',
  'leaky-bucket',
  'fixed-window',
  'sliding-window',
  'calendar-window',
];
const BUCKETS: Counting[] = ['token-bucket', 'leaky-bucket'];

/** The fields that only some kinds of limit take. */
const TAKERS = {
  burst: BUCKETS,
  maxWait: [...BUCKETS, 'slots'],
  queue: BUCKETS,
  warmUp: ['leaky-bucket'],
  timeZone: ['calendar-window'],
  anchor: ['calendar-window'],
  lease: ['slots'],
  maxHold: ['slots'],
  algorithm: ALGORITHM_NAMES,
  refundIf: ALGORITHM_NAMES,
} satisfies Record<string, Counting[]>;

export const storageErrorPolicy = v.choice<StorageErrorPolicy>('local', 'allow', 'deny');

const overridable = v.optional({
  rate,
  burst: v.amount(1),
  maxWait: v.longestWait,
  queue: v.wholeNumberOrOff(0, 0),
  warmUp: v.durationOrOff,
  blockFor: v.durationOrOff,
  dryRun: v.flag,
  maxConcurrent: v.wholeNumber(1),
});
const ownToKey = { ...overridable, ...v.optional({ timeZone, anchor }) };
const sameForAllKeys = v.optional({
  algorithm: v.choice(...ALGORITHM_NAMES),
  lookup: v.callback<(key: string) => unknown>("(key) => the key's own fields, undefined or false"),
  lookupTtl: v.positiveDuration,
  lease: v.value("a duration from 100 ms to a day, such as '15s'", (input) =>
    v.within(v.millisecondsOf(input), 100, 86_400_000),
  ),
  maxHold: v.durationOrOff,
  onStorageError: storageErrorPolicy,
  localShare: v.percentage(1),
  always: v.flag,
  trackKeys: v.flag,
  key: v.value("'ip', 'global' or a function of the request", (input) =>
    typeof input === 'function' ? (input as Reader) : v.choiceOf<'ip' | 'global'>(['ip', 'global'], input),
  ),
  cost: v.value('a number of at least 0, or a function of the request', (input) =>
    typeof input === 'function' ? (input as Reader) : v.amount(0).safeParse(input).data,
  ),
  skipIf: v.callback<Reader>('(request, context) => boolean'),
  refundIf: v.callback<(response: unknown) => unknown>('(response) => boolean'),
  perHandler: v.flag,
});

const AS_RATE = "write the count and its period together, as in rate: '5/min'";

const limitFields = v.fields({ ...ownToKey, ...sameForAllKeys }, { limit: AS_RATE, ttl: AS_RATE });
type Fields = z.output<typeof limitFields>;

export const limitOverrideSchema = v.fields(overridable);
export const keySettingsSchema = v.fields(ownToKey);

const variesInLength = ({ rate }: Fields): boolean => rate?.unit === 'month' || rate?.unit === 'year';

function countingOf(limit: Fields): Counting {
  if (limit.maxConcurrent !== undefined) return 'slots';
  const isByCalendar = variesInLength(limit) || limit.timeZone !== undefined || limit.anchor !== undefined;
  return limit.algorithm ?? (isByCalendar ? 'calendar-window' : 'token-bucket');
}

/** Runs even if some field is bad, so that one error lists all. A bad field's value is then only known to be set. */
function checkCombination(limit: Fields, context: z.RefinementCtx): void {
  const { rate, queue, maxWait } = limit;
  const counting = countingOf(limit);
  const refuse = (field: string, message: string): void =>
    context.addIssue({ code: 'custom', path: [field], message });

  if (counting === 'slots' && rate !== undefined) {
    const advice = 'a limit has a rate or a maxConcurrent, not both; declare two limits and stack them';
    return refuse('maxConcurrent', advice);
  }
  if (counting !== 'slots' && rate === undefined) refuse('rate', `expected ${RATE}, or else maxConcurrent`);
  for (const [field, takers] of Object.entries<Counting[]>(TAKERS)) {
    if (limit[field as keyof Fields] && !takers.includes(counting))
      refuse(field, notTaken(field, counting, takers));
  }
  if (queue !== undefined && maxWait !== undefined) refuse('queue', 'set queue or maxWait, not both');
  if (counting === 'leaky-bucket' && queue === undefined && maxWait === undefined)
    refuse('queue', "a leaky bucket needs queue or maxWait, such as queue: 100 or maxWait: '5s'");
  const advice = rate?.periodMs && adviceOnRate(rate, counting);
  if (advice) refuse('rate', advice);
}

function adviceOnRate(rate: Rate, counting: Counting): string | undefined {
  if (counting.endsWith('window') && rate.count < 1)
    return 'a window must hold at least one call; use a longer period';
  if (counting === 'calendar-window' && !rate.unit)
    return "a calendar window, as timeZone and anchor need, is one day, week, month or year, as in '1000/month'";
  if (counting !== 'calendar-window' && variesInLength({ rate }))
    return `months and years vary in length: use 'calendar-window', or write the period in days, such as '${rate.count}/30d'`;
}

function notTaken(field: string, counting: Counting, takers: Counting[]): string {
  if (counting === 'slots')
    return `a limit with maxConcurrent has no ${field}; ${field === 'queue' ? 'use maxWait' : 'remove it'}`;
  const others = v.quoted(takers.filter((taker) => taker !== 'slots')) || 'maxConcurrent';
  return `a ${counting} has no ${field}; remove it, or use ${others}`;
}

const hasKnownAlgorithm = ({ issues }: z.core.ParsePayload): boolean =>
  !issues.some(({ code, path }) => (path?.length ? path[0] === 'algorithm' : code === 'invalid_type'));

export const limitSchema = limitFields
  .superRefine(checkCombination, { when: hasKnownAlgorithm })
  .transform((limit) => {
    const { queue, rate } = limit;
    const maxWait = queue === undefined || !rate ? limit.maxWait : (queue * rate.periodMs) / rate.count;
    return { key: 'ip' as const, cost: 1, ...limit, algorithm: countingOf(limit), maxWait };
  });

/** A checked limit, with durations in milliseconds and `localShare` in parts per million. */
export type LimitSettings = z.output<typeof limitSchema>;
