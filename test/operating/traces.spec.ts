import { randomUUID } from 'node:crypto';
import { Controller, Get, Injectable } from '@nestjs/common';
import { context, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import { BasicTracerProvider, type ReadableSpan } from '@opentelemetry/sdk-trace-base';
import { CircuitBreaker, LoadGroup, Pace, Priority, RateLimit } from 'nestjs-limit';
import { LimitOtelModule } from 'nestjs-limit/otel';
import { RedisStorage } from 'nestjs-limit/redis';
import { GLOBAL_GUARD, PLATFORMS, serve } from '../guard/rig.js';
import { eventually } from '../support/eventually.js';
import { startRedis } from '../support/redis.js';
import { closeApps, startApp } from './apps.js';

const tracer = new BasicTracerProvider().getTracer('test');
const imports = [LimitOtelModule.register()];
const never = () => new Promise(() => {});
const down = () => Promise.reject(new Error('down'));

beforeAll(() => void context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable()));
afterAll(() => context.disable());
afterEach(closeApps);

/** Starts the work in a span of its own. Gives that span's events, as `[name, attributes]`, whenever it is called. */
function traced(work: () => unknown) {
  const span = tracer.startSpan('work');
  const result = context.with(trace.setSpan(context.active(), span), async () => work());
  const events = () =>
    (span as unknown as ReadableSpan).events.map(({ name, attributes }) => [name, attributes] as const);
  return Object.assign(events, { done: result.then(events, events) });
}

/** Gives each request a span, as HTTP instrumentation does. `get` gives the status, and that span's events. */
async function serveTraced(options: object, setup: object) {
  const spans = new Map<string, ReturnType<typeof traced>>();
  const prepare = (app) => app.use((request, _, next) => void spans.set(request.headers.id, traced(next)));
  const server = await serve(options, { imports, prepare, ...setup });
  async function get(path: string) {
    const id = randomUUID();
    const { status } = await server.get(path, { id });
    return { status, events: spans.get(id)!() };
  }
  return { ...server, get };
}

describe.each(['memory', 'Redis'])("a limit's span events in %s", (kind) => {
  let redis;
  beforeAll(async () => void (redis = kind === 'Redis' ? await startRedis() : undefined));
  afterAll(() => redis?.stop());
  const optionsWith = (limits: object) => ({
    limits,
    clock: undefined,
    storage: redis && new RedisStorage(redis.url, { namespace: randomUUID(), timeout: '10s' }),
  });
  const refusal = (policy: string, dryRun = false) => [
    'limit.refusal',
    { 'limit.policy': policy, 'limit.retry_after_ms': expect.any(Number), 'limit.dry_run': dryRun },
  ];
  const wait = (policy: string) => [
    'limit.wait',
    { 'limit.policy': policy, 'limit.wait_ms': expect.any(Number) },
  ];

  it.each(PLATFORMS)('mark exactly the requests that the guard refuses on %s', async (platform) => {
    @Controller()
    class Shop {
      @Get('login') @RateLimit('login') login() {}
      @Get('trial') @RateLimit('trial') trial() {}
    }
    const { get } = await serveTraced(
      optionsWith({ login: { rate: '3/h' }, trial: { rate: '1/h', dryRun: true } }),
      {
        platform,
        controllers: [Shop],
        providers: [GLOBAL_GUARD],
      },
    );

    const replies = await Promise.all(Array.from({ length: 6 }, () => get('/login')));
    expect(replies.sort((a, b) => a.status - b.status)).toEqual([
      ...Array(3).fill({ status: 200, events: [] }),
      ...Array(3).fill({ status: 429, events: [refusal('login')] }),
    ]);
    await get('/trial');
    expect(await get('/trial')).toEqual({ status: 200, events: [refusal('trial', true)] });
  });

  it("go to each caller's own span, though their calls are decided together", async () => {
    const { limiters } = await startApp({
      imports,
      options: optionsWith({ paced: { rate: '2/s', burst: 1, queue: 1 } }),
    });
    const calls = [1, 1, 1, 9].map((cost) => traced(() => limiters.get('paced').take('alice', { cost })));

    expect(await Promise.all(calls.map(({ done }) => done))).toEqual([
      [],
      [wait('paced')],
      [refusal('paced')],
      [['limit.refusal', { 'limit.policy': 'paced', 'limit.dry_run': false }]],
    ]);
  });

  it('tell of a wait for a slot, and of a refusal, under @Pace', async () => {
    let finish!: () => void;
    const finished = new Promise<void>((resolve) => (finish = resolve));
    @Injectable()
    class Model {
      @Pace('streams') async ask() {
        await finished;
      }
      @Pace('daily') async train() {}
    }
    const options = optionsWith({
      streams: { maxConcurrent: 1, maxWait: '20s' },
      daily: { rate: '1/day', maxWait: '1s' },
    });
    const model = (await startApp({ imports, options, providers: [Model] })).nest.get(Model);

    const asks = [1, 2].map(() => traced(() => model.ask()));
    await model.train();
    expect(await traced(() => model.train()).done).toEqual([refusal('daily')]);
    finish();
    expect(await Promise.all(asks.map(({ done }) => done))).toEqual([[], [wait('streams')]]);
  });
});

describe("a breaker's span events", () => {
  it('tell of each retry, the refusal that ends them, and the fallback', async () => {
    @Injectable()
    class Payments {
      @CircuitBreaker('payments', { retry: { attempts: 3, delay: '1s' }, fallback: () => 'later' })
      async charge() {
        return down();
      }
    }
    const { nest, clock } = await startApp({ imports, providers: [Payments] });
    const policy = { 'limit.policy': 'payments' };
    const retry = (attempt) => [
      'limit.retry',
      { ...policy, 'limit.attempt': attempt, 'limit.delay_ms': expect.any(Number) },
    ];

    const first = traced(() => nest.get(Payments).charge());
    await clock.advance('8s');
    expect(await first.done).toEqual([retry(1), retry(2), ['limit.fallback', policy]]);
    expect(await traced(() => nest.get(Payments).charge()).done).toEqual([
      [
        'limit.refusal',
        { ...policy, 'limit.code': 'CIRCUIT_OPEN', 'limit.retry_after_ms': expect.any(Number) },
      ],
      ['limit.fallback', policy],
    ]);
  });

  it("go to each caller's own span, though one timer starts the hedges and ends the attempts", async () => {
    const { breakers, clock } = await startApp({
      imports,
      options: { breakers: { search: { timeout: '1s' } } },
    });
    const options = { hedge: { after: '100ms' }, fallback: () => 'none' };
    const calls = [1, 2].map(() => traced(() => breakers.get('search').execute(never, options)));
    const bystander = traced(() => clock.advance('2s'));

    expect(await bystander.done).toEqual([]);
    for (const { done } of calls) {
      expect(await done).toEqual([
        ['limit.hedge', { 'limit.policy': 'search', 'limit.attempt': 2 }],
        ['limit.fallback', { 'limit.policy': 'search' }],
      ]);
    }
  });

  it('tell of a wait for a slot and of a full bulkhead, and name no key', async () => {
    const search = { maxConcurrent: 1, maxQueued: 1 };
    const { breakers } = await startApp({ imports, options: { breakers: { search } } });
    const calls = [1, 2, 3].map(() => traced(() => breakers.get('search', 'tenant').execute(async () => 0)));

    expect(await Promise.all(calls.map(({ done }) => done))).toEqual([
      [],
      [['limit.wait', { 'limit.policy': 'search', 'limit.queued': 0 }]],
      [['limit.refusal', { 'limit.policy': 'search', 'limit.code': 'BULKHEAD_FULL' }]],
    ]);
  });

  it('are not added without the module', async () => {
    const app = await startApp();
    expect(await traced(() => app.fail(5)).done).toEqual([]);
  });
});

describe.each(PLATFORMS)("load shedding's span events on %s", (platform) => {
  it('mark exactly the requests that were shed, and tell how long others were held', async () => {
    @Controller()
    class Reports {
      @Get()
      @LoadGroup('reports')
      @Priority('low')
      render() {
        for (const until = performance.now() + 10; performance.now() < until;);
      }
    }
    const options = { clock: undefined, loadShedding: { maxWait: '50ms' } };
    const { get } = await serveTraced(options, { platform, controllers: [Reports] });
    const attributes = {
      'limit.policy': 'reports',
      'limit.priority': 'low',
      'limit.reason': expect.stringMatching(/^(event-loop|latency)$/),
      'limit.wait_ms': expect.any(Number),
    };

    const replies: Awaited<ReturnType<typeof get>>[] = [];
    await eventually(async () => {
      replies.push(...(await Promise.all(Array.from({ length: 20 }, () => get('/')))));
      expect(replies).toContainEqual({ status: 503, events: [['limit.shed', attributes]] });
      expect(replies).toContainEqual({ status: 200, events: [['limit.wait', attributes]] });
    });
    for (const { status, events } of replies) {
      expect(events.filter(([name]) => name === 'limit.shed')).toHaveLength(status === 503 ? 1 : 0);
    }
  });
});
