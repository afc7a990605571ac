// One table of timed cases, for every storage. A step is made when the clock reads `at`, without waiting for the
// turns that earlier steps reserved. It is a `take`, `times` over in one turn of the event loop, unless it says
// otherwise. `gives` is part of its last decision and `admits` counts its calls that pass. For a whole case,
// `starts` lists when the admitted calls go, and `admits` counts them.

const DAY = 86_400_000;
const yes = { allowed: true };
const no = { allowed: false };

const every = (gapMs, from, count, step = {}) =>
  Array.from({ length: count }, (_, i) => ({ at: from + i * gapMs, ...step }));

/** Steps of callers who will wait a minute, each as `[at, waitedMs, cost]`. */
const patient = (...steps) =>
  steps.map(([at, waitedMs, cost = 1]) => ({ at, cost, maxWait: 60_000, gives: { ...yes, waitedMs } }));

/** Callers who each come as the one before goes, from `at`, and wait for these times. */
const inTurn = (at, ...waits) => patient(...waits.map((wait) => [(at += wait) - wait, wait]));

const tokenBucket = [
  {
    title: 'admits its burst, and then at its rate',
    limit: { rate: '10/s', burst: 5 },
    steps: every(5, 0, 100),
    starts: [0, 5, 10, 15, 20, 100, 200, 300, 400],
  },
  {
    title: 'adds ten tenths up to a whole token',
    limit: { rate: '1/10s' },
    steps: every(1000, 0, 101),
    starts: every(10_000, 0, 11).map(({ at }) => at),
  },
  ...[1500, 5000].map((count) => ({
    title: `loses no fraction of a token at ${count} a second`,
    limit: { rate: `${count}/s`, burst: 10 },
    steps: every(1, 0, 1001, { times: 10 }),
    admits: 10 + count,
  })),
  {
    title: 'spends nothing on a refusal, and never admits a cost above its burst',
    limit: { rate: '1/s', burst: 10 },
    steps: [
      { cost: 8, gives: { remaining: 2, resetAfterMs: 8000 } },
      { cost: 5, gives: { ...no, retryAfterMs: 3000, remaining: 2 } },
      { cost: 2, gives: { ...yes, remaining: 0 } },
      { cost: 5, gives: { ...no, retryAfterMs: 5000, remaining: 0 } },
      { cost: 11, gives: { ...no, retryAfterMs: Infinity } },
    ],
  },
  {
    title: 'keeps a rate of one in thirty days',
    limit: { rate: '1/30d' },
    steps: [0, 10, 29 * DAY, 30 * DAY].map((at) => ({ at })),
    starts: [0, 30 * DAY],
  },
  {
    title: 'is not kept shut by the calls that it refuses',
    limit: { rate: '100/s' },
    steps: every(1000 / 110, 0, 6601),
    admits: 6100,
  },
  ...[
    ['hands on the turn of a waiter who leaves from the middle', 'B', [0, 100, 200]],
    ['hands on the turn of the last waiter, who leaves', 'C', [0, 100, 200]],
  ].map(([title, abort, starts]) => ({
    title,
    limit: { rate: '10/s', burst: 1, maxWait: '1s' },
    steps: [{}, { name: 'B' }, { name: 'C' }, { abort }, {}],
    starts,
  })),
  {
    title: 'settles a charge down to no more than full, and up into debt',
    limit: { rate: '1/s', burst: 10 },
    steps: [
      { name: 'A', cost: 4 },
      { at: 3000, settle: 'A', cost: 0 },
      { peek: true, gives: { remaining: 10, resetAfterMs: 0 } },
      { name: 'B' },
      { settle: 'B', cost: 15 },
      { gives: { ...no, retryAfterMs: 6000 } },
    ],
  },
  {
    title: 'blocks after a refusal, and later refusals do not lengthen the block',
    limit: { rate: '1/s', blockFor: '10s' },
    steps: [
      { gives: yes },
      { gives: { ...no, retryAfterMs: 10_000 } },
      { at: 100, gives: { ...no, retryAfterMs: 9900 } },
      { at: 9999, gives: { ...no, retryAfterMs: 1, remaining: 0 } },
      { at: 10_000, gives: yes },
    ],
  },
  {
    title: 'keeps the later of two blocks, until a reset',
    limit: { rate: '1/s' },
    steps: [
      { block: '1h' },
      { block: '1min' },
      { gives: { ...no, retryAfterMs: 3_600_000 } },
      { reset: true },
      { gives: yes },
    ],
  },
  {
    title: 'admits everything in a dry run, and charges only what would have passed',
    limit: { rate: '2/s', dryRun: true },
    steps: [{ times: 5, admits: 5, gives: { remaining: 0, resetAfterMs: 1000 } }],
  },
  // The figures of TestLimiterBurst1 and TestSimpleReserve, in rate_test.go of golang.org/x/time.
  {
    title: "allows what Go's limiter allows with a burst of one",
    limit: { rate: '10/s', burst: 1 },
    steps: [
      { gives: yes },
      { times: 2, admits: 0 },
      { at: 100, gives: yes },
      { times: 2, admits: 0 },
      { at: 200, cost: 2, gives: no },
      { gives: yes },
      { gives: no },
    ],
  },
  {
    title: "reserves the turns that Go's limiter reserves",
    limit: { rate: '10/s', burst: 2 },
    steps: patient([0, 0, 2], [0, 200, 2], [300, 100, 2]),
  },
];

const leaky = { algorithm: 'leaky-bucket', maxWait: 0 };

const leakyBucket = [
  {
    title: 'spaces its queue evenly, and refuses at once beyond it',
    limit: { algorithm: 'leaky-bucket', rate: '10/s', queue: 4 },
    steps: [{ times: 6, gives: { ...no, retryAfterMs: 100, waitedMs: 0 } }],
    starts: [0, 100, 200, 300, 400],
  },
  {
    title: 'lets a costly call go at once, and the next one wait for it',
    limit: { ...leaky, rate: '10/s' },
    steps: patient([0, 0, 5], [0, 500]),
  },
  // The figures of testSimple, testTryAcquire_someWaitAllowed and testWarmUp, in Guava's RateLimiterTest.java.
  {
    title: "waits as Guava's limiter does",
    limit: { ...leaky, rate: '5/s' },
    steps: inTurn(0, 0, 200, 200),
  },
  {
    title: "refuses a wait beyond the caller's, as Guava's limiter does",
    limit: { ...leaky, rate: '5/s' },
    steps: [
      { gives: yes },
      { maxWait: 200, gives: yes },
      { at: 200, maxWait: 100, gives: no },
      { at: 300, maxWait: 100, gives: yes },
    ],
  },
  {
    title: "warms up along Guava's curve, cools in a long rest and stays warm through a short one",
    limit: { ...leaky, rate: '2/s', warmUp: '4s' },
    steps: [
      ...inTurn(0, 0, 1375, 1125, 875, 625, 500, 500, 500),
      ...inTurn(10_000, 0, 1375, 1125, 875, 625, 500, 500, 500),
      ...inTurn(18_000, 0, 500, 500, 500, 500, 500, 500, 500),
    ],
  },
];

const fixedWindow = [
  {
    title: 'starts afresh when the window turns',
    limit: { algorithm: 'fixed-window', rate: '5/min' },
    steps: [
      { at: 45_000, times: 6, admits: 5, gives: { retryAfterMs: 15_000, resetAfterMs: 15_000 } },
      { at: 59_999, gives: { ...no, retryAfterMs: 1 } },
      { at: 60_000, times: 6, admits: 5 },
    ],
  },
  {
    title: 'refunds nothing into a later window',
    limit: { algorithm: 'fixed-window', rate: '5/min' },
    steps: [
      { name: 'A', cost: 5 },
      { at: 60_000, cost: 5, gives: yes },
      { settle: 'A', cost: 0 },
      { gives: no },
    ],
  },
];

const slidingWindow = [
  {
    title: 'weighs the window before by how much of it overlaps',
    limit: { algorithm: 'sliding-window', rate: '10/10s' },
    steps: [
      { at: 9999, times: 10, admits: 10 },
      { at: 10_000, times: 10, admits: 0, gives: { retryAfterMs: 1000 } },
      { at: 15_000, times: 10, admits: 5 },
    ],
  },
  {
    title: 'refunds into the window that was charged',
    limit: { algorithm: 'sliding-window', rate: '10/10s' },
    steps: [
      { name: 'A', cost: 10 },
      { at: 15_000, settle: 'A', cost: 4 },
      { peek: true, gives: { remaining: 8, resetAfterMs: 5000 } },
    ],
  },
];

export const CASES = Object.entries({
  'a token bucket': tokenBucket,
  'a leaky bucket': leakyBucket,
  'a fixed window': fixedWindow,
  'a sliding window': slidingWindow,
}).flatMap(([subject, cases]) => cases.map((each) => ({ ...each, title: `${subject} ${each.title}` })));
