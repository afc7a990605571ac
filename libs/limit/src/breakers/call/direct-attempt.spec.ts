import { expect, it, jest } from '@jest/globals';
import fc from 'fast-check';
import {
  breakerRig,
  type Caller,
  DOWN,
  dueForProbe,
  NOT_FOUND,
  type Run,
} from '../../../../../test/breakers/rig.js';
import { RateLimitException } from '../../exceptions.js';

const settings = fc.record({
  minimumCalls: fc.integer({ min: 1, max: 4 }),
  openFor: fc.constantFrom(50, 200),
  probes: fc.integer({ min: 1, max: 2 }),
  timeout: fc.constantFrom<number | false>(false, 100),
  slowCall: fc.constantFrom<number | false>(false, 60),
  maxConcurrent: fc.constantFrom<number | false>(false, 2),
  maxQueued: fc.integer({ min: 0, max: 2 }),
  retryBudget: fc.constantFrom(0, 50),
});
const start = fc.record({ retries: fc.boolean(), falls: fc.boolean(), key: fc.constantFrom(undefined, 'a') });
const error = fc.constantFrom(undefined, DOWN, DOWN, NOT_FOUND, new RateLimitException('deeper'));
const end = fc.record({ end: fc.nat(5), error });
const advance = fc.record({ advance: fc.constantFrom(1, 70, 250) });
const script = fc.array<any>(fc.oneof(start, start, end, end, advance), { minLength: 30, maxLength: 40 });

/** All that callers, the work and observers see of a script. */
async function play(fields: object, steps: any[], signal?: AbortSignal) {
  const { call, clock, events, transitions, breaker } = breakerRig('promise', fields);
  const callers: Caller[] = [];
  const running: Run[] = [];
  for (const step of steps) {
    if ('retries' in step) {
      const [retry, fallback] = [step.retries && { delay: 0 }, step.falls ? () => 'spare' : undefined];
      callers.push(call({ signal, retry, fallback, key: step.key, onRun: (run) => running.push(run) }));
    }
    const [run] = 'end' in step ? running.splice(step.end, 1) : [];
    await (step.error ? run?.fail(step.error) : run?.succeed());
    await clock.advance(step.advance ?? 0);
  }
  const calls = callers.map(({ result, runs }) => [
    result,
    runs.map(({ at, signal }) => [at, signal.aborted]),
  ]);
  return { calls, events, transitions, stats: breaker.stats(), timers: clock.pendingTimers };
}

it('a call goes the same way whether its first attempt is direct or not', async () => {
  // A call with a signal is never direct.
  const { signal } = new AbortController();
  const property = fc.asyncProperty(settings, script, async (fields, steps) => {
    expect(await play(fields, steps)).toEqual(await play(fields, steps, signal));
  });
  await fc.assert(property, { seed: 13, numRuns: 60 });
});

it('a flood of calls seldom reads the clock, and the window still counts each call, during and after it', async () => {
  const { breaker, clock } = breakerRig('promise', { timeout: false }, { listens: false });
  const flood = async (calls: number) => {
    for (let made = 0; made < calls; made++) await breaker.execute(() => 'ok');
  };
  await flood(80_000);
  const now = jest.spyOn(clock, 'now');
  await flood(1000);
  expect(now.mock.calls.length).toBeLessThan(1000);
  for (let second = 1; second <= 12; second++) {
    await clock.advance('1s');
    await flood(1);
    expect(breaker.stats().calls).toBe(second < 10 ? 81_000 + second : 10);
  }
});

it('a call queues after all if a listener of the circuit has taken the last slot meanwhile', async () => {
  const { call, runtime, breaker } = await dueForProbe('promise', {
    probes: 2,
    maxConcurrent: 1,
    maxQueued: 1,
  });
  const callers: Caller[] = [];
  runtime.events.breakers$.subscribe(({ to }) => to === 'half-open' && callers.push(call()));
  callers.push(call());
  expect(breaker.stats()).toMatchObject({ inFlight: 1, queued: 1 });
  for (const { runs } of callers) await runs[0].succeed();
  expect(breaker.stats()).toMatchObject({ state: 'closed', inFlight: 0, queued: 0 });
});
