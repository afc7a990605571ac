import { Logger } from '@nestjs/common';
import fc from 'fast-check';
import { limitSchema } from '../../libs/limit/src/config/limit-schema.js';
import { ALGORITHMS } from '../../libs/limit/src/limits/algorithms/index.js';
import { ruleOf } from '../../libs/limit/src/limits/plan.js';
import { MemoryStorage } from '../../libs/limit/src/storage/memory-storage.js';
import { SetClock, useStorages } from './storages.js';

const { memory: _, ...shared } = useStorages();
Logger.overrideLogger(false);
const TODAY = Date.UTC(2026, 5, 1);
const RATES = ['1/365d', '1000/day', '7/13min', '1.5/s', '3/s', '1500/s', '1000000/s'];
const CALENDAR_RATES = ['8/day', '100/week', '1000/month', '12/year'];
/** Slots are held by leases, which have tests of their own. */
const RATE_ALGORITHMS = Object.keys(ALGORITHMS).filter((name) => name !== 'slots');

const limits = (algorithm) =>
  fc.record({
    algorithm: fc.constant(algorithm),
    rate: fc.constantFrom(...(algorithm === 'calendar-window' ? CALENDAR_RATES : RATES)),
    burst: fc.constantFrom(1, 2.5, 10),
    blockGaps: fc.constantFrom(0, 0, 0, 0.5, 4),
    warmUpGaps: fc.constantFrom(0, 8),
  });

/**
 * A limit's rule at `speed` times its count. A gap is the time that one call of an ordinary size is worth.
 * A calendar window also has another anchor when it is faster, and an unknown one when it is slower.
 */
function ruleFor(name, { algorithm, rate, burst, blockGaps, warmUpGaps }, speed = 1) {
  const isBucket = ALGORITHMS[algorithm].reservesTurns;
  const calendar = algorithm === 'calendar-window' && {
    timeZone: 'America/New_York',
    anchor: speed > 1 ? '2026-01-31T09:30' : undefined,
  };
  const settings = limitSchema.parse({
    algorithm,
    rate,
    ...calendar,
    ...(isBucket && { burst, maxWait: 0 }),
  });
  const { count, periodMs } = settings.rate!;
  const unit = isBucket ? 1 : count / 4;
  const gapMs = (unit * periodMs) / count;
  const changes = {
    rate: { ...settings.rate!, count: count * speed },
    blockFor: blockGaps * gapMs,
    warmUp: warmUpGaps * gapMs,
  };
  const rule = { ...ruleOf(name, { ...settings, ...changes }, 'deny'), isProvisional: speed < 1 };
  return { rule, unit, gapMs, speed };
}

const call = fc.record({
  kind: fc.constantFrom(
    'take',
    'take',
    'take',
    'take',
    'both',
    'both',
    'peek',
    'settle',
    'cancel',
    'check',
    'block',
    'unblock',
    'reset',
  ),
  limit: fc.constantFrom(0, 0, 0, 1),
  key: fc.constantFrom('a', 'a', 'a', 'b'),
  size: fc.constantFrom(1, 1, 1, 1, 0, 0.1, 1 / 3, 3, 20),
  waitGaps: fc.constantFrom(0, 0, 3),
  times: fc.constantFrom(1, 1, 2, 6),
  back: fc.nat(2),
});

/** The calls of one turn of the event loop. */
const turn = fc.record({
  afterGaps: fc.constantFrom(0, 0, 0.01, 0.1, 0.37, 1, 1, 2.5, 30, -2),
  speed: fc.constantFrom(1, 1, 1, 1, 1, 1, 0.5, 3),
  calls: fc.array(call, { minLength: 1, maxLength: 5 }),
});

function operationsOf({ kind, limit, key, size, waitGaps, back }, rules, charged) {
  const ask = (what, { rule, unit, gapMs }) => ({
    kind: what,
    rule,
    key,
    amount: size * unit,
    maxWaitMs: waitGaps * gapMs,
  });
  if (kind === 'both') return rules.map((each) => ask('take', each));
  const { rule, gapMs } = rules[limit];
  if (kind === 'block') return [{ kind, rule, key, amount: size * gapMs, maxWaitMs: 0 }];
  const taken = charged.filter((each) => each.rule.id === rule.id).at(-1 - back);
  if (kind !== 'settle' && kind !== 'cancel') return [ask(kind, rules[limit])];
  if (!taken) return [ask('peek', rules[limit])];
  const amount = taken.amount * (kind === 'cancel' ? -1 : size - 1);
  return [{ kind, rule, key: taken.key, amount, maxWaitMs: 0, origin: taken.outcome }];
}

/**
 * Every operation of the turns, as one storage left it. Calls that go `together` share a batch. Others go one by
 * one, and may be refused from memory.
 */
async function play(makeStorage, pair, turns, together) {
  const clock = Object.assign(new SetClock(), { time: TODAY });
  const storage = makeStorage(clock);
  const done = [];
  let rules;
  const run = async (operations) =>
    storage.limits.run(operations, (outcomes) =>
      outcomes.forEach((outcome, i) => (operations[i].outcome = outcome)),
    );
  await storage.open(clock);
  try {
    for (const { afterGaps, speed, calls } of turns) {
      // A remembered refusal knows nothing of calls that are on their way. New rules keep it out of a batch.
      if (together || rules?.[0].speed !== speed)
        rules = pair.map((limit, i) => ruleFor(`${i}`, limit, speed));
      clock.time += afterGaps * rules[0].gapMs;
      const charged = done.filter(({ kind, outcome }) => kind === 'take' && outcome.verdict === 'charged');
      const steps = calls.flatMap((each) =>
        Array.from({ length: each.times }, () => operationsOf(each, rules, charged)),
      );
      if (together) await Promise.all(steps.map(run));
      else for (const operations of steps) await run(operations);
      done.push(...steps.flat());
    }
  } finally {
    await storage.close();
  }
  return done;
}

const verdictOf = ({ kind, outcome }) => `${kind} ${outcome.verdict} ${outcome.source}`;
const numbersOf = ({ outcome }) => [
  ...['spent', 'extra', 'blocked', 'delayMs', 'idleInMs'].map((field) => outcome[field]),
  outcome.period?.endsAt,
];

describe.each([
  ['in batches', true, 60],
  ['one by one', false, 12],
])('with calls made %s', (_, together, numRuns) => {
  test.each(RATE_ALGORITHMS)('all storages give the same decisions and times for a %s', async (algorithm) => {
    const anyLimit = fc.constantFrom(...RATE_ALGORITHMS).chain(limits);
    const turns = fc.array(turn, { minLength: 10, maxLength: 25 });
    const property = fc.asyncProperty(fc.tuple(limits(algorithm), anyLimit), turns, async (pair, played) => {
      const inMemory = await play(() => new MemoryStorage(), pair, played, together);
      for (const makeStorage of Object.values(shared)) {
        const stored = await play(makeStorage, pair, played, together);

        expect(stored.map(verdictOf)).toEqual(inMemory.map(verdictOf));
        // A remembered refusal refills in two steps where memory takes one, which can round another way.
        const tolerance = together ? 0 : 1e-9;
        const expected = inMemory.flatMap(numbersOf);
        const differences = stored
          .flatMap(numbersOf)
          .map((number, i) => [number, expected[i]])
          .filter(([a, b]) => a !== b && !(Math.abs(a - b) <= tolerance * Math.max(1, Math.min(a, b))));
        expect(differences).toEqual([]);
      }
    });
    await fc.assert(property, {
      seed: algorithm.length + algorithm.charCodeAt(0),
      numRuns,
      endOnFailure: true,
    });
  });
});
