import { Logger } from '@nestjs/common';
import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { map, type Observable, observeOn, asapScheduler, Subject, take, tap } from 'rxjs';
import { EventHub } from './events.js';
import { log } from './log.js';

const bug = (): never => {
  throw new RangeError('secret');
};

afterEach(() => void jest.restoreAllMocks());

describe.each(['breakers', 'calls', 'refusals', 'storage', 'shedding'])('the stream %s$', (name) => {
  it.each<[string, (events: Observable<unknown>) => unknown]>([
    ['a function', (events) => events.subscribe(bug)],
    ['an async function', (events) => events.subscribe(async () => bug())],
    ['an observer', (events) => events.subscribe({ next: bug })],
    ['an operator', (events) => events.pipe(tap(bug)).subscribe()],
    ['an error handler', (events) => events.pipe(tap(bug)).subscribe({ error: bug })],
    [
      'a function after operators',
      (events) => events.pipe(map(String), observeOn(asapScheduler)).subscribe(bug),
    ],
  ])('logs the error of %s once, and goes on', async (_, listen) => {
    const warn = jest.spyOn(log, 'warn').mockImplementation(() => {});
    const hub = new EventHub();
    const seen: unknown[] = [];
    listen(hub[`${name}$`]);
    hub[`${name}$`].subscribe((event) => seen.push(event));
    hub[name].next(1);
    hub[name].next(2);
    await new Promise(setImmediate);
    expect(seen).toEqual([1, 2]);
    expect(warn.mock.calls).toEqual([[`A subscriber to ${name}$ threw: RangeError`]]);
  });
});

it('lets go of a subscriber that leaves, and feeds a subject', () => {
  const hub = new EventHub();
  const relay = new Subject<unknown>();
  const seen: unknown[] = [];
  relay.subscribe((event) => seen.push(event));
  hub.calls$.pipe(take(1)).subscribe(relay);
  hub.calls$.subscribe().unsubscribe();
  hub.calls.next(1 as never);
  expect([seen, hub.calls.observed]).toEqual([[1], false]);
});

it('outlives a logger that throws', () => {
  const warn = jest.spyOn(Logger.prototype, 'warn').mockImplementation(bug);
  expect(() => log.warn('line')).not.toThrow();
  expect(warn).toHaveBeenCalledWith('line');
});
