import { describe, expect, it } from '@jest/globals';
import { CallSignal, CircuitBreaker, Pace } from 'nestjs-limit';
import { appOf, DOWN, OPENING, resultOf, resultsOf } from './app.js';

const hang = () => new Promise<never>(() => {});
const givingThen = (values: unknown[], then?: () => Promise<unknown>) =>
  async function* () {
    yield* values;
    await then?.();
  };
const fail = () => Promise.reject(DOWN);

async function collect(stream: AsyncIterable<unknown>) {
  const values: unknown[] = [];
  for await (const value of stream) values.push(value);
  return values;
}

/** `stream(source)` yields what `source(signal)` does, under this decorator. */
async function rigOf(decorator: any, options?) {
  class Model {
    @decorator
    async *stream(source, @CallSignal() signal?: AbortSignal): AsyncGenerator<any, any, any> {
      return yield* source(signal);
    }
  }
  const rig = await appOf({ providers: [Model] }, options);
  await rig.app.init();
  const stream = (source, signal?) => rig.app.get(Model).stream(source, signal);
  const inFlight = () => rig.breakers.get('Model.stream').stats().inFlight;
  return { ...rig, stream, inFlight, read: (source) => resultOf(collect(stream(source))) };
}

describe('a protected async generator', () => {
  it('does nothing until it is read, and then runs only as far as it is read', async () => {
    const { stream, clock, types, inFlight } = await rigOf(CircuitBreaker());
    const seen: unknown[] = [];
    const generator = stream(async function* () {
      seen.push('began');
      seen.push(yield 1);
      return 'done';
    });
    await clock.advance(0);
    expect([seen, inFlight()]).toEqual([[], 0]);
    expect(await generator.next()).toEqual({ done: false, value: 1 });
    await clock.advance(0);
    expect([seen, inFlight()]).toEqual([['began'], 1]);
    expect(await generator.next('sent')).toEqual({ done: true, value: 'done' });
    expect([seen, types, inFlight()]).toEqual([['began', 'sent'], ['success'], 0]);
  });

  it('opens the circuit, refuses at the first read, and is a probe until its first value', async () => {
    const { stream, read, clock, breakers } = await rigOf(CircuitBreaker());
    expect(await resultsOf(() => read(givingThen([], fail)))).toEqual(OPENING);
    await clock.advance('10s');
    await stream(givingThen([1], hang)).next();
    expect(breakers.get('Model.stream').state).toBe('closed');
  });

  it.each([{ timeout: '1s' }, { deadline: '1s' }])(
    'under %j is timed to its first value',
    async (options) => {
      const { stream, read, clock, types } = await rigOf(CircuitBreaker(options));
      const signals: AbortSignal[] = [];
      const silent = read((signal) => (signals.push(signal), givingThen([], hang)()));
      const slow = stream((signal) => (signals.push(signal), givingThen([1, 2])()));
      await slow.next();
      await clock.advance('1h');
      expect([await silent, await collect(slow), types]).toEqual([
        'CALL_TIMEOUT',
        [2],
        ['timeout', 'success'],
      ]);
      expect(signals.map(({ aborted }) => aborted)).toEqual([true, false]);
    },
  );

  it.each<[string, (generator: AsyncGenerator) => Promise<unknown>]>([
    ['read to its end', collect],
    ['left', (generator) => generator.return(undefined)],
    ['thrown into', (generator) => generator.throw(new Error('The reader failed')).catch(() => {})],
  ])('holds its slot until it is %s, and has cleaned up by then', async (_, end) => {
    const { stream, read, types } = await rigOf(CircuitBreaker({ maxConcurrent: 1 }));
    let isClean = false;
    const generator = stream(async function* () {
      try {
        yield* [1, 2];
      } finally {
        isClean = await new Promise((resolve) => setImmediate(resolve, true));
      }
    });
    await generator.next();
    expect(await read(givingThen([3]))).toBe('BULKHEAD_FULL');
    await end(generator);
    expect([isClean, await read(givingThen([3]))]).toEqual([true, [3]]);
    expect(types).toEqual(['rejected', 'success', 'success']);
  });

  it('can be left while it waits for a value that never comes', async () => {
    const { stream, inFlight } = await rigOf(CircuitBreaker());
    let given!: AbortSignal;
    const generator = stream((signal) => ((given = signal), givingThen([1], hang)()));
    await generator.next();
    const pending = generator.next();
    await generator.return(undefined);
    expect([await pending, given.aborted, inFlight()]).toEqual([{ done: true, value: undefined }, true, 0]);
  });

  it("throws the reason of its caller's signal midway", async () => {
    const { stream, inFlight } = await rigOf(CircuitBreaker());
    const controller = new AbortController();
    const generator = stream(givingThen([1], hang), controller.signal);
    await generator.next();
    controller.abort('enough');
    expect(inFlight()).toBe(0);
    await expect(generator.next()).rejects.toBe('enough');
  });

  it('is retried before its first value, and goes on with the fallback after it', async () => {
    const fallback = givingThen(['spare', 'end']);
    const { read, types } = await rigOf(CircuitBreaker({ retry: { delay: 0 }, fallback }));
    const sources = [givingThen([], fail), givingThen([1, 2], fail)];
    expect(await read(() => sources.shift()!())).toEqual([1, 2, 'spare', 'end']);
    expect(types).toEqual(['failure', 'retry', 'failure', 'fallback']);
  });

  it.each([
    ['a value', () => 'spare'],
    ['a promise', async () => 'spare'],
    ['a promise of a generator', async () => givingThen(['spare'])()],
  ])('takes %s from its fallback', async (_, fallback) => {
    const { read } = await rigOf(CircuitBreaker({ fallback }));
    expect(await read(givingThen([], fail))).toEqual(['spare']);
  });

  it('is hedged by its first value, and only the winner is read', async () => {
    const { read, clock, inFlight } = await rigOf(CircuitBreaker({ hedge: { after: 100 } }));
    const sources = [givingThen([], hang), givingThen([1, 2, 3])];
    const values = read(() => sources.shift()!());
    await clock.advance(100);
    expect([await values, inFlight()]).toEqual([[1, 2, 3], 0]);
  });

  it('holds the slot of its pace until it is left', async () => {
    const { stream, read } = await rigOf(Pace('model'), { limits: { model: { maxConcurrent: 1 } } });
    const generator = stream(givingThen([1, 2]));
    await generator.next();
    expect(await read(givingThen([3]))).toBe('PACE_EXCEEDED');
    await generator.return(undefined);
    expect([await read(givingThen([3])), await read(givingThen([4]))]).toEqual([[3], [4]]);
  });

  it('is paced', async () => {
    const limits = { model: { algorithm: 'leaky-bucket', rate: '10/s', queue: 1 } } as const;
    const { read, clock } = await rigOf(Pace('model'), { limits });
    const results = Promise.all([1, 2, 3].map(() => read(() => givingThen([clock.now()])())));
    await clock.advance('1s');
    expect(await results).toEqual([[0], [100], 'PACE_EXCEEDED']);
  });
});
