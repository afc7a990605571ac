import { jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { randomUUID } from 'node:crypto';
import { log } from '../../libs/limit/src/log.js';
import { eventually } from '../support/eventually.js';
import { useStorages } from './storages.js';
import { UnreliableFleet } from './unreliable.js';

const DAY = 86_400_000;
const quota = { rate: '1000/month' };
const { memory: _, ...storages } = useStorages();
Logger.overrideLogger(false);

async function times(count, step) {
  while (count-- > 0) await step();
}

describe.each(Object.entries(storages))('on %s', (_, makeStorage) => {
  let fleet: UnreliableFleet;
  afterEach(() => fleet.stop());

  /** A replica that things befall, and another. Each step of theirs takes a millisecond. */
  async function start(limit, policy?) {
    const namespace = randomUUID();
    fleet = new UnreliableFleet((clock) => makeStorage(clock, namespace), Date.parse('2027-03-31T23:59Z'));
    const [first, second] = [await fleet.start({ limit }, policy), await fleet.start({ limit })];
    const stepping = (replica) => async (method, argument?) => {
      await fleet.clock.advance(1);
      return replica.limiter()[method]('key', argument);
    };
    const [here, there] = [stepping(first), stepping(second)];
    const used = async (period = 'current') => (await there('peek', { period })).used;
    const cut = () => first.link.setUp(false);
    const restore = () => (first.link.setUp(true), fleet.pass(1));
    return { ...first, here, there, used, cut, restore };
  }

  describe.each([
    ['a quota', quota],
    ['a bucket', { rate: '1/365d', burst: 1000 }],
    ['a sliding window', { rate: '1000/365d', algorithm: 'sliding-window' }],
  ])('a reset of %s by a replica that is cut off', (_, limit) => {
    it('undoes what came before it, and not what came after', async () => {
      const { here, there, used, cut, restore } = await start(limit);
      await here('take', { cost: 100 });
      cut();
      await here('reset');
      await there('take', { cost: 500 });
      await restore();
      expect(await used()).toBeCloseTo(500);
    });

    it('undoes what the replica never heard of, if nothing came after', async () => {
      const { here, there, used, cut, restore } = await start(limit);
      await there('take', { cost: 100 });
      await there('block', '1h');
      cut();
      await here('reset');
      await restore();
      expect([await used(), (await there('peek')).allowed]).toEqual([0, true]);
    });

    it('leaves a later block', async () => {
      const { here, there, cut, restore } = await start(limit);
      await here('block', '1min');
      cut();
      await here('reset');
      await there('block', '1h');
      await restore();
      expect((await there('peek')).retryAfterMs).toBeGreaterThan(3_500_000);
    });

    it("spares what came after, though its clock is ahead and it has never heard the storage's", async () => {
      const { here, there, used, cut, restore } = await start(limit);
      fleet.storageClock.stepMs = -30_000;
      cut();
      await here('reset');
      await there('take', { cost: 500 });
      await there('block', '1h');
      await restore();
      expect(await used()).toBeCloseTo(500);
      expect((await there('peek')).allowed).toBe(false);
    });

    it('does no harm if it arrives twice', async () => {
      const { here, there, used, link, cut, restore } = await start(limit);
      await here('take', { cost: 100 });
      cut();
      await here('reset');
      await there('take', { cost: 500 });
      link.faults = ['lost reply'];
      await restore();
      expect(await used()).toBeCloseTo(500);
    });
  });

  describe("a late reset of a quota undoes another replica's earlier calls, and no later one", () => {
    it.each([
      ['after many calls', 500, ({ there }) => times(50, () => there('take', { cost: 10 }))],
      ['after a block', 0, ({ there }) => there('block', '1h')],
      ['after a refund', 7, ({ there }, call) => call.settle(0).then(() => there('take', { cost: 7 }))],
      ['after another reset', 7, ({ there }) => there('reset').then(() => there('take', { cost: 7 }))],
      [
        'when it arrives twice',
        500,
        ({ there, link }) => ((link.faults = ['lost reply']), there('take', { cost: 500 })),
      ],
    ])('%s', async (_, left, meanwhile: any) => {
      const replicas = await start(quota);
      const { here, there, used, cut, restore } = replicas;
      await here('take', { cost: 20 });
      await times(3, () => there('take', { cost: 10 }));
      const call = await there('take', { cost: 50 });
      cut();
      await here('reset');
      await meanwhile(replicas, call);
      await restore();
      expect(await used()).toBe(left);
    });

    it('when a call of its own is in doubt', async () => {
      const { here, there, used, link, cut, restore } = await start(quota);
      await there('take', { cost: 100 });
      link.faults = ['lost reply'];
      await here('take', { cost: 20 });
      cut();
      await here('reset');
      await there('take', { cost: 500 });
      await restore();
      expect(await used()).toBe(500);
    });
  });

  it('a late unblock lifts the block that it knew of, though the slots have been renewed since', async () => {
    const { here, there, cut, restore } = await start({ maxConcurrent: 2 });
    await there('take');
    await here('block', '1h');
    cut();
    await here('unblock');
    await fleet.pass(6);
    await restore();
    expect(await there('peek')).toMatchObject({ allowed: true, used: 1 });
  });

  it.each(['before', 'after'])('a reset %s the turn spares the previous period', async (when) => {
    const { here, there, used, cut, restore } = await start(quota);
    await here('take', { cost: 100 });
    cut();
    if (when === 'before') await here('reset');
    await here('take', { cost: 20 });
    fleet.clock.leapt += DAY;
    if (when === 'after') await here('reset');
    await there('take', { cost: 5 });
    await restore();
    expect([await used('previous'), await used()]).toEqual([120, 5]);
  });

  it("usage that arrives after another replica's reset counts only if it came later", async () => {
    const { here, there, used, cut, restore } = await start(quota);
    cut();
    await here('take', { cost: 100 });
    await there('reset');
    await here('take', { cost: 7 });
    await restore();
    expect(await used()).toBe(7);
  });

  it.each([
    ['denies it', 'deny', 0],
    ['serves it', 'local', 10],
  ])('a call whose reply is lost is billed as the replica decides, which %s', async (_, policy, billed) => {
    const { here, used, link } = await start(quota, policy);
    link.faults = ['lost reply'];
    await here('take', { cost: 10 }).catch(() => {});
    await fleet.pass(1);
    expect(await used()).toBe(billed);
  });

  it('a call that is lost is billed though a later one got through before that was known', async () => {
    const { limiter, used, link } = await start(quota);
    link.faults = ['late request'];
    await Promise.all(Array.from({ length: 600 }, () => limiter().take('key')));
    await fleet.pass(1);
    await link.deliverLate();
    expect(await used()).toBe(600);
  });

  it.each([
    [70, 0],
    [3, 2 * DAY],
  ])('a lost reply is billed once after %i other replicas and %i ms', async (others, laterMs) => {
    const { here, used, link, cut, restore } = await start({ rate: '1000/year' });
    link.faults = ['lost reply'];
    await here('take', { cost: 10 });
    cut();
    fleet.clock.leapt += laterMs;
    const other = await fleet.start({ limit: { rate: '1000/year' } });
    const { batcher } = other.limiters.runtime.session.limits as any;
    for (batcher.writer = 1; batcher.writer <= others; batcher.writer++) await other.limiter().take('key');
    await restore();
    expect(await used()).toBe(10 + others);
  });

  it.each(['100000/month', '100000/d'])(
    'a replica keeps to its share of %s, though each estimate is above that',
    async (rate) => {
      const { here, cut, link } = await start({ rate, localShare: '10%' });
      cut();
      const allowed: boolean[] = [];
      await times(3, async () => {
        const decision = await here('take', { cost: 16_000 });
        await decision.settle(5000);
        allowed.push(decision.allowed);
      });
      link.setUp(true);
      expect(allowed).toEqual([true, false, false]);
    },
  );

  it('closing waits for a storage that is about to come back', async () => {
    const { limiter, used, link, cut, close } = await start(quota);
    cut();
    for (let key = 0; key < 600; key++) await limiter().take(key ? key : 'key', { cost: 3 });
    fleet.clock.setTimer(fleet.clock.now() + 4000, () => link.setUp(true));
    await close();
    expect([await used(), fleet.unsent]).toEqual([3, []]);
  });

  it('closing hands the app what a storage that stays away has missed, by key and period', async () => {
    const { here, cut, close } = await start(quota);
    const refunded = await here('take', { cost: 9 });
    cut();
    await refunded.settle(5);
    fleet.clock.leapt += DAY;
    for (const cost of [1, 2]) await here('take', { cost });
    const closedFrom = fleet.clock.now();
    await close();

    const [march, april, may] = [2, 3, 4].map((month) => Date.UTC(2027, month));
    const usage = { name: 'limit', key: 'key', isInDoubt: false };
    expect(fleet.unsent).toEqual([
      { ...usage, amount: -4, period: { startsAt: march, endsAt: april } },
      { ...usage, amount: 3, period: { startsAt: april, endsAt: may } },
    ]);
    expect([5000, 6000]).toContain(fleet.clock.now() - closedFrom);
  });

  it('closing does not take blocks that run out for a storage that answers', async () => {
    const { here, cut, close, limiter } = await start(quota);
    cut();
    await here('take');
    for (let key = 1; key < 20; key++) await limiter().block(key, key * 2000 + 500);
    const closedFrom = fleet.clock.now();
    await close();
    expect([5000, 6000]).toContain(fleet.clock.now() - closedFrom);
  });

  it('closing waits no second time for a storage that is still away', async () => {
    const { here, cut, close, limiter, limiters } = await start(quota);
    cut();
    await limiter().block('other', '1h');
    await here('take');
    const closedFrom = fleet.clock.now();
    const flushed = limiters.runtime.session.limits.flush!();
    await fleet.pass(6);
    await flushed;
    await limiter().take('third');
    await close();
    expect([fleet.unsent.length, fleet.clock.now() - closedFrom]).toEqual([2, 6000]);
  });

  describe('a holder of a slot', () => {
    const slot = { maxConcurrent: 1, lease: '3s' };

    it('that stalls past its lease is told, and a later holder is not', async () => {
      const { here, there } = await start(slot);
      const stalled = await here('take');
      await fleet.pass(10);
      expect([stalled.signal.aborted, (await there('take')).allowed]).toEqual([false, false]);

      const warn = jest.spyOn(log, 'warn');
      fleet.clock.leapt += 3000;
      await fleet.pass(1);

      expect(stalled.signal.reason.message).toMatch(/lease of the limit 'limit' ran out.*stalled/);
      expect(warn.mock.calls).toEqual([[expect.stringContaining(stalled.signal.reason.message)]]);
      warn.mockRestore();
      await stalled.release();
      expect((await here('take')).signal.aborted).toBe(false);
    });

    it.each([
      ['local', false, [false, false]],
      ['local', true, [false, true]],
      ['deny', false, [true, true]],
    ])('that is cut off under %p, with its slot taken: %p, is told %j', async (policy, isTaken, told) => {
      const { here, there, cut, restore } = await start(slot, policy);
      const { signal } = await here('take');
      cut();
      await fleet.pass(5);
      if (isTaken) expect((await there('take')).allowed).toBe(true);
      const whileCut = signal.aborted;
      await restore();
      expect([whileCut, signal.aborted]).toEqual(told);
    });

    it('among a thousand has its lease renewed in one of several rounds', async () => {
      const { limiter, link } = await start(slot);
      await Promise.all(Array.from({ length: 1000 }, (_, key) => limiter().take(key)));
      const { decide } = link;
      let [onTheirWay, most, renewed] = [0, 0, 0];
      link.decide = (batch, deadline) => {
        renewed += batch.size;
        most = Math.max(most, (onTheirWay += batch.size));
        return decide(batch, deadline).finally(() => (onTheirWay -= batch.size));
      };
      await fleet.pass(1);
      await eventually(() => expect([renewed, most]).toEqual([1000, 256]));
    });
  });
});
