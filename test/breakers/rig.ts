import { Logger } from '@nestjs/common';
import { Observable } from 'rxjs';
import { BreakerRegistry } from '../../libs/limit/src/breakers/breaker-registry.js';
import { protect } from '../../libs/limit/src/breakers/call/protect.js';
import { policyOf } from '../../libs/limit/src/breakers/call/work.js';
import { readDeadline } from '../../libs/limit/src/breakers/execute-options.js';
import {
  breakerSchema,
  hedgeSchema,
  lastGoodSchema,
  retrySchema,
} from '../../libs/limit/src/config/breaker-schema.js';
import { Runtime } from '../../libs/limit/src/runtime.js';
import { MemoryStorage } from '../../libs/limit/src/storage/memory-storage.js';
import { ManualClock } from '../../libs/limit/src/testing/manual-clock.js';

Logger.overrideLogger(false);

/** What a protected method can return. Every feature is tested for both. */
export const KINDS = ['promise', 'observable'];
/** Opens after three failures, for ten seconds. */
export const TOUCHY = { minimumCalls: 3, openFor: '10s' };
export const DOWN = new Error('The dependency is down');
export const NOT_FOUND = Object.assign(new Error('No such thing'), { status: 404 });

/** Lets pending promises run. */
export const settled = () => new Promise((resolve) => setImmediate(resolve));

/** One run of the protected work, which the test ends by hand. */
export interface Run {
  at: number;
  signal: AbortSignal;
  succeed(value?: unknown): Promise<unknown>;
  fail(error: unknown): Promise<unknown>;
}

/** One call as its caller sees it. */
export interface Caller {
  runs: Run[];
  /** Each way in which the call settled: never more than one. */
  endings: ({ value: unknown } | { error: any })[];
  /** `'pending'`, the value, the code of one of the library's exceptions, or the error. */
  readonly result: any;
  unsubscribe?(): void;
}

/** A breaker named `api` on a manual clock, without Nest. */
export function breakerRig(kind: string, fields = {}, { enabled = true, listens = true } = {}) {
  const clock = new ManualClock();
  const runtime = new Runtime(enabled, clock, new MemoryStorage());
  const registry = new BreakerRegistry(runtime, { api: breakerSchema.parse(fields) });
  const core = registry.core('api');
  const transitions: any[] = [];
  const events: any[] = [];
  runtime.events.breakers$.subscribe((event) => transitions.push(event));
  if (listens) runtime.events.calls$.subscribe((event) => events.push(event));

  /** Starts a call. `onRun` sees each run of its work as it starts; the other options are a method's. */
  function call({
    key,
    signal,
    fallback,
    pace,
    deadline,
    resultKey,
    retry,
    hedge,
    lastGood,
    onRun,
    ...own
  }: any = {}): Caller {
    const caller = newCaller();
    const policy = policyOf({
      ...own,
      kind,
      retry: retrySchema.parse(retry),
      hedge: hedgeSchema.parse(hedge),
      lastGood: lastGoodSchema.parse(lastGood),
    });
    const start = (run): any =>
      protect(core, policy, {
        run,
        key,
        signal,
        fallback,
        pace,
        resultKey,
        deadlineMs: readDeadline(deadline),
      });
    const begin = (attempt, resolve, reject) => {
      const run = {
        at: clock.now(),
        signal: attempt.signal,
        succeed: (value: unknown = 'ok') => (resolve(value), settled()),
        fail: (error) => (reject(error), settled()),
      };
      caller.runs.push(run);
      onRun?.(run);
    };
    const onValue = (value) => caller.endings.push({ value });
    const onError = (error) => caller.endings.push({ error });

    if (kind === 'promise') {
      const run = (attempt) => new Promise((resolve, reject) => begin(attempt, resolve, reject));
      start(run).then(onValue, onError);
      return caller;
    }
    const run = (attempt) =>
      new Observable((source) =>
        begin(
          attempt,
          (value) => (source.next(value), source.complete()),
          (error) => source.error(error),
        ),
      );
    const subscription = start(run).subscribe({ next: onValue, error: onError });
    caller.unsubscribe = () => subscription.unsubscribe();
    return caller;
  }

  /** Makes `count` calls, one after the other, and gives their results. */
  async function repeat(count: number, options) {
    const results: any[] = [];
    for (let made = 0; made < count; made++) {
      const caller = call(options);
      await settled();
      results.push(caller.result);
    }
    return results;
  }

  return {
    clock,
    runtime,
    registry,
    core,
    breaker: registry.get('api'),
    transitions,
    events,
    call,
    succeed: (count = 1, options = {}) => repeat(count, { ...options, onRun: (run) => run.succeed() }),
    fail: (count = 1, error: unknown = DOWN, options = {}) =>
      repeat(count, { ...options, onRun: (run) => run.fail(error) }),
    states: () => transitions.map(({ to }) => to),
    types: () => events.map(({ type }) => type),
  };
}

/** A rig whose circuit has opened, and is due for its probe. */
export async function dueForProbe(kind: string, fields = {}) {
  const rig = breakerRig(kind, { ...TOUCHY, ...fields });
  await rig.fail(3);
  await rig.clock.advance('10s');
  return rig;
}

function newCaller(): Caller {
  return {
    runs: [],
    endings: [],
    get result() {
      const [ending] = this.endings;
      if (!ending) return 'pending';
      if ('value' in ending) return ending.value;
      return ending.error?.policy ? ending.error.code : ending.error;
    },
  };
}
