import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { AsyncLocalStorage } from 'node:async_hooks';
import { breakerRig, DOWN, KINDS, settled, TOUCHY } from '../../../../../test/breakers/rig.js';
import { sleep } from '../../../../../test/support/sleep.js';
import { CallTimeoutException } from '../../exceptions.js';

const spare = () => 'spare';

afterEach(() => void jest.restoreAllMocks());

describe.each(KINDS)('a deadline (%s)', (kind) => {
  it('aborts the running attempt, which counts as a timeout and is not retried', async () => {
    const { clock, call, types, breaker } = breakerRig(kind);
    const caller = call({ deadline: 500, retry: { delay: 0 } });
    await clock.advance(499);
    expect(caller.result).toBe('pending');
    await clock.advance(1);
    expect([caller.result, types(), clock.pendingTimers]).toEqual(['CALL_TIMEOUT', ['timeout'], 0]);
    expect(caller.runs.map(({ signal }) => signal.reason)).toEqual([expect.any(CallTimeoutException)]);
    expect(breaker.stats()).toMatchObject({ failures: 1, inFlight: 0 });
  });

  it("is answered by the fallback, in the caller's async context", async () => {
    const { clock, call } = breakerRig(kind);
    const storage = new AsyncLocalStorage<string>();
    const fallback = (error) => [error.code, storage.getStore()];
    const caller = storage.run('request', () => call({ deadline: 500, fallback }));
    await clock.advance(500);
    expect(caller.result).toEqual(['CALL_TIMEOUT', 'request']);
  });

  it('covers all attempts, each of which has its own timeout', async () => {
    const { clock, call } = breakerRig(kind, { timeout: 200 });
    const caller = call({ deadline: 500, retry: { attempts: 9, delay: 0 } });
    await clock.advance(500);
    expect([caller.runs.map(({ at }) => at), caller.result]).toEqual([[0, 200, 400], 'CALL_TIMEOUT']);
  });

  it.each(['bulkhead', 'pace'])(
    'never runs a call that still waits for its %s, nor counts it',
    async (wait) => {
      const { clock, call, runtime, breaker } = breakerRig(kind, { maxConcurrent: 1, maxQueued: 1 });
      const holder = wait === 'bulkhead' ? call() : undefined;
      const pace = holder ? undefined : ({ signal }) => sleep(runtime, 900, signal);
      const caller = call({ deadline: 500, pace });
      await clock.advance(500);
      expect(breaker.stats()).toMatchObject({ calls: 0, queued: 0 });
      await holder?.runs[0].succeed();
      await clock.advance('1 min');
      expect([caller.runs, caller.result, breaker.stats().inFlight]).toEqual([[], 'CALL_TIMEOUT', 0]);
    },
  );

  it('never runs a queued call whose slot comes free as the deadline passes', async () => {
    const { clock, call, breaker } = breakerRig(kind, { ...TOUCHY, maxConcurrent: 1, maxQueued: 3 });
    const callers = [1, 2, 3, 4].map(() => call({ deadline: 500 }));
    await clock.advance(500);
    expect(callers.map(({ runs }) => runs.length)).toEqual([1, 0, 0, 0]);
    expect(callers.map(({ result }) => result)).toEqual(Array(4).fill('CALL_TIMEOUT'));
    expect(breaker.stats()).toMatchObject({ state: 'closed', calls: 1, inFlight: 0, queued: 0 });
  });

  it.each([
    ['its delay', DOWN, [0, 300]],
    ['a Retry-After', Object.assign(new Error('Busy'), { retryAfterMs: 500 }), [0]],
  ])('gives the real error at once where %s puts a retry beyond it', async (_, error, times) => {
    jest.spyOn(Math, 'random').mockReturnValue(1);
    const { clock, call, core } = breakerRig(kind);
    const caller = call({
      deadline: 500,
      retry: { attempts: 9, delay: 300 },
      onRun: (run) => run.fail(error),
    });
    await clock.advance(times.at(-1)!);
    expect([caller.runs.map(({ at }) => at), caller.result]).toEqual([times, error]);
    expect(core.calls.retry).toBe(times.length - 1);
  });

  it('leaves no timer, and aborts nothing, after an answer', async () => {
    const { clock, call } = breakerRig(kind);
    const caller = call({ deadline: 500 });
    await caller.runs[0].succeed();
    expect([caller.result, clock.pendingTimers, caller.runs[0].signal.aborted]).toEqual(['ok', 0, false]);
  });
});

describe.each(KINDS)("someone else's timeout (%s)", (kind) => {
  const TIMED_OUT = new DOMException('The operation was aborted due to timeout', 'TimeoutError');
  const OUTER = new CallTimeoutException('outer');

  /** A breaker whose successes take 100 ms. */
  async function healthyRig() {
    const rig = breakerRig(kind, TOUCHY);
    const caller = rig.call();
    await rig.clock.advance(100);
    await caller.runs[0].succeed();
    await rig.clock.advance('10s');
    rig.events.length = 0;
    return rig;
  }

  it.each([
    ['AbortSignal.timeout', 100, 'timeout', TIMED_OUT],
    ['AbortSignal.timeout', 99, 'ignored', TIMED_OUT],
    ['an outer breaker', 100, 'timeout', OUTER],
    ['an outer breaker', 99, 'ignored', OUTER],
    ['any other abort', 5000, 'ignored', new DOMException('Aborted', 'AbortError')],
  ])('from %s after %i ms counts as %s, and the caller gets its own reason', async (_, ms, type, reason) => {
    const { clock, call, types, breaker } = await healthyRig();
    const controller = new AbortController();
    const callers = [1, 2, 3].map(() => call({ signal: controller.signal, retry: {}, fallback: spare }));
    await clock.advance(ms);
    controller.abort(reason);
    await clock.advance('1s');
    for (const { endings } of callers) expect(endings).toEqual([{ error: reason }]);
    expect([types(), breaker.state]).toEqual([[type, type, type], type === 'timeout' ? 'open' : 'closed']);
  });

  it('is how a deadline is judged too', async () => {
    const { clock, call, types } = await healthyRig();
    const callers = [call({ deadline: 99 }), call({ deadline: 100 })];
    await clock.advance(100);
    expect(callers.map(({ result }) => result)).toEqual(['CALL_TIMEOUT', 'CALL_TIMEOUT']);
    expect(types()).toEqual(['ignored', 'timeout']);
  });

  it('counts nothing for a call that had not begun', async () => {
    const { call, types } = breakerRig(kind, { maxConcurrent: 1, maxQueued: 1 });
    const controller = new AbortController();
    call();
    call({ signal: controller.signal });
    controller.abort(TIMED_OUT);
    call({ signal: controller.signal });
    await settled();
    expect(types()).toEqual(['ignored', 'ignored']);
  });
});
