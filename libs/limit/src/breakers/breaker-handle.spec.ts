import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { breakerRig, DOWN, KINDS, NOT_FOUND, TOUCHY } from '../../../../test/breakers/rig.js';

afterEach(() => void jest.restoreAllMocks());

describe('execute', () => {
  it('numbers the attempts, and takes a throw for a rejection', async () => {
    const { breaker } = breakerRig('promise');
    const work = ({ attempt }) => {
      if (attempt < 3) throw DOWN;
      return `attempt ${attempt}`;
    };
    expect(await breaker.execute(work, { retry: { delay: 0 } })).toBe('attempt 3');
    expect(await breaker.execute(work, { fallback: (error) => error })).toBe(DOWN);
    await expect(breaker.execute(work)).rejects.toBe(DOWN);
  });

  it('makes a signal only if it is read, which may be after the timeout', async () => {
    const { breaker, clock } = breakerRig('promise');
    const made = jest.spyOn(globalThis, 'AbortController');
    let context;
    const result = breaker.execute((given) => new Promise(() => (context = given))).catch((error) => error);
    await clock.advance('30s');
    expect(made).not.toHaveBeenCalled();
    made.mockRestore();
    expect(context.signal.reason).toBe(await result);
  });

  it.each([
    [Promise.resolve(), undefined, 'execute takes a function'],
    [() => 1, { retry: { attempts: 0 } }, 'retry.attempts is 0: expected a whole number'],
    [() => 1, { retry: { onlyIf: true } }, 'retry.onlyIf is true'],
    [() => 1, { hedge: {} }, 'hedge.after'],
    [() => 1, { hedge: { after: 'p99' } }, "expected 'p95', or a duration"],
    [() => 1, { deadline: 'soon' }, "deadline is 'soon'"],
    [() => 1, { deadline: -1 }, 'deadline is -1'],
    [() => 1, { fallback: 'spare' }, "must be a function, but is 'spare'"],
    [() => 1, { signal: new AbortController() }, 'must be an AbortSignal'],
    [() => 1, { merge: true }, 'need a resultKey'],
    [() => 1, { lastGood: 'long', resultKey: 'a' }, "lastGood is 'long'"],
    [() => 1, { timeout: '1s' }, "no option 'timeout'"],
  ])('rejects bad arguments, and counts nothing (%#)', async (work, options, message) => {
    const { breaker, events } = breakerRig('promise');
    await expect(breaker.execute(work as never, options as never)).rejects.toThrow(message);
    expect(events).toEqual([]);
  });

  it("heeds each call's own options, though they look like those of the last", async () => {
    const { breaker } = breakerRig('promise', { retryBudget: false });
    const work = ({ attempt }) => Promise.reject(attempt);
    const attemptsOf = (retry) => breaker.execute(work, { retry }).catch((attempts) => attempts);
    const retry = { attempts: 2, delay: 0 };
    expect(await attemptsOf(retry)).toBe(2);
    retry.attempts = 4;
    expect(await attemptsOf(retry)).toBe(4);
    for (const last of [1, 3])
      expect(await attemptsOf({ ...retry, onlyIf: (attempt) => attempt < last })).toBe(last);
  });

  it('is not reached through an unknown name, whose error lists the known ones', () => {
    expect(() => breakerRig('promise').registry.get('apj')).toThrow(/Unknown breaker 'apj'.*are 'api'/);
  });
});

describe.each(KINDS)('stats (%s)', (kind) => {
  it('count the window, and on memory are those of the whole fleet', async () => {
    const { breaker, clock, call, succeed, fail } = breakerRig(kind, { slowCall: 50 });
    const [slow] = [call(), call()];
    await succeed(2);
    await fail();
    await fail(1, NOT_FOUND);
    await clock.advance(100);
    await slow.runs[0].succeed();
    const totals = { calls: 4, failures: 1, slowCalls: 1 };
    expect(breaker.stats()).toMatchObject({ ...totals, state: 'closed', inFlight: 1 });
    expect(await breaker.fleetStats()).toEqual({ ...totals, replicas: 1 });
  });

  it('give percentiles to within 1%', async () => {
    const { breaker, clock, call } = breakerRig(kind);
    expect(breaker.stats().latency).toEqual({ p50: 0, p95: 0, p99: 0 });
    for (const { runs } of Array.from({ length: 100 }, () => call())) {
      await clock.advance(10);
      await runs[0].succeed();
    }
    const { p50, p95, p99 } = breaker.stats().latency;
    for (const share of [p50 / 500, p95 / 950, p99 / 990]) expect(Math.abs(share - 1)).toBeLessThan(0.01);
  });
});

describe.each(KINDS)('force and reset (%s)', (kind) => {
  it('hold a circuit open without probes, then start afresh', async () => {
    const { breaker, clock, transitions, events, succeed } = breakerRig(kind);
    await breaker.force('open', '1 min');
    await clock.advance('59s');
    expect([await succeed(), await succeed(1, { key: 'new' })]).toEqual([['CIRCUIT_OPEN'], ['CIRCUIT_OPEN']]);
    expect(events[0].error.retryAfterMs).toBe(1000);
    await clock.advance('1s');
    expect([await succeed(), await succeed(1, { key: 'new' })]).toEqual([['ok'], ['ok']]);
    expect(transitions.filter(({ key }) => !key).map(({ reason }) => reason)).toEqual([
      'forced',
      'force-ended',
    ]);
  });

  it('hold a circuit closed through failures, which do not count afterwards', async () => {
    const { breaker, clock, fail } = breakerRig(kind, TOUCHY);
    await fail(3);
    await breaker.force('closed', '1s');
    expect(await fail(5)).toEqual(Array(5).fill(DOWN));
    await clock.advance('1s');
    expect(await fail(4)).toEqual([DOWN, DOWN, DOWN, 'CIRCUIT_OPEN']);
  });

  it('end a force, close every key and empty the window, each time', async () => {
    const { registry, breaker, fail } = breakerRig(kind, TOUCHY);
    await breaker.force('open', '1 hour');
    for (let round = 0; round < 2; round++) {
      await breaker.reset();
      expect(breaker.stats()).toMatchObject({ state: 'closed', calls: 0 });
      expect(registry.get('api', 'a').state).toBe('closed');
      await fail(3);
      await fail(3, DOWN, { key: 'a' });
      expect(breaker.state).toBe('open');
    }
  });

  it('reach one key alone', async () => {
    const { registry, clock, succeed } = breakerRig(kind);
    const results = () => Promise.all(['a', 'b', 'c'].map(async (key) => (await succeed(1, { key }))[0]));
    await registry.get('api', 'a').force('open', '1s');
    await registry.get('api', 'b').force('open', '1s');
    await registry.get('api', 'b').reset();
    expect(await results()).toEqual(['CIRCUIT_OPEN', 'ok', 'ok']);
    await clock.advance('1s');
    expect(await results()).toEqual(['ok', 'ok', 'ok']);
  });
});

describe('force', () => {
  it.each([
    ['half-open', '1s', "state is 'half-open': expected one of 'open', 'closed'"],
    ['open', undefined, 'duration is missing'],
  ])('to %s for %s is refused', async (state, duration, message) => {
    const { breaker } = breakerRig('promise');
    await expect(breaker.force(state as never, duration!)).rejects.toThrow(message);
    expect(breaker.state).toBe('closed');
  });
});

describe.each(KINDS)('events (%s)', (kind) => {
  it('tell of each call, with its time, duration and error', async () => {
    const { clock, events, call, succeed } = breakerRig(kind, { minimumCalls: 1 });
    const caller = call();
    await clock.advance(25);
    await caller.runs[0].fail(DOWN);
    await succeed();
    expect(events).toEqual([
      { at: 25, name: 'api', type: 'failure', durationMs: 25, error: DOWN },
      { at: 25, name: 'api', type: 'rejected', error: expect.objectContaining({ code: 'CIRCUIT_OPEN' }) },
    ]);
  });

  it('come after the state has changed, and each change is logged once, on one line', async () => {
    const { registry, runtime, fail } = breakerRig(kind, TOUCHY);
    const warn = jest.spyOn(Logger.prototype, 'warn');
    const seen: string[] = [];
    runtime.events.breakers$.subscribe(({ name, key }) => seen.push(registry.get(name, key).state));
    await fail(5, DOWN, { key: 'two\nlines' });
    expect(seen).toEqual(['open']);
    expect(warn.mock.calls).toEqual([[expect.stringMatching(/^Circuit 'api' for #\w{8} .* to open/)]]);
  });

  it('leave the circuit whole when a subscriber throws', async () => {
    const { clock, runtime, succeed, fail, states } = breakerRig(kind, TOUCHY);
    const broken = () => {
      throw new Error('A bug in a subscriber');
    };
    runtime.events.breakers$.subscribe(broken);
    runtime.events.calls$.subscribe(broken);
    expect(await fail(3)).toEqual([DOWN, DOWN, DOWN]);
    await clock.advance('10s');
    expect(await succeed()).toEqual(['ok']);
    expect(states()).toEqual(['open', 'half-open', 'closed']);
  });

  it('let a subscriber act on the breaker', async () => {
    const { breaker, runtime, fail, states } = breakerRig(kind, TOUCHY);
    runtime.events.breakers$.subscribe(({ to }) => to === 'open' && breaker.reset());
    expect(await fail(4)).toEqual(Array(4).fill(DOWN));
    expect([states(), breaker.stats().calls]).toEqual([['open', 'closed'], 1]);
  });
});

describe.each(KINDS)('the settings of a Hystrix command (%s)', (kind) => {
  const HYSTRIX = {
    minimumCalls: 20,
    failureRate: '50%',
    openFor: 5000,
    maxConcurrentFallbacks: 100,
    latencyWindow: 60_000,
    latencyBuckets: 6,
  };

  it('open at half of twenty calls, and sleep for 5,000 ms', async () => {
    const { clock, succeed, fail } = breakerRig(kind, HYSTRIX);
    await succeed(10);
    expect(await fail(11)).toEqual([...Array(10).fill(DOWN), 'CIRCUIT_OPEN']);
    await clock.advance(4999);
    expect(await succeed()).toEqual(['CIRCUIT_OPEN']);
    await clock.advance(1);
    expect(await succeed(2)).toEqual(['ok', 'ok']);
  });

  it('run at most 100 fallbacks at once', async () => {
    const results = await breakerRig(kind, HYSTRIX).fail(101, DOWN, {
      fallback: () => new Promise(() => {}),
    });
    expect(results).toEqual([...Array(100).fill('pending'), 'CIRCUIT_OPEN']);
  });

  it('keep percentiles for 60,000 ms, and forget them 10,000 ms at a time', async () => {
    const { breaker, clock, call } = breakerRig(kind, HYSTRIX);
    for (const takes of [9000, 1000]) {
      const { runs } = call();
      await clock.advance(takes);
      await runs[0].succeed();
    }
    const slowestAfter = async (step) => (
      await clock.advance(step),
      Math.round(breaker.stats().latency.p99 / 1000)
    );
    expect(await slowestAfter(49_999)).toBe(9);
    expect(await slowestAfter(1)).toBe(1);
    expect(await slowestAfter(10_000)).toBe(0);
  });
});
