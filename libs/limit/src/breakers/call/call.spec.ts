import { describe, expect, it, jest } from '@jest/globals';
import { AsyncLocalStorage } from 'node:async_hooks';
import { getEventListeners } from 'node:events';
import { breakerRig, DOWN, KINDS, NOT_FOUND, settled, TOUCHY } from '../../../../../test/breakers/rig.js';
import { sleep } from '../../../../../test/support/sleep.js';
import { CallTimeoutException, CircuitOpenException, RateLimitException } from '../../exceptions.js';

const spare = () => 'spare';

describe.each(KINDS)('a timeout (%s)', (kind) => {
  it('aborts only the attempt that outlasts it', async () => {
    const { clock, call } = breakerRig(kind, { timeout: 100 });
    const hanging = call();
    await clock.advance(60);
    const overlapping = call();
    await clock.advance(70);
    await overlapping.runs[0].succeed();
    await clock.advance(20);
    const later = call();
    await later.runs[0].succeed();
    await clock.advance('1 min');
    const callers = [hanging, overlapping, later];
    expect(callers.map(({ result }) => result)).toEqual(['CALL_TIMEOUT', 'ok', 'ok']);
    expect(callers.map(({ runs }) => runs[0].signal.aborted)).toEqual([true, false, false]);
    expect(hanging.runs[0].signal.reason).toBeInstanceOf(CallTimeoutException);
  });

  it.each([
    ['30 s by default', {}, {}, 30_000],
    ["the method's in place of the breaker's", { timeout: '1s' }, { timeout: 5000 }, 5000],
    ['beyond what a timer of Node can hold', { timeout: '30d' }, {}, 30 * 86_400_000],
  ])('is %s', async (_, fields, options, timeoutMs) => {
    const { clock, call } = breakerRig(kind, fields);
    const caller = call(options);
    await clock.advance(timeoutMs - 1);
    expect(caller.result).toBe('pending');
    await clock.advance(1);
    expect(caller.result).toBe('CALL_TIMEOUT');
  });

  it('opens the circuit whatever isFailure says, and a late answer changes nothing', async () => {
    const { breaker, clock, call, types } = breakerRig(kind, { ...TOUCHY, isFailure: () => false });
    const callers = [call(), call(), call()];
    await clock.advance('30s');
    await callers[0].runs[0].succeed();
    await callers[1].runs[0].fail(DOWN);
    expect(breaker.stats()).toMatchObject({ state: 'open', inFlight: 0 });
    expect(types()).toEqual(['timeout', 'timeout', 'timeout']);
  });
});

describe.each(KINDS)("the caller's signal (%s)", (kind) => {
  it('ends the call with its reason: not counted, not retried, no fallback', async () => {
    const { breaker, clock, call, types } = breakerRig(kind);
    const controller = new AbortController();
    const caller = call({ signal: controller.signal, retry: {}, fallback: spare });
    controller.abort('enough');
    await clock.advance('1 min');
    expect(caller.result).toBe('enough');
    expect(caller.runs.map(({ signal }) => signal.reason)).toEqual(['enough']);
    expect(types()).toEqual(['ignored']);
    expect(breaker.stats()).toMatchObject({ calls: 0, inFlight: 0 });
  });

  it('keeps the work from running if it is already aborted', async () => {
    const caller = breakerRig(kind).call({ signal: AbortSignal.abort('too late') });
    await settled();
    expect([caller.result, caller.runs]).toEqual(['too late', []]);
  });

  it('still reaches the work after the call, as a body may be under way', async () => {
    const controller = new AbortController();
    const { runs } = breakerRig(kind).call({ signal: controller.signal });
    await runs[0].succeed();
    controller.abort('enough');
    expect(runs[0].signal.reason).toBe('enough');
  });

  it('has one listener for 1,000 calls at once, and none after them', async () => {
    const { clock, call } = breakerRig(kind);
    const { signal } = new AbortController();
    const callers = Array.from({ length: 1000 }, () => call({ signal }));
    expect(getEventListeners(signal, 'abort')).toHaveLength(1);
    await Promise.all(callers.map(({ runs }) => runs[0].succeed()));
    expect(getEventListeners(signal, 'abort')).toEqual([]);
    expect(clock.pendingTimers).toBe(0);
  });
});

describe.each(KINDS)('a fallback (%s)', (kind) => {
  it('answers failures and refusals, and hides nothing from the counts', async () => {
    const { breaker, fail, types } = breakerRig(kind, TOUCHY);
    const fallback = (error) => error.code ?? error.message;
    expect(await fail(4, DOWN, { fallback })).toEqual([...Array(3).fill(DOWN.message), 'CIRCUIT_OPEN']);
    expect(breaker.stats()).toMatchObject({ state: 'open', calls: 3, failures: 3 });
    expect(types().slice(-4)).toEqual(['failure', 'fallback', 'rejected', 'fallback']);
  });

  it('answers a timeout', async () => {
    const { clock, call } = breakerRig(kind);
    const caller = call({ fallback: async (error) => error.code });
    await clock.advance('30s');
    expect(caller.endings).toEqual([{ value: 'CALL_TIMEOUT' }]);
  });

  it('leaves a 404 to its caller, and the circuit closed', async () => {
    const { breaker, fail } = breakerRig(kind, TOUCHY);
    expect(await fail(10, NOT_FOUND, { fallback: spare })).toEqual(Array(10).fill(NOT_FOUND));
    expect(breaker.stats()).toMatchObject({ state: 'closed', calls: 0 });
  });

  it.each([new CircuitOpenException('deeper'), new RateLimitException('deeper', 0)])(
    'answers a refusal from deeper down (%s), which is neither counted nor retried',
    async (refusal) => {
      const { fail, types } = breakerRig(kind, { isFailure: () => true });
      expect(await fail(1, refusal, { fallback: spare, retry: { delay: 0 } })).toEqual(['spare']);
      expect(types()).toEqual(['ignored', 'fallback']);
    },
  );

  it('answers a timeout from deeper down, which is a failure', async () => {
    const { fail, types } = breakerRig(kind);
    await fail(1, new CallTimeoutException('deeper'), { fallback: spare });
    expect(types()).toEqual(['failure', 'fallback']);
  });

  it('gives the caller its own error if it throws or rejects, and frees its slot', async () => {
    const { breaker, fail } = breakerRig(kind, { maxConcurrentFallbacks: 1 });
    const broken = new Error('The fallback is broken');
    const throwing = () => {
      throw broken;
    };
    expect(await fail(2, DOWN, { fallback: throwing })).toEqual([broken, broken]);
    expect(await fail(2, DOWN, { fallback: () => Promise.reject(broken) })).toEqual([broken, broken]);
    expect(breaker.stats()).toMatchObject({ calls: 4, failures: 4 });
  });

  it('yields to the original error beyond maxConcurrentFallbacks', async () => {
    const { fail } = breakerRig(kind, { maxConcurrentFallbacks: 2 });
    const answers: ((value) => void)[] = [];
    const fallback = () => new Promise((resolve) => answers.push(resolve));
    expect(await fail(3, DOWN, { fallback })).toEqual(['pending', 'pending', DOWN]);
    answers[0]('spare');
    await settled();
    expect(await fail(1, DOWN, { fallback: spare })).toEqual(['spare']);
  });
});

describe.each(KINDS)('a bulkhead (%s)', (kind) => {
  it('runs maxConcurrent calls, queues maxQueued in order, and refuses the rest uncounted', async () => {
    const { breaker, call } = breakerRig(kind, { maxConcurrent: 2, maxQueued: 2 });
    const callers = Array.from({ length: 5 }, () => call());
    const started = () => callers.map(({ runs }) => runs.length);
    await settled();
    expect([started(), callers[4].result]).toEqual([[1, 1, 0, 0, 0], 'BULKHEAD_FULL']);
    await callers[1].runs[0].succeed();
    expect(started()).toEqual([1, 1, 1, 0, 0]);
    expect(breaker.stats()).toMatchObject({ calls: 1, failures: 0, inFlight: 2 });
  });

  it('counts the calls that wait, for each key and over all', async () => {
    const { call, breaker, registry } = breakerRig(kind, { maxConcurrent: 1, maxQueued: 5 });
    const [first] = ['a', 'a', 'a', 'b', 'b', undefined].map((key) => call({ key }));
    const queued = () => [breaker.stats().queued, registry.get('api', 'a').stats().queued];
    expect(queued()).toEqual([3, 2]);
    await first.runs[0].succeed();
    expect(queued()).toEqual([2, 1]);
  });

  it('never runs a call that was aborted in the queue, and starts the next', async () => {
    const { call } = breakerRig(kind, { maxConcurrent: 1, maxQueued: 2 });
    const controller = new AbortController();
    const [running, aborted, next] = [call(), call({ signal: controller.signal }), call()];
    controller.abort('enough');
    await running.runs[0].succeed();
    expect([aborted.result, aborted.runs.length, next.runs.length]).toEqual(['enough', 0, 1]);
  });

  it("frees a slot at the timeout, and starts the next call's timeout only then", async () => {
    const { clock, events, call } = breakerRig(kind, { maxConcurrent: 1, maxQueued: 1, timeout: 100 });
    call();
    call();
    await clock.advance('1s');
    expect(events).toMatchObject([100, 200].map((at) => ({ at, type: 'timeout', durationMs: 100 })));
  });

  it('refuses those who waited if the circuit opened meanwhile', async () => {
    const { core, call } = breakerRig(kind, { maxConcurrent: 1, maxQueued: 2, consecutiveFailures: 1 });
    const callers = [call(), call(), call()];
    await callers[0].runs[0].fail(DOWN);
    expect(callers.map(({ result }) => result)).toEqual([DOWN, 'CIRCUIT_OPEN', 'CIRCUIT_OPEN']);
    expect(core.circuits.own.bulkhead.inFlight).toBe(0);
  });

  it('lets the queue in when an override makes room', async () => {
    const { breaker, call } = breakerRig(kind, { maxConcurrent: 1, maxQueued: 2 });
    const callers = [call(), call(), call()];
    await breaker.override({ maxConcurrent: 2 }, '1 min');
    await settled();
    expect(callers.map(({ runs }) => runs.length)).toEqual([1, 1, 0]);
  });
});

describe.each(KINDS)('the parts of a breaker together (%s)', (kind) => {
  it('ask the pace only after the circuit and the bulkhead, and start the timeout after it', async () => {
    const { breaker, clock, runtime, call } = breakerRig(kind, { maxConcurrent: 1, timeout: 100 });
    const pace = jest.fn(({ signal }: { signal: AbortSignal }) => sleep(runtime, 500, signal));
    const [paced, crowdedOut] = [call({ pace }), call({ pace })];
    await clock.advance(599);
    expect([paced.runs[0].at, paced.result, crowdedOut.result]).toEqual([500, 'pending', 'BULKHEAD_FULL']);
    await paced.runs[0].succeed();
    await breaker.force('open', '1s');
    call({ pace });
    expect(pace).toHaveBeenCalledTimes(1);
  });

  it("keep the caller's async context in the work, each retry and the fallback, after a queue too", async () => {
    const { clock, call } = breakerRig(kind, { maxConcurrent: 1, maxQueued: 3, timeout: 100 });
    const context = new AsyncLocalStorage<string>();
    const seen = { ann: [], bob: [], cat: [] };
    for (const name of Object.keys(seen)) {
      const look = () => seen[name].push(context.getStore());
      context.run(name, () => call({ retry: { attempts: 2 }, onRun: look, fallback: look }));
    }
    await clock.advance('1 min');
    context.disable();
    expect(seen).toEqual({ ann: Array(3).fill('ann'), bob: Array(3).fill('bob'), cat: Array(3).fill('cat') });
  });

  it('refuse and hold nothing when disabled, while timeouts, retries and fallbacks work', async () => {
    const { clock, call, states } = breakerRig(kind, { ...TOUCHY, maxConcurrent: 1 }, { enabled: false });
    const callers = Array.from({ length: 15 }, () => call({ retry: {}, fallback: (error) => error.code }));
    await clock.advance('2 min');
    expect(callers.map(({ runs, result }) => [runs.length, result])).toEqual(
      Array(15).fill([3, 'CALL_TIMEOUT']),
    );
    expect(states()).toEqual([]);
  });
});
