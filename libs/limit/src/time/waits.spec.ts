import { getEventListeners } from 'node:events';
import { beforeEach, describe, expect, it, jest } from '@jest/globals';
import { sleep } from '../../../../test/support/sleep.js';
import { ManualClock } from '../testing/manual-clock.js';
import { onAbort } from './abort.js';
import { Waits } from './waits.js';

describe('Waits', () => {
  let clock, waits, controller;
  beforeEach(() => {
    clock = new ManualClock();
    waits = new Waits(clock);
    controller = new AbortController();
  });
  const listeners = () => getEventListeners(controller.signal, 'abort').length;

  it('puts one listener on a signal that many share, and leaves none', async () => {
    const sleeps = Array.from({ length: 50 }, (_, i) => sleep({ clock, waits }, i, controller.signal));
    expect(listeners()).toBe(1);
    await clock.advance(50);
    await Promise.all(sleeps);
    expect(listeners()).toBe(0);
  });

  it("rejects with the signal's reason, and drops the timer", async () => {
    const wait = sleep({ clock, waits }, 100, controller.signal);
    controller.abort('gone');
    await expect(wait).rejects.toBe('gone');
    await expect(sleep({ clock, waits }, 100, controller.signal)).rejects.toBe('gone');
    expect([clock.pendingTimers, listeners()]).toEqual([0, 0]);
  });

  it('rejects present and later waiters once it is closed', async () => {
    const shutdown = { code: 'SHUTTING_DOWN', policy: 'api', status: 503 };
    const wait = sleep({ clock, waits }, 100, controller.signal);
    waits.close();
    await expect(wait).rejects.toMatchObject(shutdown);
    await expect(sleep({ clock, waits }, 100)).rejects.toMatchObject(shutdown);
    expect([clock.pendingTimers, listeners()]).toEqual([0, 0]);
  });

  it('rejects only those with longer to wait than it allows', async () => {
    const outcomeOf = (wait) =>
      wait.then(
        () => 'resumed',
        ({ code }) => code,
      );
    const waiting = [150, 151].map((ms) => outcomeOf(sleep({ clock, waits }, ms)));
    await clock.advance(50);
    waits.allowUpTo(100);
    waiting.push(...[100, 101].map((ms) => outcomeOf(sleep({ clock, waits }, ms))));
    await clock.advance(200);
    expect(await Promise.all(waiting)).toEqual(['resumed', 'SHUTTING_DOWN', 'resumed', 'SHUTTING_DOWN']);
  });

  it('does not withdraw a caller that was resumed', async () => {
    const withdraw = jest.fn();
    await waits.hold('api', controller.signal, (resume) => {
      queueMicrotask(resume);
      return withdraw;
    });
    controller.abort();
    waits.close();
    expect(withdraw).not.toHaveBeenCalled();
  });
});

describe('onAbort', () => {
  it('does not call a listener that another one has just removed', () => {
    const [controller, removed] = [new AbortController(), jest.fn()];
    onAbort(controller.signal, onAbort(controller.signal, removed));
    controller.abort();
    expect(removed).not.toHaveBeenCalled();
  });
});
