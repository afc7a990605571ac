import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { breakerRig, DOWN, KINDS, type Run, settled } from '../../../../../test/breakers/rig.js';
import { sleep } from '../../../../../test/support/sleep.js';
import { RequestContext } from '../../context/request-context.js';
import type { ManualClock } from '../../testing/manual-clock.js';

afterEach(() => void jest.restoreAllMocks());

describe.each(KINDS)("the caller's signal (%s)", (kind) => {
  it('ends the call while its fallback runs', async () => {
    const controller = new AbortController();
    let answer;
    const fallback = () => new Promise((resolve) => (answer = resolve));
    const { call, core } = breakerRig(kind);
    const caller = call({ signal: controller.signal, fallback });
    await caller.runs[0].fail(DOWN);
    controller.abort('enough');
    await settled();
    expect(caller.result).toBe('enough');
    answer('spare');
    await settled();
    expect([caller.endings.length, core.fallbacksInFlight]).toEqual([1, 0]);
  });
});

describe('work that goes on when its request is given up', () => {
  it.each<[string, (run: Run, clock: ManualClock) => Promise<unknown>]>([
    ['it answers', (run) => run.succeed()],
    ['it fails', (run) => run.fail(DOWN)],
    ['its timeout', (_, clock) => clock.advance('30s')],
  ])('keeps its slot until %s, so that no client gets round the bulkhead', async (_, end) => {
    const { call, clock, runtime, succeed, types } = breakerRig('promise', { maxConcurrent: 1 });
    const request = new RequestContext(clock);
    const caller = runtime.requests.run(request, () => call());
    request.cancel();
    expect([await succeed(), caller.result, caller.runs[0].signal.aborted]).toEqual([
      ['BULKHEAD_FULL'],
      'CLIENT_LEFT',
      true,
    ]);
    await end(caller.runs[0], clock);
    expect([await succeed(), clock.pendingTimers]).toEqual([['ok'], 0]);
    expect(types()).toEqual(['ignored', 'rejected', 'success']);
  });
});

describe.each(KINDS)('a call within a request (%s)', (kind) => {
  function requestRig(fields = {}, deadlineMs = 500, isStrangers = false) {
    const rig = breakerRig(kind, fields);
    const request = new RequestContext(rig.clock);
    request.setDeadline({ at: deadlineMs, isStrangers });
    const within = <T>(work: () => T) => rig.runtime.requests.run(request, work);
    return { ...rig, request, within, inherit: (options?) => within(() => rig.call(options)) };
  }

  it('ends at its deadline with no fallback, and nothing starts afterwards', async () => {
    const { clock, inherit, types } = requestRig();
    const fallback = jest.fn();
    const running = inherit({ fallback, retry: { delay: 0 } });
    await clock.advance(500);
    const late = inherit({ fallback });
    await settled();
    expect([running.result, running.runs[0].signal.aborted]).toEqual(['CALL_TIMEOUT', true]);
    expect([late.result, late.runs, fallback.mock.calls]).toEqual(['CALL_TIMEOUT', [], []]);
    expect(types()).toEqual(['timeout', 'ignored']);
  });

  it('leaves the queue and the pace when its client does', async () => {
    const { clock, inherit, call, request, runtime, breaker } = requestRig({
      maxConcurrent: 2,
      maxQueued: 1,
    });
    call();
    const callers = [inherit({ pace: ({ signal }) => sleep(runtime, 100, signal) }), inherit()];
    request.cancel();
    await clock.advance(200);
    for (const { result, runs } of callers) expect([result, runs]).toEqual(['CLIENT_LEFT', []]);
    expect(breaker.stats()).toMatchObject({ calls: 0, queued: 0, inFlight: 1 });
  });

  it('gives the real error at once where a retry would be too late', async () => {
    const busy = Object.assign(new Error('Busy'), { retryAfterMs: 600 });
    const caller = requestRig().inherit({ retry: {} });
    await caller.runs[0].fail(busy);
    expect(caller.result).toBe(busy);
  });

  it('goes on, and retries, once the request has been answered', async () => {
    const { clock, inherit, request } = requestRig();
    const caller = inherit({ retry: { delay: 0 } });
    request.end();
    await clock.advance('1s');
    await caller.runs[0].fail(DOWN);
    await caller.runs[1].succeed();
    expect(caller.result).toBe('ok');
  });

  it('has a signal that follows the request after the call, as a body may be under way', async () => {
    const { clock, inherit } = requestRig();
    const { runs } = inherit();
    await runs[0].succeed();
    await clock.advance(500);
    expect(runs[0].signal.reason.code).toBe('CALL_TIMEOUT');
  });

  it.each([
    [999, false, 'ignored'],
    [1000, false, 'timeout'],
    [1000, true, 'ignored'],
  ])("counts a stranger's deadline of %i ms, with others answered: %p, as %s", async (ms, others, type) => {
    const { clock, inherit, succeed, types } = requestRig({}, ms, true);
    inherit();
    await clock.advance(1);
    if (others) await succeed();
    await clock.advance(ms);
    expect(types().at(-1)).toBe(type);
  });

  it.each([
    [999, {}, 'ignored'],
    [1000, {}, 'timeout'],
    [1000, { isHandler: true }, 'ignored'],
  ])('counts a client that leaves after %i ms, under %j, as %s', async (ms, options, type) => {
    const { clock, inherit, request, types } = requestRig({}, Infinity);
    inherit(options);
    await clock.advance(ms);
    request.cancel();
    expect(types()).toEqual([type]);
  });

  it('takes a hang-up just before the deadline for that deadline', async () => {
    const { clock, inherit, request, types } = requestRig();
    inherit();
    await clock.advance(498);
    request.cancel();
    expect(types()).toEqual(['timeout']);
  });

  it("knows a stranger's deadline that reaches it as a signal", async () => {
    const { clock, call, request, types } = requestRig({}, 50, true);
    call({ signal: request.signal });
    await clock.advance(50);
    expect(types()).toEqual(['ignored']);
  });

  it('makes no signal that nobody reads', async () => {
    const { breaker, within, request } = requestRig();
    const made = jest.spyOn(globalThis, 'AbortController');
    expect(await within(() => breaker.execute(() => 'ok', { retry: {}, deadline: 100 }))).toBe('ok');
    expect([made.mock.calls, request.continues('api')]).toEqual([[], true]);
  });

  it('takes no merged call down with it', async () => {
    const { clock, inherit, call, runtime } = requestRig();
    const seen: unknown[] = [];
    const onRun = () => seen.push(runtime.requests.current());
    const options = { merge: true, resultKey: 'a', retry: { delay: 0 }, onRun };
    const [first, second] = [inherit(options), call(options)];
    await clock.advance(500);
    await first.runs[0].fail(DOWN);
    await first.runs[1].succeed();
    expect([first.result, second.result, seen]).toEqual(['CALL_TIMEOUT', 'ok', [undefined, undefined]]);
  });
});
