import { describe, expect, it } from '@jest/globals';
import {
  breakerRig,
  DOWN,
  dueForProbe,
  KINDS,
  NOT_FOUND,
  settled,
  TOUCHY,
} from '../../../../../test/breakers/rig.js';
import { PaceExceededException } from '../../exceptions.js';

describe.each(KINDS)('a closed circuit (%s)', (kind) => {
  it.each([
    [{}, 0, 19, 'closed'],
    [{}, 11, 9, 'closed'],
    [{}, 10, 10, 'open'],
    [{}, 40, 25, 'closed'],
    [{ failureRate: '7%', minimumCalls: 100 }, 94, 6, 'closed'],
    [{ failureRate: '7%', minimumCalls: 100 }, 93, 7, 'open'],
    [{ failureRate: '100%', minimumCalls: 3 }, 1, 9, 'closed'],
    [{ consecutiveFailures: 3 }, 40, 2, 'closed'],
    [{ consecutiveFailures: 3 }, 40, 3, 'open'],
  ])('with %j, after %i successes and %i failures, is %s', async (fields, successes, failures, state) => {
    const { breaker, succeed, fail } = breakerRig(kind, fields);
    await succeed(successes);
    expect(await fail(failures)).toEqual(Array(failures).fill(DOWN));
    expect(breaker.state).toBe(state);
  });

  it('also opens on the success that fills the window', async () => {
    const { transitions, succeed, fail } = breakerRig(kind);
    await fail(10);
    await succeed(10);
    expect(transitions).toEqual([
      { at: 0, name: 'api', from: 'closed', to: 'open', reason: 'failure-rate', scope: 'instance' },
    ]);
  });

  it('opens after twenty failures in a row when only one call comes each minute', async () => {
    const { clock, transitions, fail } = breakerRig(kind);
    for (let minute = 0; minute < 20; minute++) {
      await fail();
      await clock.advance('1 min');
    }
    expect(transitions).toMatchObject([{ at: 19 * 60_000, to: 'open', reason: 'consecutive-failures' }]);
  });

  it('lets a success end a run of failures, but not an ignored error', async () => {
    const { breaker, succeed, fail } = breakerRig(kind, { consecutiveFailures: 2 });
    await fail();
    await succeed();
    await fail();
    await fail(1, NOT_FOUND);
    expect(breaker.state).toBe('closed');
    await fail();
    expect(breaker.state).toBe('open');
  });

  it('forgets calls one bucket at a time', async () => {
    const { breaker, clock, succeed, fail } = breakerRig(kind);
    await fail(2);
    await clock.advance('1s');
    await succeed(3);
    await clock.advance(8999);
    expect(breaker.stats()).toMatchObject({ calls: 5, failures: 2 });
    await clock.advance(1);
    expect(breaker.stats()).toMatchObject({ calls: 3, failures: 0 });
    await clock.advance('365d');
    expect(breaker.stats()).toMatchObject({ calls: 0, failures: 0 });
  });

  it.each([
    [100, []],
    [101, ['slow-call-rate']],
  ])('with slowCall at 100 ms, and half its calls taking %i ms, opens for %j', async (takes, reasons) => {
    const { clock, transitions, call, succeed } = breakerRig(kind, { minimumCalls: 4, slowCall: 100 });
    await succeed(2);
    const callers = [call(), call()];
    await clock.advance(takes);
    for (const { runs } of callers) await runs[0].succeed();
    expect(callers.map(({ result }) => result)).toEqual(['ok', 'ok']);
    expect(transitions.map(({ reason }) => reason)).toEqual(reasons);
  });

  it.each([null, 'text', 0, false])('counts a thrown %p as a failure, and hands it on', async (thrown) => {
    const { breaker, fail } = breakerRig(kind, TOUCHY);
    expect(await fail(3, thrown)).toEqual([thrown, thrown, thrown]);
    expect(breaker.state).toBe('open');
  });

  it('counts a result only in the state in which its call began', async () => {
    const { breaker, clock, call, succeed, states } = breakerRig(kind, TOUCHY);
    const runs = Array.from({ length: 7 }, () => call().runs[0]);
    await clock.advance('1s');
    for (const run of runs.slice(0, 3)) await run.fail(DOWN);
    await clock.advance('4s');
    for (const run of runs.slice(3, 5)) await run.fail(DOWN);
    await clock.advance(5999);
    expect(await succeed()).toEqual(['CIRCUIT_OPEN']);
    await clock.advance(1);
    const probe = call();
    await clock.advance('1s');
    await runs[5].succeed();
    expect(states()).toEqual(['open', 'half-open']);
    await probe.runs[0].succeed();
    await runs[6].fail(DOWN);
    expect(breaker.stats()).toMatchObject({ state: 'closed', calls: 0 });
  });
});

describe.each(KINDS)('an open circuit (%s)', (kind) => {
  it('refuses without running the work, says for how long, and by default probes after 5 s', async () => {
    const { clock, call, succeed, fail } = breakerRig(kind);
    await fail(20);
    await clock.advance(3800);
    const refused = call();
    await clock.advance(1199);
    expect(refused.runs).toEqual([]);
    expect(refused.endings).toMatchObject([
      { error: { code: 'CIRCUIT_OPEN', policy: 'api', retryAfterMs: 1200 } },
    ]);
    expect(await succeed()).toEqual(['CIRCUIT_OPEN']);
    await clock.advance(1);
    expect(await succeed()).toEqual(['ok']);
  });

  it('lets one of fifty callers probe, and refuses the others at once', async () => {
    const { call } = await dueForProbe(kind);
    const callers = Array.from({ length: 50 }, () => call());
    await settled();
    expect(callers.flatMap(({ runs }) => runs)).toHaveLength(1);
    expect(callers.map(({ result }) => result)).toEqual(['pending', ...Array(49).fill('CIRCUIT_OPEN')]);
  });

  it('closes with an empty window when the probe succeeds', async () => {
    const { breaker, transitions, succeed, fail } = await dueForProbe(kind, { window: '1 min' });
    await succeed();
    await fail(2);
    expect(breaker.stats()).toMatchObject({ state: 'closed', calls: 2 });
    expect(transitions.map(({ reason }) => reason)).toEqual(['failure-rate', 'probing', 'probe-succeeded']);
  });

  it('needs every one of several probes to succeed', async () => {
    const { breaker, call, succeed } = await dueForProbe(kind, { probes: 3 });
    const [first, second, third] = [call(), call(), call()];
    await first.runs[0].succeed();
    await second.runs[0].succeed();
    expect(await succeed()).toEqual(['CIRCUIT_OPEN']);
    await third.runs[0].succeed();
    expect(breaker.state).toBe('closed');
  });

  it('reopens on one failed probe, whatever the others then do', async () => {
    const { call, states } = await dueForProbe(kind, { probes: 2 });
    const [first, second] = [call(), call()];
    await first.runs[0].fail(DOWN);
    await second.runs[0].succeed();
    expect(states()).toEqual(['open', 'half-open', 'open']);
  });

  it('reopens on a slow probe, whose caller still gets the value', async () => {
    const { breaker, clock, call } = await dueForProbe(kind, { slowCall: '1s' });
    const probe = call();
    await clock.advance(1001);
    await probe.runs[0].succeed();
    expect([probe.result, breaker.state]).toEqual(['ok', 'open']);
  });

  it.each([
    [{}, [10, 10, 10]],
    [{ maxOpenFor: '50s' }, [20, 40, 50, 50]],
  ])('with %j stays open for %j seconds after failed probes, then starts afresh', async (fields, times) => {
    const { clock, events, succeed, fail } = await dueForProbe(kind, fields);
    for (const seconds of times) {
      expect(await fail(2)).toEqual([DOWN, 'CIRCUIT_OPEN']);
      expect(events.at(-1).error.retryAfterMs).toBe(seconds * 1000);
      await clock.advance(seconds * 1000);
    }
    await succeed();
    await fail(4);
    expect(events.at(-1).error.retryAfterMs).toBe(10_000);
  });

  it.each<[string, Record<string, unknown>]>([
    ['throws a 404', { onRun: (run) => run.fail(NOT_FOUND) }],
    ['is refused by its pace', { pace: () => Promise.reject(new PaceExceededException('carrier')) }],
    ['is aborted', { aborts: true }],
  ])('lets the next call probe at once when the probe %s', async (_, { aborts, ...options }) => {
    const { breaker, call, succeed } = await dueForProbe(kind);
    const controller = new AbortController();
    call({ ...options, signal: controller.signal });
    if (aborts) controller.abort();
    await settled();
    expect(breaker.state).toBe('half-open');
    expect(await succeed()).toEqual(['ok']);
    expect(breaker.state).toBe('closed');
  });

  it('takes the slot of a probe that never ends after 30 s', async () => {
    const { clock, call, succeed } = await dueForProbe(kind, { timeout: false });
    call();
    await clock.advance(29_999);
    expect(await succeed()).toEqual(['CIRCUIT_OPEN']);
    await clock.advance(1);
    expect(await succeed()).toEqual(['ok']);
  });

  it('takes no notice of a probe that has lost its slot', async () => {
    const { breaker, clock, call } = await dueForProbe(kind, { timeout: false });
    const lost = call();
    await clock.advance('30s');
    call();
    await lost.runs[0].succeed();
    expect([lost.result, breaker.state]).toEqual(['ok', 'half-open']);
  });

  it("reopens, and hands on the probe's own error, when isFailure throws", async () => {
    const { breaker, fail } = await dueForProbe(kind);
    const isFailure = () => {
      throw new TypeError('A bug in the rule');
    };
    expect(await fail(1, NOT_FOUND, { isFailure })).toEqual([NOT_FOUND]);
    expect(breaker.state).toBe('open');
  });
});
