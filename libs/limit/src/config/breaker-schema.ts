import type { z } from 'zod';
import * as v from './values.js';

const MOST_BUCKETS = 1000;

const overridable = {
  failureRate: v.percentage(1),
  minimumCalls: v.wholeNumber(1),
  window: v.positiveDuration,
  buckets: v.wholeNumber(1, MOST_BUCKETS),
  consecutiveFailures: v.wholeNumberOrOff(1, Infinity),
  slowCall: v.durationOrOff,
  slowCallRate: v.percentage(1),
  openFor: v.positiveDuration,
  maxOpenFor: v.positiveDuration,
  maxRetryAfter: v.durationOrOff,
  probes: v.wholeNumber(1),
  timeout: v.durationOrOff,
  maxConcurrent: v.value<number | 'auto'>("false, 'auto', or a whole number of at least 1", (input) =>
    v.isOff(input) ? Infinity : (v.choiceOf<'auto'>(['auto'], input) ?? v.wholeNumberOf(input, 1)),
  ),
  maxQueued: v.wholeNumberOrOff(0, 0),
  maxConcurrentFallbacks: v.wholeNumberOrOff(1, Infinity),
  retryBudget: v.unlessOff(v.percentage(0)).transform((parts) => parts ?? Infinity),
  latencyWindow: v.positiveDuration,
  latencyBuckets: v.wholeNumber(1, MOST_BUCKETS),
  quorum: v.value<number | 'majority'>(
    "'majority', or a whole number of at least 1",
    (input) => v.choiceOf<'majority'>(['majority'], input) ?? v.wholeNumberOf(input, 1),
  ),
  maxKeys: v.wholeNumber(1),
};

export const failureRuleFields = v.optional({
  isFailure: v.callback<(error: unknown) => unknown>('(error) => boolean'),
  isFailureResult: v.callback<(value: unknown) => unknown>('(value) => boolean'),
});

export const breakerFields = {
  ...v.optional({ ...overridable, shared: v.flag, sharedKeys: v.flag, internal: v.flag }),
  ...failureRuleFields,
};

/** Only fields written side by side can contradict: an inherited `maxOpenFor` yields to a longer `openFor`. */
export const withOrderedOpenTimes = <T extends { openFor?: number; maxOpenFor?: number }>(
  schema: z.ZodType<T>,
): z.ZodType<T> =>
  schema.refine(({ openFor = 0, maxOpenFor = Infinity }) => maxOpenFor >= openFor, {
    path: ['maxOpenFor'],
    error: 'expected a duration no shorter than openFor',
  });

const ON_METHOD = "this belongs to one method: give it to @CircuitBreaker('name', { … }) or to execute";
const METHOD_FIELDS = ['fallback', 'retry', 'hedge', 'deadline', 'merge', 'lastGood', 'resultKey'];

export const breakerSchema = withOrderedOpenTimes(
  v.fields(breakerFields, Object.fromEntries(METHOD_FIELDS.map((field) => [field, ON_METHOD]))),
);
export const breakerOverrideSchema = withOrderedOpenTimes(v.fields(v.optional(overridable)));

/** Some checked fields of a breaker. Durations are milliseconds, and percentages parts per million. */
export type BreakerFields = z.output<typeof breakerSchema>;

type WithoutDefault = 'timeout' | 'isFailure' | 'isFailureResult';
export type BreakerSettings = Required<Omit<BreakerFields, WithoutDefault>> &
  Pick<BreakerFields, WithoutDefault>;

/**
 * Every field is here, so that the settings of all breakers have one shape and reading them stays fast.
 * The default of `timeout` depends on the caller.
 */
export const BREAKER_DEFAULTS: BreakerSettings = {
  // Below half, opening would refuse more good calls than bad ones. A few unlucky calls are no outage.
  failureRate: 0.5 * v.MILLION,
  minimumCalls: 20,
  // An outage outweighs earlier successes within seconds.
  window: 10_000,
  buckets: 10,
  // In heavy traffic, a short run happens by chance.
  consecutiveFailures: Infinity,
  slowCall: 0,
  slowCallRate: 0.5 * v.MILLION,
  // Probes are cheap, and recovery is seen soon.
  openFor: 5000,
  maxOpenFor: 0,
  // One answer would stop every caller.
  maxRetryAfter: 0,
  probes: 1,
  maxConcurrent: Infinity,
  // A queue hides overload as latency.
  maxQueued: 0,
  maxConcurrentFallbacks: Infinity,
  // Retries add a fifth to an outage's load, not a multiple.
  retryBudget: 0.2 * v.MILLION,
  latencyWindow: 60_000,
  latencyBuckets: 6,
  // One sick replica must not cut off the rest.
  quorum: 'majority',
  maxKeys: 10_000,
  shared: true,
  sharedKeys: false,
  internal: false,
  timeout: undefined,
  isFailure: undefined,
  isFailureResult: undefined,
};

export const DEFAULT_TIMEOUT_MS = 30_000;

const retryFields = v.fields({
  attempts: v.wholeNumber(1).default(3),
  delay: v.durationOrOff.default(100),
  maxDelay: v.duration.optional(),
  onlyIf: v.callback<(failure: unknown) => unknown>('(error) => boolean').optional(),
});

export const retrySchema = v.unlessOff(
  retryFields.transform((retry) => ({ maxDelay: Math.max(retry.delay, 10_000), ...retry })),
);

export type RetrySettings = NonNullable<z.output<typeof retrySchema>>;

const MOST_HEDGED_ATTEMPTS = 100;

export const hedgeSchema = v.unlessOff(
  v.fields({
    after: v.value<number | 'p95'>(
      "'p95', or a duration: milliseconds or text such as '250ms'",
      (input) => v.choiceOf<'p95'>(['p95'], input) ?? v.duration.safeParse(input).data,
    ),
    attempts: v.wholeNumber(1, MOST_HEDGED_ATTEMPTS).default(2),
  }),
);

export type HedgeSettings = NonNullable<z.output<typeof hedgeSchema>>;

export const lastGoodSchema = v.unlessOff(
  v
    .value<unknown>("a duration such as '10 min', { for, maxKeys }, or false", (input) => {
      if (typeof input === 'object' && input !== null) return input;
      return v.positiveDuration.safeParse(input).success ? { for: input } : undefined;
    })
    .pipe(v.fields({ for: v.positiveDuration, maxKeys: v.wholeNumber(1).default(10_000) })),
);

export type LastGoodSettings = NonNullable<z.output<typeof lastGoodSchema>>;
