import { expect, it } from '@jest/globals';
import type { PriorityLevel } from 'nestjs-limit';
import { ManualClock } from 'nestjs-limit/testing';
import { AdmissionQueue, MOST_WAITERS, type Waiter } from '../../libs/limit/src/shedding/admission-queue.js';

function setUp() {
  const clock = new ManualClock();
  const queue = new AdmissionQueue<Waiter & { name: string }>(clock, {
    maxWaitMs: () => 500,
    onRefusal() {},
  });
  const refused: string[] = [];
  const add = (name: string, priority: PriorityLevel = 'normal', waitedMs = 0) =>
    queue.add({ name, priority, waitedMs, hasLeft: () => false, dismiss: () => refused.push(name) });
  return { clock, queue, refused, add };
}

it('a full queue refuses the oldest of its lowest priority', () => {
  const { queue, refused, add } = setUp();
  add('normal');
  for (let i = 1; i < MOST_WAITERS; i++) add(`low ${i}`, 'low');
  add('critical', 'critical');

  expect([queue.size, refused]).toEqual([MOST_WAITERS, ['low 1']]);
});

it('maxWait counts the wait in an earlier queue', async () => {
  const { clock, refused, add } = setUp();
  add('fresh', 'critical');
  add('held before', 'critical', 400);
  await clock.advance(100);

  expect(refused).toEqual(['held before']);
});

it('a priority that has had to refuse serves the newest first, and waits only briefly', async () => {
  const { clock, queue, refused, add } = setUp();
  add('first');
  await clock.advance(490);
  for (const name of ['older', 'newer']) add(name);
  await clock.advance(10);
  expect(queue.take()?.name).toBe('newer');
  await clock.advance(50);

  expect(refused).toEqual(['first', 'older']);
});

it('a long queue that turns congested is cut down bit by bit', async () => {
  const { clock, refused, add } = setUp();
  add('first');
  await clock.advance(100);
  for (let i = 0; i < 200; i++) add('later');
  await clock.advance(400);
  expect(refused.length).toBeLessThan(20);
  await clock.advance(50);

  expect(refused).toHaveLength(201);
});
