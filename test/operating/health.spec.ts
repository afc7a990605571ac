import { Controller, Get, UseGuards } from '@nestjs/common';
import { HealthCheck, HealthCheckService, TerminusModule } from '@nestjs/terminus';
import { Clock, LimitHealth, RateLimit, Throttle } from 'nestjs-limit';
import { LimitPrometheusModule } from 'nestjs-limit/prometheus';
import { RedisStorage } from 'nestjs-limit/redis';
import { Registry } from 'prom-client';
import { eventually } from '../support/eventually.js';
import { startRedis } from '../support/redis.js';
import { act, closeApps, startApp, startDashboard, watch } from './apps.js';

@Controller('health')
class HealthController {
  constructor(
    private readonly terminus: HealthCheckService,
    private readonly limits: LimitHealth,
  ) {}

  @Get()
  @HealthCheck()
  check() {
    return this.terminus.check([() => this.limits.check()]);
  }
}

const start = (options = {}) =>
  startApp({ options, imports: [TerminusModule], controllers: [HealthController] });

async function healthOf({ url }) {
  const response = await fetch(`${url}/health`);
  return { code: response.status, ...((await response.json()) as any).details.limit };
}

afterEach(closeApps);

it('stays healthy with an open circuit, and names it', async () => {
  const app = await start({ breakers: { search: { minimumCalls: 1 } } });
  expect(await healthOf(app)).toEqual({ code: 200, status: 'up', storage: 'up', openCircuits: [] });
  await app.fail(3);
  await app.fail(1, 'search', 'one tenant');
  expect(await healthOf(app)).toEqual({ code: 200, status: 'up', storage: 'up', openCircuits: ['payments'] });
});

describe('when Redis becomes unavailable', () => {
  let redis;
  beforeEach(async () => void (redis = await startRedis()));
  afterEach(() => closeApps().finally(() => redis.stop()));

  const onRedis = () => ({
    storage: new RedisStorage(redis.url, { namespace: 'health', timeout: '10s' }),
    clock: new Clock(),
  });

  it('only an app that then denies calls is unhealthy, until Redis is back', async () => {
    const strict = { rate: '1/s', onStorageError: 'deny' };
    const apps = await Promise.all([
      start(onRedis()),
      start({ ...onRedis(), limits: { trial: { ...strict, dryRun: true } } }),
      start({ ...onRedis(), limits: { strict } }),
      start({ ...onRedis(), onStorageError: 'deny' }),
    ]);
    const expectHealth = (storage, codes) =>
      eventually(async () =>
        expect(await Promise.all(apps.map(healthOf))).toMatchObject(codes.map((code) => ({ code, storage }))),
      );

    await expectHealth('up', [200, 200, 200, 200]);
    await redis.kill();
    await expectHealth('down', [200, 200, 503, 503]);
    await redis.restart();
    await expectHealth('up', [200, 200, 200, 200]);
  });

  it('a limit that a selector makes up counts too, in health and among the slots', async () => {
    @Controller()
    @UseGuards(Throttle)
    class Exports {
      @Get('export') @RateLimit(() => ({ maxConcurrent: 2, onStorageError: 'deny' })) run() {
        return registry.metrics();
      }
    }
    const registry = new Registry();
    const imports = [TerminusModule, LimitPrometheusModule.register({ registry })];
    const app = await startApp({ options: onRedis(), imports, controllers: [HealthController, Exports] });
    expect(await (await fetch(`${app.url}/export`)).text()).toMatch(
      /^limit_slots_in_use\{.*Exports.run.*\} 1$/m,
    );
    await redis.kill();
    await eventually(async () => expect(await healthOf(app)).toMatchObject({ code: 503 }));
  });

  it('the metrics and the dashboard say so, and an action is refused', async () => {
    const registry = new Registry();
    const [here] = await Promise.all([
      startDashboard({ options: onRedis(), imports: [LimitPrometheusModule.register({ registry })] }),
      startDashboard({ options: onRedis() }),
    ]);
    const { views } = await watch(here);
    await eventually(() => expect(views.at(-1)).toMatchObject({ replicas: 2, storage: { isUp: true } }));

    await redis.kill();
    await here.take(1);
    await eventually(() =>
      expect(views.at(-1)).toMatchObject({
        storage: { kind: 'redis', isUp: false },
        changes: expect.arrayContaining([expect.objectContaining({ to: 'down' })]),
      }),
    );
    expect(await registry.metrics()).toMatch(/^limit_storage_up 0$/m);
    await eventually(async () =>
      expect(await registry.metrics()).toMatch(/^limit_storage_errors_total [1-9]/m),
    );
    expect((await act(here, { kind: 'breaker', name: 'payments', action: 'reset' })).status).toBe(503);
  });
});
