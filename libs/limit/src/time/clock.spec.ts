import { AsyncLocalStorage } from 'node:async_hooks';
import { afterEach, beforeEach, describe, expect, it, jest } from '@jest/globals';
import fc from 'fast-check';
import { sleep } from '../../../../test/support/sleep.js';
import { Clock } from './clock.js';
import { type Timer, TimerHeap } from './timer-heap.js';
import { Waits } from './waits.js';

const DAY = 86_400_000;

afterEach(() => {
  jest.restoreAllMocks();
  jest.useRealTimers();
});

describe('Clock', () => {
  it('is anchored to the epoch, but does not follow a step of the system time', () => {
    const clock = new Clock();
    const before = clock.now();
    expect(Math.abs(before - Date.now())).toBeLessThan(60_000);
    jest.spyOn(Date, 'now').mockReturnValue(0);
    expect(clock.now()).toBeGreaterThanOrEqual(before);
  });

  it("calls back outside the caller's async context", async () => {
    const [clock, request] = [new Clock(), new AsyncLocalStorage()];
    const seen = await new Promise((resolve) =>
      request.run('secret', () => clock.setTimer(clock.now(), () => resolve(request.getStore()), true)),
    );
    expect(seen).toBeUndefined();
  });

  it('holds the process only while a timer asks for that', () => {
    const set = jest.spyOn(globalThis, 'setTimeout');
    const holds = () => (set.mock.results.at(-1)!.value as NodeJS.Timeout).hasRef();
    const clock = new Clock();
    const later = (keepAlive) => clock.setTimer(clock.now() + DAY, () => {}, keepAlive);

    later(false);
    expect(holds()).toBe(false);
    const waiter = later(true);
    expect(holds()).toBe(true);
    clock.clearTimer(waiter);
    expect(holds()).toBe(false);
    later(true);
    clock.release();
    expect(holds()).toBe(false);
  });

  it('moves its timers over to fake ones that are installed later', () => {
    const [clock, fired] = [new Clock(), jest.fn()];
    clock.setTimer(clock.now() + DAY, fired);
    jest.useFakeTimers();
    clock.setTimer(clock.now() + 2 * DAY, fired);
    jest.advanceTimersByTime(2 * DAY);
    expect(fired).toHaveBeenCalledTimes(2);
  });
});

describe("Clock under Jest's fake timers", () => {
  beforeEach(() => void jest.useFakeTimers({ now: 1000 }));

  it.each([1, 500, 30 * DAY, 365 * DAY])('fires after %d ms, and no sooner', (delay) => {
    const [clock, fired] = [new Clock(), jest.fn()];
    clock.setTimer(1000 + delay, fired);
    jest.advanceTimersByTime(delay - 1);
    expect(fired).not.toHaveBeenCalled();
    jest.advanceTimersByTime(1);
    expect(fired).toHaveBeenCalledTimes(1);
    expect([clock.now(), jest.getTimerCount()]).toEqual([1000 + delay, 0]);
  });

  it('wakes sooner for a sooner timer, and skips one that was cleared', () => {
    const [clock, fired] = [new Clock(), [] as number[]];
    const [, cleared] = [1300, 1200, 1100].map((at) => clock.setTimer(at, () => fired.push(clock.now())));
    clock.clearTimer(cleared);
    jest.runAllTimers();
    expect(fired).toEqual([1100, 1300]);
  });

  it('goes on after a callback throws', () => {
    const [clock, fired] = [new Clock(), jest.fn()];
    clock.setTimer(1100, () => JSON.parse('{'));
    clock.setTimer(1200, fired);
    expect(() => jest.advanceTimersByTime(100)).toThrow('JSON');
    jest.advanceTimersByTime(100);
    expect(fired).toHaveBeenCalled();
  });

  it("serves a thousand waiters, in order, with one of Node's timers", async () => {
    const clock = new Clock();
    const [waits, woken] = [new Waits(clock), [] as number[]];
    const turns = Array.from({ length: 1000 }, (_, turn) => turn);
    for (const turn of turns) void sleep({ clock, waits }, 1 + turn / 100).then(() => woken.push(turn));
    expect(jest.getTimerCount()).toBe(1);
    await jest.runAllTimersAsync();
    expect(woken).toEqual(turns);
  });
});

describe('TimerHeap', () => {
  it('gives timers by time and then by arrival, through any additions and removals', () => {
    const step = fc.record({
      dueAt: fc.nat(20),
      keepAlive: fc.boolean(),
      remove: fc.option(fc.nat(), { freq: 2 }),
    });
    const property = fc.property(fc.array(step, { size: 'medium' }), (steps) => {
      const [heap, all, pending] = [new TimerHeap(), [] as Timer[], new Set<Timer>()];
      for (const { dueAt, keepAlive, remove } of steps) {
        all.push(heap.add(dueAt, () => {}, keepAlive));
        pending.add(all.at(-1)!);
        if (remove === null) continue;
        // It may have been removed before.
        heap.remove(all[remove % all.length]);
        pending.delete(all[remove % all.length]);
      }
      expect(heap.keptAlive).toBe([...pending].filter((timer) => timer.keepAlive).length);
      for (const timer of [...pending].sort((a, b) => a.dueAt - b.dueAt)) {
        expect(heap.first).toBe(timer);
        heap.remove(timer);
      }
      expect(heap.first).toBeUndefined();
    });
    fc.assert(property, { seed: 1, numRuns: 50 });
  });
});
