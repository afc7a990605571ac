import { describe, expect, it } from '@jest/globals';
import { AsyncLocalStorage } from 'node:async_hooks';
import { breakerRig, DOWN, dueForProbe, KINDS, NOT_FOUND, TOUCHY } from '../../../../../test/breakers/rig.js';
import { sleep } from '../../../../../test/support/sleep.js';

const hedge = { after: 100 };
const startsOf = ({ runs }) => runs.map(({ at }) => at);
const abortsOf = ({ runs }) => runs.map(({ signal }) => signal.aborted);

describe.each(KINDS)('a hedge (%s)', (kind) => {
  it.each([
    [{ after: 100 }, [0, 100]],
    [{ after: '0.1s', attempts: '4' }, [0, 100, 200, 300]],
    [{ after: 100, attempts: 1 }, [0]],
    [false, [0]],
  ])('of %j starts attempts at %j', async (hedge, times) => {
    const { clock, call } = breakerRig(kind);
    const caller = call({ hedge });
    await clock.advance('10s');
    expect(startsOf(caller)).toEqual(times);
  });

  it.each([0, 1])('gives the answer of attempt %i, and aborts the other uncounted', async (winner) => {
    const { clock, call, breaker, events } = breakerRig(kind);
    const caller = call({ hedge });
    await clock.advance(150);
    await caller.runs[winner].succeed('first');
    await caller.runs[1 - winner].fail(DOWN);
    expect(caller.endings).toEqual([{ value: 'first' }]);
    expect(abortsOf(caller)).toEqual([winner === 1, winner === 0]);
    expect(breaker.stats()).toMatchObject({ calls: 1, failures: 0, inFlight: 0 });
    expect([events[0], clock.pendingTimers]).toEqual([
      { at: 100, name: 'api', type: 'hedge', attempt: 2 },
      0,
    ]);
  });

  it('is not made after a prompt answer, good or bad', async () => {
    const { clock, succeed, fail, types } = breakerRig(kind);
    expect([await succeed(1, { hedge }), await fail(1, DOWN, { hedge })]).toEqual([['ok'], [DOWN]]);
    expect([types(), clock.pendingTimers]).toEqual([['success', 'failure'], 0]);
  });

  it.each([
    ['an error', (run) => run.fail(DOWN)],
    ['a failed value', (run) => run.succeed('bad')],
  ])('waits for the other attempt after %s, which counts', async (_, spoil) => {
    const { clock, call, breaker } = breakerRig(kind, { isFailureResult: (value) => value === 'bad' });
    const caller = call({ hedge });
    await clock.advance(100);
    await spoil(caller.runs[0]);
    expect(caller.result).toBe('pending');
    await caller.runs[1].succeed();
    expect(caller.endings).toEqual([{ value: 'ok' }]);
    expect(breaker.stats()).toMatchObject({ calls: 2, failures: 1, inFlight: 0 });
  });

  it('ends at an error that blames the request', async () => {
    const { clock, call } = breakerRig(kind);
    const caller = call({ hedge });
    await clock.advance(100);
    await caller.runs[1].fail(NOT_FOUND);
    expect([caller.result, abortsOf(caller)]).toEqual([NOT_FOUND, [true, false]]);
  });

  it('is followed by a retry, with a hedge of its own, and then by one fallback', async () => {
    const { clock, call } = breakerRig(kind, { timeout: 300 });
    const caller = call({ hedge, retry: { attempts: 2, delay: 0 }, fallback: () => 'spare' });
    await clock.advance('1s');
    expect([startsOf(caller), caller.endings]).toEqual([[0, 100, 400, 500], [{ value: 'spare' }]]);
  });

  it("goes by the p95 of the breaker's successes, once there are any", async () => {
    const { clock, call } = breakerRig(kind);
    const callers = Array.from({ length: 20 }, () => call({ hedge: { after: 'p95' } }));
    for (const { runs } of callers) await clock.advance(10).then(() => runs[0].succeed());
    expect(callers.flatMap(({ runs }) => runs)).toHaveLength(20);
    const caller = call({ hedge: { after: ' P95' } });
    await clock.advance('1s');
    expect(startsOf(caller)).toEqual([200, 390]);
  });

  it('needs a slot, and its refusal does not end the call', async () => {
    const { clock, call, types } = breakerRig(kind, { maxConcurrent: 1 });
    const caller = call({ hedge });
    await clock.advance('1s');
    await caller.runs[0].succeed();
    expect([startsOf(caller), caller.result]).toEqual([[0], 'ok']);
    expect(types()).toEqual(['hedge', 'rejected', 'success']);
  });

  it.each(['succeed', 'fail'])('leaves the queue when the first attempt comes to %s', async (end) => {
    const { clock, call, breaker } = breakerRig(kind, { maxConcurrent: 1, maxQueued: 1 });
    const caller = call({ hedge });
    await clock.advance(100);
    expect(breaker.stats().queued).toBe(1);
    await caller.runs[0][end](DOWN);
    expect([startsOf(caller), caller.result]).toEqual([[0], DOWN]);
    expect([breaker.stats().queued, breaker.stats().inFlight]).toEqual([0, 0]);
  });

  it("is paced, and runs in the caller's async context", async () => {
    const { clock, call, runtime } = breakerRig(kind);
    const storage = new AsyncLocalStorage<string>();
    const stores: unknown[] = [];
    const pace = ({ signal }) => sleep(runtime, 30, signal);
    const caller = storage.run('request', () =>
      call({ hedge, pace, onRun: () => stores.push(storage.getStore()) }),
    );
    await clock.advance('1s');
    expect([startsOf(caller), stores]).toEqual([
      [30, 160],
      ['request', 'request'],
    ]);
  });

  it('spends from the retry budget', async () => {
    const { clock, call, core, fail } = breakerRig(kind);
    for (let made = 0; made < 100; made++) call({ hedge });
    await clock.advance(100);
    await fail(1, DOWN, { retry: { delay: 0 } });
    expect(core.calls).toMatchObject({ hedge: 30, retry: 0 });
  });

  it('is never made beside a probe, nor once the circuit has opened', async () => {
    const due = await dueForProbe(kind, { probes: 2 });
    const probe = due.call({ hedge });
    await due.clock.advance('1s');
    const { clock, call, fail, core } = breakerRig(kind, TOUCHY);
    call({ hedge });
    await fail(3);
    await clock.advance('1s');
    expect([probe.runs.length, due.core.calls.hedge, core.calls.hedge]).toEqual([1, 0, 0]);
  });

  it("ends with all its attempts at a deadline, and at the caller's abort", async () => {
    const { clock, call, breaker } = breakerRig(kind);
    const controller = new AbortController();
    const callers = [call({ hedge, deadline: 150 }), call({ hedge, signal: controller.signal })];
    await clock.advance(150);
    controller.abort('enough');
    await clock.advance(0);
    expect(callers.map(({ result }) => result)).toEqual(['CALL_TIMEOUT', 'enough']);
    expect([callers.flatMap(abortsOf), breaker.stats().inFlight]).toEqual([[true, true, true, true], 0]);
  });
});
