import { beforeAll, expect, it, jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { ManualClock } from 'nestjs-limit/testing';
import { AdaptiveLimit } from '../../libs/limit/src/adaptive/adaptive-limit.js';
import { TUNING } from '../../libs/limit/src/adaptive/tuning.js';
import { Runtime } from '../../libs/limit/src/runtime.js';
import { ClientShares } from '../../libs/limit/src/shedding/client-shares.js';
import type { Waiter } from '../../libs/limit/src/shedding/request-queue.js';
import { Shedder } from '../../libs/limit/src/shedding/shedder.js';
import { MemoryStorage } from '../../libs/limit/src/storage/memory-storage.js';

beforeAll(() => Logger.overrideLogger(false));

function setUp() {
  const clock = new ManualClock();
  const { queue } = new Shedder(new Runtime(true, clock, new MemoryStorage()), { maxWait: 1000 }).gate;
  const refused: string[] = [];
  const add = (name: string, fields: Partial<Waiter> = {}) =>
    queue.add({
      name,
      priority: 'normal',
      isLaterCall: false,
      weight: 5,
      at: clock.now(),
      isAbandoned: () => false,
      resume: (passage) => passage === 'refused' && refused.push(name),
      ...fields,
    });
  /** One waiter every 10 ms, named by its number. */
  async function grow(count: number, fields: Partial<Waiter> = {}) {
    for (let i = 0; i < count; i++) {
      await clock.advance(10);
      add(String(i), fields);
    }
  }
  return { clock, queue, refused, add, grow };
}

it('a full queue refuses the oldest of its lowest priority', () => {
  const { queue, refused, add } = setUp();
  add('normal');
  for (let i = 1; i < TUNING.mostWaiters; i++) add(`low ${i}`, { priority: 'low' });
  add('critical', { priority: 'critical' });
  expect([queue.size, refused]).toEqual([TUNING.mostWaiters, ['low 1']]);
});

it('maxWait counts the wait in an earlier queue', async () => {
  const { clock, refused, add } = setUp();
  add('fresh');
  add('held before', { at: clock.now() - 900 });
  await clock.advance(100);
  expect(refused).toEqual(['held before']);
});

it("puts later calls first within a priority, whatever their client's weight", () => {
  const { queue, add } = setUp();
  add('first', { weight: 0 });
  add('later', { isLaterCall: true, weight: 11 });
  add('low and later', { priority: 'low', isLaterCall: true });
  add('critical', { priority: 'critical' });
  expect(Array.from({ length: 4 }, () => queue.take()?.name)).toEqual([
    'critical',
    'later',
    'first',
    'low and later',
  ]);
});

it('serves the newest while a backlog grows, and the oldest once it has stopped', async () => {
  const { clock, queue, grow, refused } = setUp();
  await grow(50);
  expect(queue.take()?.name).toBe('49');
  await clock.advance(TUNING.growthMs + 40);
  expect([queue.take()?.name, refused]).toEqual(['0', []]);
});

it('takes a backlog for growing while the event loop is too busy to read its sockets', async () => {
  const { clock, queue, grow } = setUp();
  await grow(50);
  const stalledUntil = clock.now() + 2 * TUNING.growthMs;
  jest.spyOn(clock, 'now').mockReturnValue(stalledUntil);
  expect(queue.take()?.name).toBe('49');
});

it('a backlog that has stopped growing refuses only those who have waited for maxWait', async () => {
  const { clock, queue, grow } = setUp();
  await grow(50);
  await clock.advance(600);
  expect(queue.size).toBe(40);
});

it.each([
  [2, 50],
  [3, TUNING.fewestKept],
])('when %d clients leave a growing backlog, it keeps %d waiters', async (count, kept) => {
  const { clock, queue, grow } = setUp();
  const leaveAt = clock.now() + 350;
  await grow(count, { isAbandoned: () => clock.now() > leaveAt });
  await grow(50);
  expect(queue.size).toBe(kept);
});

it('weighs a client by its share, among any number of others, and forgives it', () => {
  const shares = new ClientShares(1);
  for (let i = 0; i < 100_000; i++) shares.count(i % 2 ? 'greedy' : `modest ${i}`, 0);
  expect([shares.count('greedy', 0), shares.count('modest 2', 0)]).toEqual([11, 0]);
  for (let i = 0; i < 1000; i++) shares.count('other', 30_000);
  expect(shares.count('greedy', 30_000)).toBeLessThan(3);
});

it('takes a heavy client for its neighbour no more often than for any other', () => {
  const seeds = Array.from({ length: 2000 }, (_, i) => i * 1_000_003);
  const mistaken = seeds.filter((seed) => {
    const shares = new ClientShares(seed);
    for (let i = 0; i < 3; i++) shares.count('10.0.0.1', 0);
    return shares.count('10.0.0.2', 0) === 11;
  });
  expect(mistaken.length).toBeLessThan(3);
});

it('bounds the calls of a route whose dependency never answers', () => {
  const limit = new AdaptiveLimit(new ManualClock());
  const [hung, other] = [limit.addWorkload(), limit.addWorkload()];
  while (limit.tryEnter(hung));
  expect([limit.inFlight, limit.tryEnter(other)]).toEqual([TUNING.mostRunning, expect.anything()]);
});
