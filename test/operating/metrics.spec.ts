import { metrics } from '@opentelemetry/api';
import { DataPointType, MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { LimitStorage } from 'nestjs-limit';
import { LimitOtelModule } from 'nestjs-limit/otel';
import { LimitPrometheusModule } from 'nestjs-limit/prometheus';
import { AggregatorRegistry, Counter, register, Registry } from 'prom-client';
import { type App, closeApps, startApp } from './apps.js';

afterEach(closeApps);

const options = {
  limits: { trial: { rate: '1/min', dryRun: true }, paced: { rate: '1/s', maxWait: '1s' } },
  breakers: { search: {} },
};

/** Opens `payments`, has each limit answer in its own way, and leaves one call of `search` running. */
async function work(app: App) {
  await app.take(5, 'login', 'secret-client');
  await app.take(3, 'trial');
  await Promise.all([app.take(2, 'paced'), app.clock.advance('1s')]);
  await app.fail(4);
  await app.fail(1, 'search', 'secret-tenant');
  await app.breakers.get('search').execute(() => app.clock.advance('250ms'));
  app.breakers
    .get('search')
    .execute(() => new Promise(() => {}))
    .catch(() => {});
}

describe('LimitPrometheusModule', () => {
  const start = (registry?, settings = options as object) =>
    startApp({ options: settings, imports: [LimitPrometheusModule.register({ registry })] });
  const scrape = async (registry) => (await registry.metrics()).split('\n');

  it('reports what happened, alike at each scrape, and names no key', async () => {
    const registry = new Registry();
    await work(await start(registry));
    const lines = await scrape(registry);

    expect(lines).toEqual(
      expect.arrayContaining([
        '# TYPE limit_decisions_total counter',
        'limit_decisions_total{limit="login",outcome="allowed"} 2',
        'limit_decisions_total{limit="login",outcome="refused"} 3',
        'limit_decisions_total{limit="login",outcome="delayed"} 0',
        'limit_decisions_total{limit="paced",outcome="delayed"} 1',
        'limit_decisions_total{limit="trial",outcome="dry_run_refused"} 2',
        '# TYPE limit_breaker_state gauge',
        'limit_breaker_state{breaker="payments",state="open"} 1',
        'limit_breaker_state{breaker="payments",state="closed"} 0',
        'limit_breaker_calls_total{breaker="payments",outcome="failure"} 3',
        'limit_breaker_calls_total{breaker="payments",outcome="rejected"} 1',
        'limit_breaker_transitions_total{breaker="payments",to="open"} 1',
        'limit_breaker_in_flight{breaker="search"} 1',
        expect.stringMatching(/^limit_breaker_latency_seconds{breaker="search",quantile="0.99"} 0.2[45]/),
        'limit_storage_up 1',
        'limit_storage_errors_total 0',
      ]),
    );
    expect(await scrape(registry)).toEqual(lines);
    expect(lines.join()).not.toContain('secret');
  });

  it('reports hedges, queued calls and open keys', async () => {
    const registry = new Registry();
    const app = await start(registry, { breakers: { search: { maxConcurrent: 1, maxQueued: 5 } } });
    const hedged = (name: string) =>
      app.breakers.get(name).execute(() => new Promise(() => {}), { hedge: { after: '1s' } });
    void Promise.allSettled([hedged('payments'), hedged('search'), hedged('search')]);
    for (const key of ['a', 'b']) await app.fail(3, 'payments', key);
    await app.clock.advance('1s');

    expect(await scrape(registry)).toEqual(
      expect.arrayContaining([
        'limit_breaker_calls_total{breaker="payments",outcome="hedge"} 1',
        'limit_breaker_open_keys{breaker="payments"} 2',
        'limit_breaker_queued{breaker="payments"} 0',
        expect.stringMatching(/^limit_breaker_queued{breaker="search"} [12]$/),
      ]),
    );
  });

  it('reports slots in use and failed lookups, of the limits that have them', async () => {
    const registry = new Registry();
    const lookup = () => Promise.reject(new Error('down'));
    const app = await start(registry, {
      limits: { streams: { maxConcurrent: 5 }, quota: { rate: '9/month', lookup } },
    });
    await app.take(2, 'streams');
    await (await app.limiters.get('streams').take('bob')).release();
    await app.take(3, 'quota');

    expect((await scrape(registry)).filter((line) => /^limit_(slots|lookup)/.test(line))).toEqual([
      'limit_slots_in_use{limit="streams"} 2',
      'limit_lookup_failures_total{limit="quota"} 1',
    ]);
  });

  it('has series for load shedding and an adaptive limit only where they are configured', async () => {
    const [plain, adaptive] = [new Registry(), new Registry()];
    await start(plain);
    await start(adaptive, { loadShedding: true, breakers: { search: { maxConcurrent: 'auto' } } });
    const optional = async (registry) =>
      (await scrape(registry)).filter((line) => /^limit_(shedding|breaker_concurrency)/.test(line));

    expect(await optional(plain)).toEqual([]);
    expect(await optional(adaptive)).toEqual(
      expect.arrayContaining([
        'limit_breaker_concurrency_limit{breaker="search"} 0',
        'limit_shedding_active{reason="event-loop"} 0',
        'limit_shedding_refused_total{priority="critical"} 0',
        'limit_shedding_queued{priority="low"} 0',
      ]),
    );
  });

  it("in a Node cluster adds up the workers' calls, and gives the worst latency and storage", async () => {
    const registries = [new Registry(), new Registry(), new Registry()];
    for (const registry of registries.slice(1)) await work(await start(registry));
    const idle = await start(registries[0]);
    idle.nest.get(LimitStorage).status.outage$.next(new Error('down'));

    const workers = await Promise.all(registries.map((registry) => registry.getMetricsAsJSON()));
    expect(await scrape(AggregatorRegistry.aggregate(JSON.parse(JSON.stringify(workers))))).toEqual(
      expect.arrayContaining([
        'limit_decisions_total{limit="login",outcome="refused"} 6',
        'limit_breaker_in_flight{breaker="search"} 2',
        'limit_breaker_state{breaker="payments",state="open"} 2',
        expect.stringMatching(/^limit_breaker_latency_seconds{breaker="search",quantile="0.99"} 0.2[45]/),
        'limit_storage_up 0',
      ]),
    );
  });

  it("outlasts the registry's resetMetrics", async () => {
    const registry = new Registry();
    await (await start(registry)).take(1);
    registry.resetMetrics();
    expect(await scrape(registry)).toContain('limit_decisions_total{limit="login",outcome="allowed"} 1');
  });

  it('keeps an odd name within its label', async () => {
    const registry = new Registry();
    await start(registry, { breakers: { 'a"b\\c\nd': {} } });
    expect(await scrape(registry)).toContain('limit_breaker_in_flight{breaker="a\\"b\\\\c\\nd"} 0');
  });

  it('writes OpenMetrics for a registry that asks for it', async () => {
    const registry = new Registry<any>();
    registry.setContentType(Registry.OPENMETRICS_CONTENT_TYPE);
    const app = await start(registry);
    for (const _ of [1, 2]) expect(await scrape(registry)).toContain('limit_storage_errors_total 0');
    await app.close();
    expect(registry.getMetricsAsArray()).toEqual([]);
  });

  it("uses the global registry by default, and leaves it to the next app with the user's metrics intact", async () => {
    const own = new Counter({ name: 'orders_total', help: 'Orders' });
    for (const _ of [1, 2]) {
      const app = await start();
      expect(await scrape(register)).toContain('limit_storage_up 1');
      await app.close();
      expect(register.getMetricsAsArray()).toEqual([own]);
    }
  });

  it('stops a second app from taking over the metrics of the first', async () => {
    const registry = new Registry();
    await (await start(registry)).take(1);
    await expect(start(registry)).rejects.toThrow('limit_decisions_total has already been registered');
    expect(await scrape(registry)).toContain('limit_decisions_total{limit="login",outcome="allowed"} 1');
  });

  it('refuses what is not a registry', () => {
    expect(() => LimitPrometheusModule.register({ registry: Registry as any })).toThrow(
      /LimitPrometheusModule.registry is .*expected prom-client's Registry/,
    );
  });
});

describe('LimitOtelModule', () => {
  class Reader extends MetricReader {
    protected async onForceFlush() {}
    protected async onShutdown() {}

    async read() {
      const { resourceMetrics, errors } = await this.collect();
      expect(errors).toEqual([]);
      return resourceMetrics.scopeMetrics.flatMap((scope) => scope.metrics);
    }

    async sample(name: string, labels = {}) {
      const { dataPoints } = (await this.read()).find(({ descriptor }) => descriptor.name === name)!;
      return dataPoints.find(({ attributes }) => JSON.stringify(attributes) === JSON.stringify(labels))
        ?.value;
    }
  }

  async function start() {
    const reader = new Reader();
    const meterProvider = new MeterProvider({ readers: [reader] });
    return {
      reader,
      app: await startApp({ options, imports: [LimitOtelModule.register({ meterProvider })] }),
    };
  }

  it('names each instrument, its kind and its unit', async () => {
    const { reader } = await start();
    const kindOf = (metric) =>
      metric.dataPointType === DataPointType.GAUGE ? 'gauge' : metric.isMonotonic ? 'counter' : 'up-down';
    const lines = (await reader.read()).map((each) => [
      each.descriptor.name,
      kindOf(each),
      each.descriptor.unit,
    ]);
    expect(lines).toEqual([
      ['limit.decisions', 'counter', '{decision}'],
      ['limit.breaker.state', 'up-down', '{circuit}'],
      ['limit.breaker.calls', 'counter', '{call}'],
      ['limit.breaker.transitions', 'counter', '{transition}'],
      ['limit.breaker.in_flight', 'up-down', '{call}'],
      ['limit.breaker.queued', 'up-down', '{call}'],
      ['limit.breaker.open_keys', 'gauge', '{circuit}'],
      ['limit.breaker.latency', 'gauge', 's'],
      ['limit.storage.up', 'gauge', ''],
      ['limit.storage.errors', 'counter', '{error}'],
    ]);
  });

  it('follows what happens, and names no key', async () => {
    const { reader, app } = await start();
    const closed = { breaker: 'payments', state: 'closed' };
    expect(await reader.sample('limit.breaker.state', closed)).toBe(1);
    await work(app);

    expect(await reader.sample('limit.breaker.state', closed)).toBe(0);
    expect(await reader.sample('limit.decisions', { limit: 'login', outcome: 'refused' })).toBe(3);
    expect(await reader.sample('limit.breaker.in_flight', { breaker: 'search' })).toBe(1);
    expect(await reader.sample('limit.breaker.latency', { breaker: 'search', percentile: '99' })).toBeCloseTo(
      0.25,
    );
    expect(JSON.stringify(await reader.read())).not.toContain('secret');
  });

  it('stops observing when the app closes', async () => {
    const { reader, app } = await start();
    await app.take(1);
    await reader.read();
    await app.take(1);
    await app.close();
    expect(await reader.sample('limit.decisions', { limit: 'login', outcome: 'allowed' })).not.toBe(2);
  });

  it('finds a global provider that another module sets as it starts', async () => {
    const reader = new Reader();
    const onModuleInit = () => metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
    await startApp({
      imports: [LimitOtelModule.register()],
      providers: [{ provide: 'SDK', useValue: { onModuleInit, onModuleDestroy: () => metrics.disable() } }],
    });
    expect(await reader.sample('limit.storage.up')).toBe(1);
  });

  it('refuses what is not a provider', () => {
    expect(() => LimitOtelModule.register({ meterProvider: metrics.getMeter('app') as any })).toThrow(
      /LimitOtelModule.meterProvider is .*expected OpenTelemetry's MeterProvider/,
    );
  });
});
