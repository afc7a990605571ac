import { describe, expect, it, jest } from '@jest/globals';
import {
  concat,
  EMPTY,
  firstValueFrom,
  lastValueFrom,
  Observable,
  of,
  range,
  Subject,
  type Subscriber,
  take,
  tap,
  throwError,
  toArray,
} from 'rxjs';
import { breakerRig, DOWN, dueForProbe, settled } from '../../../../../test/breakers/rig.js';
import { protect as protectWork } from './protect.js';
import { type CallPolicy, policyOf, type Work } from './work.js';

const RETRY = { attempts: 3, delay: 0, maxDelay: 0 };

/** Protects `source`, and keeps the signal of each attempt. */
function protect({ core }, source, { retry, fallback, signal }: Partial<CallPolicy & Work> = {}) {
  const signals: AbortSignal[] = [];
  const run = (attempt) => (signals.push(attempt.signal), source);
  const policy = policyOf({ kind: 'observable', retry, defaultTimeoutMs: 100 });
  const stream = protectWork(core, policy, { run, signal, fallback }) as Observable<unknown>;
  return { stream, signals, all: () => lastValueFrom(stream.pipe(toArray())) };
}

describe('a protected Observable', () => {
  it('hands on every value, and is one call for each subscription', async () => {
    const rig = breakerRig('observable');
    const { all } = protect(rig, of(1, 2, 3));
    expect([await all(), await all()]).toEqual([
      [1, 2, 3],
      [1, 2, 3],
    ]);
    expect(await protect(rig, EMPTY).all()).toEqual([]);
    expect(rig.types()).toEqual(['success', 'success', 'success']);
  });

  it('is never subscribed while the circuit is open, and closes it when read with firstValueFrom', async () => {
    const rig = await dueForProbe('observable');
    await rig.fail();
    const subscribe = jest.fn((subscriber: Subscriber<string>) => subscriber.next('first'));
    const { stream } = protect(rig, new Observable(subscribe));
    await expect(firstValueFrom(stream)).rejects.toMatchObject({ code: 'CIRCUIT_OPEN' });
    expect(subscribe).not.toHaveBeenCalled();
    await rig.clock.advance('10s');
    expect(await firstValueFrom(stream)).toBe('first');
    expect(rig.breaker.stats()).toMatchObject({ state: 'closed', inFlight: 0 });
  });

  it('settles a probe with its first value, though it never ends', async () => {
    const rig = await dueForProbe('observable');
    const source = new Subject();
    protect(rig, source).stream.subscribe();
    source.next(1);
    expect(rig.breaker.stats()).toMatchObject({ state: 'closed', inFlight: 1 });
  });

  it.each([
    [0, 'ignored'],
    [1, 'success'],
  ])('unsubscribed after %i values is %s, and its work is ended', (values, type) => {
    const rig = breakerRig('observable');
    const source = new Subject();
    const { stream, signals } = protect(rig, source);
    const subscription = stream.subscribe();
    if (values) source.next(1);
    subscription.unsubscribe();
    expect([rig.types(), source.observed, signals[0].aborted]).toEqual([[type], false, true]);
  });

  it.each([
    [1, false],
    [2, true],
  ])('under take(%i) stops a synchronous source, and its signal is aborted: %p', (count, isAborted) => {
    const rig = breakerRig('observable');
    const produced = jest.fn();
    const { stream, signals } = protect(rig, range(1, 100).pipe(tap(produced)));
    stream.pipe(take(count)).subscribe();
    expect(produced).toHaveBeenCalledTimes(count);
    expect([rig.types(), signals[0].aborted]).toEqual([['success'], isAborted]);
  });

  it('never runs if it is unsubscribed in the queue', async () => {
    const { call } = breakerRig('observable', { maxConcurrent: 1, maxQueued: 2 });
    const [running, gone, next] = [call(), call(), call()];
    gone.unsubscribe!();
    await running.runs[0].succeed();
    expect([gone.runs.length, next.runs.length]).toEqual([0, 1]);
  });

  it('is timed to its first value, and holds its slot to its end', async () => {
    const rig = breakerRig('observable', { slowCall: 50, maxConcurrent: 1 });
    const source = new Subject();
    const values = protect(rig, source).all();
    await rig.clock.advance(40);
    source.next(1);
    await rig.clock.advance('1 hour');
    expect(await rig.succeed()).toEqual(['BULKHEAD_FULL']);
    source.complete();
    expect(await values).toEqual([1]);
    expect(rig.events.at(-1)).toMatchObject({ type: 'success', durationMs: 40 });
    expect(rig.breaker.stats()).toMatchObject({ calls: 1, slowCalls: 0 });
  });

  it('is unsubscribed at a timeout', async () => {
    const rig = breakerRig('observable');
    const source = new Subject();
    const error = protect(rig, source)
      .all()
      .catch(({ code }) => code);
    await rig.clock.advance(100);
    expect([await error, source.observed]).toEqual(['CALL_TIMEOUT', false]);
  });

  it('is not retried after a value: the fallback goes on from there', async () => {
    const rig = breakerRig('observable');
    const source = concat(
      of(1),
      throwError(() => DOWN),
    );
    expect(await protect(rig, source, { retry: RETRY, fallback: () => of(2, 3) }).all()).toEqual([1, 2, 3]);
    expect(rig.types()).toEqual(['failure', 'fallback']);
  });

  it("ends its fallback's Observable with the subscription, which frees the fallback's slot", async () => {
    const rig = breakerRig('observable', { maxConcurrentFallbacks: 1 });
    const spare = new Subject();
    const { stream, all } = protect(
      rig,
      throwError(() => DOWN),
      { fallback: () => spare },
    );
    const subscription = stream.subscribe();
    await expect(all()).rejects.toBe(DOWN);
    subscription.unsubscribe();
    await settled();
    expect([spare.observed, rig.core.fallbacksInFlight]).toEqual([false, 0]);
  });

  it("errors with the reason when the caller's signal aborts it midway", async () => {
    const rig = breakerRig('observable');
    const [source, controller] = [new Subject(), new AbortController()];
    const values = protect(rig, source, { signal: controller.signal }).all();
    source.next(1);
    controller.abort('enough');
    await expect(values).rejects.toBe('enough');
    expect([rig.types(), source.observed]).toEqual([['success'], false]);
  });
});
