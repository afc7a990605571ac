import { describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { getEventListeners } from 'node:events';
import {
  breakerRig,
  type Caller,
  DOWN,
  KINDS,
  NOT_FOUND,
  type Run,
  settled,
} from '../../../../../test/breakers/rig.js';
import { sleep } from '../../../../../test/support/sleep.js';

const LEGAL = ['closed > open', 'open > half-open', 'half-open > open', 'half-open > closed'];

const settings = fc.record({
  minimumCalls: fc.integer({ min: 1, max: 4 }),
  openFor: fc.constantFrom(50, 200),
  maxOpenFor: fc.constantFrom(200, 800),
  probes: fc.integer({ min: 1, max: 3 }),
  timeout: fc.constantFrom<number | false>(false, 100, 400),
  slowCall: fc.constantFrom<number | false>(false, 60),
  maxConcurrent: fc.constantFrom<number | false>(false, 1, 3),
  maxQueued: fc.integer({ min: 0, max: 3 }),
  maxConcurrentFallbacks: fc.constantFrom<number | false>(false, 1),
});

const which = fc.nat(20);
const outcome = fc.constantFrom('ok', 'bad value', DOWN, DOWN, DOWN, null, NOT_FOUND);
interface Step {
  start?: { retries: boolean; falls: boolean; paced: boolean; hedged: boolean; deadline: number };
  end?: number;
  outcome?: unknown;
  advance?: number;
  abort?: number;
  unsubscribes?: boolean;
}
const steps = (...choices: fc.Arbitrary<Step>[]) =>
  fc.array(fc.oneof(...choices), { minLength: 30, maxLength: 60 });
const advance = fc.record({ advance: fc.constantFrom(1, 49, 50, 100, 250) });
const start = fc.record({
  start: fc.record({
    retries: fc.boolean(),
    falls: fc.boolean(),
    paced: fc.boolean(),
    hedged: fc.boolean(),
    deadline: fc.constantFrom(0, 0, 120),
  }),
});
const end = fc.record({ end: which, outcome });

const finish = (run: Run, how: unknown) => (typeof how === 'string' ? run.succeed(how) : run.fail(how));

describe.each(KINDS)('a breaker under random use (%s)', (kind) => {
  it('settles each call once, moves legally, and leaks no slot, timer or listener', async () => {
    const seen = new Set<string>();
    const anything = steps(
      start,
      start,
      end,
      end,
      advance,
      fc.record({ abort: which, unsubscribes: fc.boolean() }),
    );

    const property = fc.asyncProperty(settings, anything, async (fields, script) => {
      const rig = breakerRig(kind, { ...fields, isFailureResult: (value) => value === 'bad value' });
      const { breaker, clock, core, runtime } = rig;
      const callers: { caller: Caller; controller: AbortController; hasLeft?: boolean }[] = [];
      const running: Run[] = [];

      for (const step of script) {
        if (step.start) {
          const controller = new AbortController();
          const caller = rig.call({
            signal: controller.signal,
            // With no delay there is no jitter, so the seed decides everything.
            retry: step.start.retries && { delay: 0 },
            hedge: step.start.hedged && { after: 45, attempts: 3 },
            deadline: step.start.deadline,
            fallback: step.start.falls ? () => sleep(runtime, 30).then(() => 'spare') : undefined,
            pace: step.start.paced ? ({ signal }) => sleep(runtime, 40, signal) : undefined,
            onRun: (run) => running.push(run),
          });
          callers.push({ caller, controller });
        } else if (step.advance) {
          await clock.advance(step.advance);
        } else if ('end' in step) {
          for (const run of running.splice(step.end! % running.length, 1)) await finish(run, step.outcome);
        } else if (callers.length > 0) {
          const chosen = callers.at(-1 - (step.abort! % callers.length))!;
          if (step.unsubscribes && chosen.caller.unsubscribe) {
            chosen.hasLeft ||= chosen.caller.endings.length === 0;
            chosen.caller.unsubscribe();
          } else chosen.controller.abort();
          await settled();
        }
        const live = running.filter(({ signal }) => !signal.aborted).length;
        expect(core.inFlight).toBe(live);
        expect(live).toBeLessThanOrEqual(fields.maxConcurrent || Infinity);
      }

      do {
        for (const run of running.splice(0)) await run.succeed();
        await clock.advance(40);
      } while (running.length > 0 || clock.pendingTimers > 0);

      expect(callers.map(({ caller }) => caller.endings.length)).toEqual(
        callers.map(({ hasLeft }) => (hasLeft ? 0 : 1)),
      );
      expect(callers.flatMap(({ controller }) => getEventListeners(controller.signal, 'abort'))).toEqual([]);
      expect([core.inFlight, core.circuits.own.bulkhead.inFlight, core.fallbacksInFlight]).toEqual([0, 0, 0]);

      // The clock stands still while half-open, so a probe's slot that leaked would keep it from closing.
      if (breaker.state === 'open') await clock.advance(fields.maxOpenFor);
      while (breaker.state !== 'closed') expect(await rig.succeed()).toEqual(['ok']);

      const moves = rig.transitions.map(({ from, to }) => `${from} > ${to}`);
      expect(moves.filter((move) => !LEGAL.includes(move))).toEqual([]);
      expect([...rig.transitions.map(({ from }) => from), 'closed']).toEqual(['closed', ...rig.states()]);
      for (const name of [...moves, ...rig.types()]) seen.add(name);
    });

    await fc.assert(property, { seed: 5, numRuns: 100 });
    const types = ['success', 'failure', 'timeout', 'ignored', 'rejected', 'retry', 'hedge', 'fallback'];
    expect(seen).toEqual(new Set([...LEGAL, ...types]));
  });

  it('admits the calls that a plain model of the rules admits', async () => {
    const script = steps(fc.record({ outcome }), fc.record({ outcome }), advance);

    const property = fc.asyncProperty(settings, script, async (fields, script) => {
      const { breaker, clock, call } = breakerRig(kind, { ...fields, window: 300, buckets: 3 });
      const model = new Model(fields);
      for (const step of script) {
        if (step.advance) {
          await clock.advance(step.advance);
          continue;
        }
        const { runs } = call();
        expect(runs).toHaveLength(model.call(clock.now(), step.outcome) ? 1 : 0);
        for (const run of runs) await finish(run, step.outcome);
        expect(breaker.state).toBe(model.state);
      }
    });

    await fc.assert(property, { seed: 5, numRuns: 50 });
  });
});

/** The rules for calls that take no time, at a failure rate of 50% over three buckets of 100 ms. */
class Model {
  state = 'closed';
  private calls: { at: number; failed: boolean }[] = [];
  private probeAt = 0;
  private openFor = 0;
  private passed = 0;

  constructor(private readonly fields) {}

  /** Gives whether the call runs. */
  call(at: number, how: unknown): boolean {
    if (this.state === 'open' && at < this.probeAt) return false;
    if (this.state === 'open') [this.state, this.passed] = ['half-open', 0];
    if (how === NOT_FOUND) return true;
    const failed = typeof how !== 'string';
    if (this.state === 'closed') this.count(at, failed);
    else if (failed) this.open(at, Math.min(2 * this.openFor, this.fields.maxOpenFor));
    else if (++this.passed === this.fields.probes) [this.state, this.calls] = ['closed', []];
    return true;
  }

  private count(at: number, failed: boolean): void {
    const { minimumCalls, openFor } = this.fields;
    this.calls.push({ at, failed });
    const recent = this.calls.filter((call) => Math.floor(call.at / 100) > Math.floor(at / 100) - 3);
    const failures = (calls) => calls.filter((call) => call.failed).length;
    const opens =
      recent.length >= minimumCalls
        ? 2 * failures(recent) >= recent.length
        : failures(this.calls.slice(-minimumCalls)) === minimumCalls;
    if (opens) this.open(at, openFor);
  }

  private open(at: number, openFor: number): void {
    [this.state, this.openFor, this.probeAt] = ['open', openFor, at + openFor];
  }
}
