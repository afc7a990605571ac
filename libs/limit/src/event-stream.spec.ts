import { Logger } from '@nestjs/common';
import { afterEach, describe, expect, it, jest } from '@jest/globals';
import {
  config,
  map,
  merge,
  NEVER,
  type Observable,
  observeOn,
  asapScheduler,
  Subject,
  take,
  tap,
} from 'rxjs';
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
    ['a function behind merge()', (events) => merge(events, NEVER).subscribe(bug)],
    ['an operator behind merge()', (events) => merge(events, NEVER).pipe(tap(bug)).subscribe()],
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

it("leaves the errors of the app's own streams to RxJS", async () => {
  jest.spyOn(log, 'warn').mockImplementation(() => {});
  const [hub, own] = [new EventHub(), new Subject<void>()];
  merge(hub.calls$, own).subscribe(bug);
  hub.calls.next(1 as never);
  const unhandled = new Promise((resolve) => (config.onUnhandledError = resolve));
  own.next();
  expect(await unhandled).toBeInstanceOf(RangeError);
  config.onUnhandledError = null;
});

describe.each([false, true])('with bufferLogs: %s', (isBuffered) => {
  async function warnThrough(write: () => unknown) {
    const warn = jest.fn(write);
    Logger.overrideLogger({ log: bug, error: bug, warn });
    if (isBuffered) Logger.attachBuffer();
    log.warn('line');
    Logger.flush();
    await new Promise(setImmediate);
    expect(warn.mock.calls).toEqual([['line', 'LimitModule']]);
  }

  it('a logger that throws harms nothing', () => warnThrough(bug));

  it("a logger's rejection is handled", async () => {
    const rejection = Promise.reject(new Error('down'));
    const handle = jest.spyOn(rejection, 'then');
    await warnThrough(() => rejection);
    expect(handle).toHaveBeenCalledWith(expect.anything(), expect.any(Function));
  });
});
