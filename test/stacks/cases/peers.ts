import { deepEqual, equal, match } from 'node:assert/strict';
import { it } from 'node:test';
import { Controller, Get, UseInterceptors } from '@nestjs/common';
import Redis from 'ioredis';
import { CircuitBreakerInterceptor, CircuitBreakers, LimitHealth, LimitModule } from 'nestjs-limit';
import { LimitDashboardModule } from 'nestjs-limit/dashboard';
import { LimitOtelModule } from 'nestjs-limit/otel';
import { LimitPrometheusModule } from 'nestjs-limit/prometheus';
import { RedisStorage } from 'nestjs-limit/redis';
import { Registry } from 'prom-client';
import { throwError } from 'rxjs';
import { afterTest, eventually, GLOBAL_GUARD, moduleOf, NEST, repeat, serve, takeErrors } from './apps.js';

@Controller()
class Orders {
  @Get() @UseInterceptors(CircuitBreakerInterceptor) list() {
    return throwError(() => new Error('down'));
  }
}

async function startReplica(client) {
  const registry = new Registry();
  const imports = [
    LimitModule.forRoot({
      storage: new RedisStorage(client, { namespace: `${NEST}-peers`, timeout: '10s' }),
      limits: { default: { rate: '3/h' } },
      breakers: { 'Orders.list': { minimumCalls: 1 } },
    }),
    LimitPrometheusModule.register({ registry }),
    LimitOtelModule.register(),
    LimitDashboardModule.register({ path: 'limits', unprotected: true }),
  ];
  return {
    registry,
    ...(await serve(moduleOf({ imports, controllers: [Orders], providers: [GLOBAL_GUARD] }))),
  };
}

void it('shares limits and circuits, and reports them, on the lowest version of every peer', async () => {
  const client = new Redis(process.env.REDIS_URL!);
  afterTest(() => client.disconnect());
  const [one, two, other] = await repeat(3, () => startReplica(client));

  deepEqual([await one.get(), await two.get()], [500, 500]);
  equal(takeErrors(/^down$/), 2);
  await eventually(() => other.app.get(CircuitBreakers).get('Orders.list').state === 'open');
  deepEqual([await other.get(), await one.get()], [503, 429]);
  equal((await one.app.get(LimitHealth).check()).limit.status, 'up');
  match(await one.registry.metrics(), /limit_decisions_total\{limit="default",outcome="refused"\} 1/);
  equal(await one.get('/limits'), 200);
});
