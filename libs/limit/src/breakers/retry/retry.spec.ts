import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { breakerRig, DOWN, KINDS, NOT_FOUND, settled, TOUCHY } from '../../../../../test/breakers/rig.js';

const failWith = (error) => (run) => run.fail(error);
const jitter = (share: number) => jest.spyOn(Math, 'random').mockReturnValue(share);

afterEach(() => void jest.restoreAllMocks());

describe.each(KINDS)('retry (%s)', (kind) => {
  it.each([
    [{}, 1, [0, 100, 300]],
    [{}, 0.5, [0, 50, 150]],
    [{}, 0, [0, 0, 0]],
    [{ attempts: 1 }, 1, [0]],
    [{ attempts: '5', delay: '1s', maxDelay: '3s' }, 1, [0, 1000, 3000, 6000, 9000]],
    [false, 1, [0]],
  ])('of %j, with a jitter of %d, makes its attempts at %j', async (retry, share, times) => {
    jitter(share);
    const { clock, call } = breakerRig(kind);
    const caller = call({ retry, onRun: failWith(DOWN) });
    await clock.advance('1 min');
    expect(caller.runs.map(({ at }) => at)).toEqual(times);
    expect(caller.result).toBe(DOWN);
  });

  it('stops at a success, and gives each attempt its own timeout and signal', async () => {
    const { clock, call, types } = breakerRig(kind, { timeout: 100 });
    const caller = call({ retry: { attempts: 5, delay: 0 } });
    await clock.advance(199);
    await caller.runs[1].succeed();
    expect(caller.result).toBe('ok');
    expect(caller.runs.map(({ signal }) => signal.aborted)).toEqual([true, false]);
    expect(types()).toEqual(['timeout', 'retry', 'success']);
  });

  it('calls the fallback once, after the last attempt', async () => {
    const { fail, types } = breakerRig(kind);
    expect(await fail(1, DOWN, { retry: { delay: 0 }, fallback: () => 'spare' })).toEqual(['spare']);
    expect(types()).toEqual(['failure', 'retry', 'failure', 'retry', 'failure', 'fallback']);
  });

  it('does not repeat an ignored error', async () => {
    const { fail, types } = breakerRig(kind);
    expect(await fail(1, NOT_FOUND, { retry: { delay: 0 } })).toEqual([NOT_FOUND]);
    expect(types()).toEqual(['ignored']);
  });

  it('ends with the real error when the circuit opens', async () => {
    const caller = breakerRig(kind, TOUCHY).call({ retry: { attempts: 9, delay: 0 }, onRun: failWith(DOWN) });
    await settled();
    expect([caller.runs.length, caller.result]).toEqual([3, DOWN]);
  });

  it('holds no slot in the bulkhead between attempts, and can be aborted there', async () => {
    jitter(1);
    const { clock, call, succeed } = breakerRig(kind, { maxConcurrent: 1 });
    const controller = new AbortController();
    const caller = call({ retry: {}, signal: controller.signal, onRun: failWith(DOWN) });
    await settled();
    expect(await succeed()).toEqual(['ok']);
    controller.abort('enough');
    await settled();
    expect([caller.runs.length, caller.result, clock.pendingTimers]).toEqual([1, 'enough', 0]);
  });

  it.each([
    ['a header in seconds', { headers: { 'Retry-After': '2' } }, [0, 2000]],
    ["a response's Headers", { response: { headers: new Headers({ 'retry-after': '2' }) } }, [0, 2000]],
    ['a date', { headers: { 'retry-after': 'Thu, 01 Jan 1970 00:00:03 GMT' } }, [0, 3000]],
    ['a field in seconds', { retryAfter: 2 }, [0, 2000]],
    ['a field in milliseconds', { retryAfterMs: 250 }, [0, 250]],
    ['maxDelay exactly', { retryAfter: 10 }, [0, 10_000]],
    ['more than maxDelay', { retryAfter: 11 }, [0]],
    ['less than the delay', { retryAfterMs: 5 }, [0, 100]],
    ['nonsense', { headers: { 'retry-after': 'soon' } }, [0, 100]],
  ])('reads a Retry-After that is %s', async (_, fields, times) => {
    jitter(1);
    const { clock, call } = breakerRig(kind);
    const caller = call({
      retry: { attempts: 2 },
      onRun: failWith(Object.assign(new Error('Busy'), fields)),
    });
    await clock.advance('1 min');
    expect(caller.runs.map(({ at }) => at)).toEqual(times);
  });

  it.each([
    [{}, 30],
    [{ retryBudget: '50%' }, 60],
    [{ retryBudget: 0 }, 10],
    [{ retryBudget: false }, 200],
    [{ retryBudget: 'false' }, 200],
  ])('under %j allows 100 failing calls %i retries, and more in the next window', async (fields, retries) => {
    const { clock, core, fail } = breakerRig(kind, { ...fields, minimumCalls: 1000 });
    expect(await fail(100, DOWN, { retry: { delay: 0 } })).toEqual(Array(100).fill(DOWN));
    expect(core.calls.retry).toBe(retries);
    await clock.advance('10s');
    await fail(1, DOWN, { retry: { delay: 0 } });
    expect(core.calls.retry).toBe(retries + 2);
  });

  it('lets one key spend half of the budget, and leaves the rest to the others', async () => {
    const { core, fail } = breakerRig(kind, { minimumCalls: 1000 });
    await fail(100, DOWN, { retry: { delay: 0 }, key: 'dead' });
    expect(core.calls.retry).toBe(15);
    await fail(1, DOWN, { retry: { delay: 0 }, key: 'flaky' });
    expect(core.calls.retry).toBe(17);
  });

  it('tells of the error, the attempt that had it, and the delay', async () => {
    jitter(0.5);
    const { clock, call, events } = breakerRig(kind);
    call({ retry: {}, onRun: failWith(DOWN) });
    await clock.advance('1s');
    expect(events.filter(({ type }) => type === 'retry')).toEqual([
      { at: 0, name: 'api', type: 'retry', error: DOWN, attempt: 1, delayMs: 50 },
      { at: 50, name: 'api', type: 'retry', error: DOWN, attempt: 2, delayMs: 100 },
    ]);
  });

  it.each([
    ['ends with the real error at once', '1 min', [0], 0],
    ['is the probe', '8s', [0, 8000], 8000],
  ])(
    'after a Retry-After of 8 s that opens the circuit %s if openFor is %s',
    async (_, openFor, times, endsAt) => {
      const { clock, call } = breakerRig(kind, { minimumCalls: 1, openFor });
      const busy = Object.assign(new Error('Busy'), { headers: { 'retry-after': '8' } });
      const caller = call({ retry: { attempts: 2 }, onRun: failWith(busy) });
      await clock.advance(endsAt);
      expect([caller.runs.map(({ at }) => at), caller.result]).toEqual([times, busy]);
    },
  );
});

describe.each(KINDS)('a retry whose circuit opens during its delay (%s)', (kind) => {
  const BUSY = Object.assign(new Error('Busy'), { headers: { 'retry-after': '8' } });

  /** Other calls open the circuit a tenth of a second into a delay of eight. */
  async function interrupted(fields: object, options = {}) {
    const rig = breakerRig(kind, { ...TOUCHY, ...fields });
    const caller = rig.call({ retry: { attempts: 2 }, onRun: failWith(BUSY), ...options });
    await rig.clock.advance(100);
    await rig.fail(2);
    return { ...rig, caller };
  }

  it('ends at once with the real error, if it would be refused', async () => {
    const { caller, clock } = await interrupted({ openFor: '1 min' });
    expect([caller.result, caller.runs.length, clock.pendingTimers]).toEqual([BUSY, 1, 0]);
  });

  it('gives that error to the fallback', async () => {
    const { caller } = await interrupted({ openFor: '1 min' }, { fallback: ({ message }) => message });
    expect(caller.result).toBe('Busy');
  });

  it('ends with a failed value, which is still whole', async () => {
    const options = { isFailureResult: () => true, onRun: (run) => run.succeed(BUSY) };
    const { caller } = await interrupted({ openFor: '1 min' }, options);
    expect([caller.endings, caller.runs[0].signal.aborted]).toEqual([[{ value: BUSY }], false]);
  });

  it.each([
    ['is allowed by then', '5s', 8000],
    ['is allowed a moment later', '8s', 8100],
  ])('is made if a probe %s', async (_, openFor, retriedAt) => {
    const { caller, clock } = await interrupted({ openFor });
    await clock.advance('1 min');
    expect(caller.runs.map(({ at }) => at)).toEqual([0, retriedAt]);
  });

  it('is not put off beyond its deadline', async () => {
    expect((await interrupted({ openFor: '8s' }, { deadline: 8050 })).caller.result).toBe(BUSY);
  });
});

describe.each(KINDS)('retry.onlyIf (%s)', (kind) => {
  const REFUSED = Object.assign(new Error('Refused'), { code: 'ECONNREFUSED' });
  const isRefused = ({ code }) => code === 'ECONNREFUSED';

  it.each([
    ['a function', isRefused],
    ['an async function', async (error) => isRefused(error)],
  ])('as %s retries a refused connection and not a timeout, which still counts', async (_, onlyIf) => {
    const { clock, call, types } = breakerRig(kind, { timeout: 100 });
    const caller = call({ retry: { delay: 0, onlyIf }, fallback: ({ code }) => code });
    await caller.runs[0].fail(REFUSED);
    await clock.advance('1 min');
    expect([caller.result, types()]).toEqual(['CALL_TIMEOUT', ['failure', 'retry', 'timeout', 'fallback']]);
  });

  it('cannot widen what is retried', async () => {
    const { fail, types } = breakerRig(kind);
    await fail(1, NOT_FOUND, { retry: { delay: 0, onlyIf: () => true } });
    expect(types()).toEqual(['ignored']);
  });

  it('has said no if it throws, and the caller gets its own error', async () => {
    const { fail, types } = breakerRig(kind);
    const onlyIf = (error) => error.response.status === 503;
    expect([await fail(1, DOWN, { retry: { delay: 0, onlyIf } }), types()]).toEqual([[DOWN], ['failure']]);
  });

  it('is asked about a failed value, which the caller gets after a no', async () => {
    const { succeed, types } = breakerRig(kind, { isFailureResult: () => true });
    const retry = { delay: 0, onlyIf: (value) => value !== 'ok' };
    expect([await succeed(1, { retry }), types()]).toEqual([['ok'], ['failure']]);
  });
});

describe.each(KINDS)('isFailureResult (%s)', (kind) => {
  const isFailureResult = ({ status }) => status === 503;

  it('aborts the values that are retried, and leaves the last for the caller to read', async () => {
    const { breaker, call } = breakerRig(kind, { ...TOUCHY, isFailureResult });
    let made = 0;
    const onRun = (run) => run.succeed({ status: 503, number: ++made });
    const caller = call({ retry: { delay: 0 }, fallback: () => 'spare', onRun });
    await settled();
    expect(caller.endings).toEqual([{ value: { status: 503, number: 3 } }]);
    expect(caller.runs.map(({ signal }) => signal.aborted)).toEqual([true, true, false]);
    expect(breaker.stats()).toMatchObject({ state: 'open', failures: 3, inFlight: 0 });
  });

  it("heeds the value's Retry-After", async () => {
    const { clock, call } = breakerRig(kind, { isFailureResult });
    const busy = { status: 503, headers: { 'retry-after': '4' } };
    const caller = call({ retry: { attempts: 2 }, onRun: (run) => run.succeed(busy) });
    await clock.advance('1 min');
    expect(caller.runs.map(({ at }) => at)).toEqual([0, 4000]);
  });

  it('makes the call a failure if it throws, and the caller still gets the value', async () => {
    const { call, types } = breakerRig(kind, { isFailureResult });
    const caller = call({ onRun: (run) => run.succeed(null) });
    await settled();
    expect([caller.endings, types()]).toEqual([[{ value: null }], ['failure']]);
  });

  it("gives way to the method's own, as isFailure does", async () => {
    const { succeed, fail, types } = breakerRig(kind, { isFailureResult: () => true, isFailure: () => true });
    await succeed(1, { isFailureResult: () => false });
    await fail(1, DOWN, { isFailure: () => false });
    expect(types()).toEqual(['success', 'ignored']);
  });
});

describe.each(KINDS)('a retry after an override (%s)', (kind) => {
  it('has the new timeout', async () => {
    const { breaker, call, clock } = breakerRig(kind, { timeout: '1h' });
    const caller = call({ retry: { attempts: 2, delay: 0 } });
    await breaker.override({ timeout: '1s' }, '1d');
    await caller.runs[0].fail(DOWN);
    await clock.advance('1s');
    expect(caller.result).toBe('CALL_TIMEOUT');
  });
});
