import { Logger } from '@nestjs/common';
import { ManualClock } from 'nestjs-limit/testing';
import type { Claim } from '../../libs/limit/src/limits/limit.js';
import { LimiterRegistry } from '../../libs/limit/src/limits/limiter-registry.js';
import { Runtime } from '../../libs/limit/src/runtime.js';
import { eventually } from '../support/eventually.js';
import { CASES } from './cases.js';
import { answersOf, SetClock, useStorages } from './storages.js';

Logger.overrideLogger(false);
const runtimes = [];
afterEach(() => Promise.all(runtimes.splice(0).map((runtime) => runtime.stop())));

async function start(storage, clock, limits) {
  const runtime = new Runtime(true, clock, storage);
  runtimes.push(runtime);
  await runtime.session.start();
  return new LimiterRegistry(runtime, 'deny', limits);
}

describe.each(Object.entries(useStorages()))('on %s', (_, makeStorage) => {
  const fresh = (limits, clock = new SetClock()) => start(makeStorage(clock), clock, limits);

  /** Plays the steps, and gives each one's decisions and the times at which admitted calls went. */
  async function play(limit, steps) {
    const clock = new ManualClock();
    const storage = makeStorage(clock);
    const limiter = (await start(storage, clock, { limit })).get('limit');
    const answered = answersOf(storage);
    const named = {};
    const starts = [];
    const outcomes: Promise<any[]>[] = [];

    function take({ name, cost, maxWait }) {
      const controller = name && new AbortController();
      const decision = limiter.take('key', { cost, maxWait, signal: controller?.signal }).then(
        (made) => (made.allowed && starts.push(clock.now()), made),
        (error) => expect(error).toBe(controller.signal.reason),
      );
      named[name] = { controller, decision };
      return decision;
    }

    for (const step of steps) {
      if (step.at) await clock.advance(step.at - clock.now());
      let decisions: Promise<unknown>[] = [];
      if (step.abort) await (named[step.abort].controller.abort(), named[step.abort].decision);
      else if (step.settle) await (await named[step.settle].decision).settle(step.cost);
      else if (step.block) await limiter.block('key', step.block);
      else if (step.reset) await limiter.reset('key');
      else if (step.peek) decisions = [limiter.peek('key')];
      else decisions = Array.from({ length: step.times ?? 1 }, () => take(step));
      outcomes.push(Promise.all(decisions));
      // Time stands still until the storage has answered.
      await answered();
    }
    await clock.advance('1min');
    return { starts, outcomes: await Promise.all(outcomes) };
  }

  test.each(CASES)('$title', async ({ limit, steps, ...expected }) => {
    const { starts, outcomes } = await play(limit, steps);

    for (const [index, { gives, admits }] of steps.entries()) {
      if (gives) expect({ index, ...outcomes[index].at(-1) }).toMatchObject({ index, ...gives });
      if (admits !== undefined) expect(outcomes[index].filter(({ allowed }) => allowed)).toHaveLength(admits);
    }
    if (expected.starts) expect(starts).toEqual(expected.starts);
    if (expected.admits) expect(starts).toHaveLength(expected.admits);
  });

  test.each([
    ['second', 'day'],
    ['day', 'second'],
  ])('charges both of two limits or neither, given as %s and %s', async (...names) => {
    const limiters = await fresh({ second: { rate: '2/s' }, day: { rate: '10/day' } });
    const calls = Array.from({ length: 10 }, () =>
      names.map((name) => limiters.get(name).limit.claim('take', 'key', 1) as Claim),
    );

    const answers = await Promise.all(calls.map(async (claims) => limiters.admission.admit(claims, {})));

    expect(answers.filter((receipts) => receipts.every(({ allowed }) => allowed))).toHaveLength(2);
    expect(await limiters.get('day').peek('key')).toMatchObject({ remaining: 8 });
  });

  test('gains nothing when time steps back, and refills from the new time', async () => {
    const clock = Object.assign(new SetClock(), { time: 7_200_000 });
    const limiter = (await fresh({ limit: { rate: '1/s', burst: 5 } }, clock)).get('limit');
    await limiter.take('key', { cost: 5 });

    clock.time -= 3_600_000;
    expect(await limiter.take('key')).toMatchObject({ allowed: false, retryAfterMs: 1000 });
    clock.time += 1000;
    expect(await limiter.take('key')).toMatchObject({ allowed: true, remaining: 0 });
  });

  test('keeps what a key has spent when a deploy changes the rate', async () => {
    const clock = new SetClock();
    const storage = makeStorage(clock);
    const before = await start(storage, clock, { limit: { rate: '1/s', burst: 10 } });
    const after = await start(storage, clock, { limit: { rate: '2/s', burst: 20 } });
    await before.get('limit').take('key', { cost: 10 });

    clock.time += 1000;

    expect(await after.get('limit').peek('key')).toMatchObject({ remaining: 12, resetAfterMs: 4000 });
  });

  /** A monthly quota, of which a key has used 8 on 20 January. `on` moves to a day, and to what the lookup gives then. */
  async function quotaWith(anchor) {
    const clock = new SetClock();
    let answer;
    const limiter = (await fresh({ limit: { rate: '10/month', lookup: () => answer } }, clock)).get('limit');
    const on = async (day, own) => {
      [clock.time, answer] = [Date.parse(day), own];
      await limiter.refresh('key');
    };
    await on('2027-01-20', { anchor });
    await limiter.take('key', { cost: 8 });
    const invoice = async () => (await limiter.peek('key', { period: 'previous' })).used;
    return { limiter, on, invoice };
  }

  test.each([
    [undefined, { rate: '0/h' }, '01'],
    ['2026-05-15', { rate: '0/month', anchor: '2026-05-15' }, '15'],
    ['2026-05-15', { rate: '0/h' }, '15'],
  ])(
    'bills the last month of a key that is anchored on %s and suspended by %j once',
    async (anchor, own, day) => {
      const { on, invoice } = await quotaWith(anchor);
      await on(`2027-02-${day}T00:05Z`, own);
      expect(await invoice()).toBe(8);
      await on(`2027-02-27`, own);
      expect(await invoice()).toBe(8);
      await on(`2027-03-${day}T00:05Z`, own);
      expect(await invoice()).toBe(0);
    },
  );

  test('keeps the billing day of a suspended key through an override of the count', async () => {
    const { limiter, on } = await quotaWith('2026-05-15');
    await on('2027-01-31', { rate: '0/h' });
    await limiter.override({ rate: '20/month' }, '30d');
    expect(await limiter.tryAcquire('key')).toBe(false);
    await on('2027-02-02', { anchor: '2026-05-15' });
    expect(await limiter.peek('key')).toMatchObject({ used: 8 });
  });

  test.each([
    ['is used again', 2, 10],
    ['stays away', 0, 8],
  ])('bills every call of a key whose anchor moves unseen, and that %s', async (_, cost, billed) => {
    const clock = Object.assign(new SetClock(), { time: Date.parse('2027-03-10') });
    const storage = makeStorage(clock);
    const anchoredOn = async (anchor) =>
      (await start(storage, clock, { limit: { rate: '10/month', anchor } })).get('limit');
    const [before, after] = [await anchoredOn('2027-01-01'), await anchoredOn('2027-03-28')];
    await before.take('key', { cost: 8 });
    clock.time = Date.parse('2027-04-05');
    if (cost) await after.take('key', { cost });

    clock.time = Date.parse('2027-04-28T00:05Z');

    expect(await after.peek('key', { period: 'previous' })).toMatchObject({ used: billed });
    expect(await after.peek('key')).toMatchObject({ used: 0 });
  });

  test('leaves a period ended if the anchor moves after its end, before the key is used again', async () => {
    const { limiter, on, invoice } = await quotaWith('2026-05-15');
    await on('2027-02-15T00:05Z', undefined);
    expect([await invoice(), (await limiter.take('key')).used]).toEqual([8, 1]);
    await on('2027-03-01T00:05Z', undefined);
    expect(await invoice()).toBe(1);
  });

  test.each([
    ['more slots', 4, [true, true, true]],
    ['a suspension', 0, [false, false, false]],
  ])('tells callers who wait for a slot of %s when their key is refreshed', async (_, count, expected) => {
    let maxConcurrent = 1;
    const limit = { maxConcurrent, maxWait: '1h', lookup: async () => ({ maxConcurrent }) };
    const limiter = (await fresh({ limit })).get('limit');
    await limiter.take('key');
    const waiting = expected.map(() => limiter.take('key'));
    await limiter.peek('key');

    maxConcurrent = count;
    await limiter.refresh('key');

    expect((await Promise.all(waiting)).map(({ allowed }) => allowed)).toEqual(expected);
  });

  test('keeps to a quota, and refunds into it, when time steps back across its turn', async () => {
    const clock = Object.assign(new SetClock(), { time: Date.parse('2027-04-01T00:00:10Z') });
    const limiter = (await fresh({ limit: { rate: '100/month' } }, clock)).get('limit');
    await limiter.take('key');
    clock.time -= 30_000;

    const decisions = await Promise.all(Array.from({ length: 500 }, () => limiter.take('key')));
    await decisions[0].settle(0);

    expect(decisions.filter(({ allowed }) => allowed)).toHaveLength(99);
    clock.time += 30_000;
    expect(await limiter.peek('key')).toMatchObject({ used: 99 });
    expect(await limiter.peek('key', { period: 'previous' })).toMatchObject({ used: 0 });
  });

  test('turns a quota again after a clock that was years ahead is put right', async () => {
    const clock = Object.assign(new SetClock(), { time: Date.parse('2037-01-01') });
    const limiter = (await fresh({ limit: { rate: '1/month' } }, clock)).get('limit');
    await limiter.take('key');
    clock.time = Date.parse('2027-03-31');
    expect(await limiter.take('key')).toMatchObject({ allowed: false, retryAfterMs: 86_400_000 });
  });

  test('takes no refund of a call before a reset out of the calls after it', async () => {
    const clock = new SetClock();
    const limiter = (await fresh({ limit: { rate: '10/month' } }, clock)).get('limit');
    const earlier = await limiter.take('key', { cost: 3 });
    clock.time++;
    await limiter.reset('key');
    await limiter.take('key', { cost: 5 });
    await earlier.settle(0);
    expect(await limiter.peek('key')).toMatchObject({ used: 5 });
  });

  test.each([{ maxConcurrent: 3 }, { rate: '3/h' }])(
    'charges a key of %j that is paced twice once',
    async (limit) => {
      const limiters = await fresh({ limit });
      const used = async () => (await limiters.get('limit').peek('key')).used;
      await limiters.get('limit').take('key');

      const release = await limiters.pacer(['limit', 'limit']).take(['key', 'key'], [2, 1], {});

      expect(await used()).toBe(3);
      release?.();
      expect(await used()).toBe(release ? 1 : 3);
    },
  );

  test.each([
    ['has spent its rate', { rate: '1/h' }, (limiter) => limiter.take('ann')],
    ['is blocked', { rate: '9/h' }, (limiter) => limiter.block('ann', '1s')],
    ['holds its own slots', { maxConcurrent: 1 }, (limiter) => limiter.take('ann')],
  ])('does not queue a caller that %s behind those who wait for a shared slot', async (_, own, exhaust) => {
    const clock = new SetClock();
    const storage = makeStorage(clock);
    const limiters = await start(storage, clock, { own, shared: { maxConcurrent: 1, maxWait: '1h' } });
    const answered = answersOf(storage);
    const outcomes = {};
    const call = (client) => {
      Promise.resolve(limiters.pacer(['own', 'shared']).take([client, 'global'], [1, 1], {})).then(
        () => (outcomes[client] = 'admitted'),
        (error) => (outcomes[client] = error.policy),
      );
      return answered();
    };
    const holder = await limiters.get('shared').take('global');
    await exhaust(limiters.get('own'));

    for (const client of ['bob', 'ann', 'cat']) await call(client);

    expect(outcomes).toEqual({ ann: 'own' });
    await holder.release();
    await eventually(() => 'bob' in outcomes);
    expect(outcomes).toEqual({ ann: 'own', bob: 'admitted' });
  });

  test('gives each pair of a name and a key an allowance of its own', async () => {
    const long = 'x'.repeat(200);
    const names = ['a', 'a:b', 'a%3Ab', '{a}', '\ud800', '\ud801'];
    const keys = ['c', 'C', 'b:c', ' ', '{', '%7B', '{}', '{c}', '"]\r\n\0', '#', 'é', '😀', '\ufffd'];
    keys.push('\ud800', '\ud801', long, `${long}y`);
    const limiters = await fresh(Object.fromEntries(names.map((name) => [name, { rate: '1/day' }])));
    const takeAll = async () => {
      const decisions = names.flatMap((name) => keys.map((key) => limiters.get(name).take(key)));
      return new Set((await Promise.all(decisions)).map(({ allowed }) => allowed));
    };

    expect(await takeAll()).toEqual(new Set([true]));
    expect(await takeAll()).toEqual(new Set([false]));
  });

  test('can start again after it has stopped', async () => {
    const clock = new SetClock();
    const storage = makeStorage(clock);
    await start(storage, clock, {});
    await runtimes.pop().stop();

    const limiter = (await start(storage, clock, { limit: { rate: '1/s' } })).get('limit');

    expect([(await limiter.take('key')).allowed, (await limiter.take('key')).allowed]).toEqual([true, false]);
  });
});
