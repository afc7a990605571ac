import { describe, expect, it } from '@jest/globals';
import { Controller, Get, UseGuards, UseInterceptors } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import type { Response } from 'express';
import {
  CircuitBreaker,
  CircuitBreakerInterceptor,
  type LimitOptions,
  type LimitRequest,
  RateLimit,
  Throttle,
} from 'nestjs-limit';
import { LimitDashboardModule } from 'nestjs-limit/dashboard';
import { LimitOtelModule } from 'nestjs-limit/otel';
import { LimitPrometheusModule } from 'nestjs-limit/prometheus';
import { GLOBAL_GUARD, serve } from '../guard/rig.js';

const refundIf: LimitOptions['refundIf'] = (response: Response) => response.statusCode < 300;
const options = { limits: { one: { rate: '1/min', refundIf } }, breakers: { api: {} } };

function controllerWith(decorator: MethodDecorator) {
  @Controller()
  class Orders {
    @Get() @decorator async list() {}
  }
  return Orders;
}

describe('a configuration mistake', () => {
  it.each<[object, RegExp]>([
    [{ limits: { a: { limit: 5, ttl: 1000 } } }, /limits\.a\.ttl is 1000: .*rate: '5\/min'/],
    [{ breakers: { a: { fallback: 'spare' } } }, /breakers\.a\.fallback is 'spare': .*@CircuitBreaker/],
    [{ enviroments: {} }, /the fields are .*environments/],
    [{ environments: { test: { environment: 'a' } } }, /environments\.test\.environment is 'a': .*top/],
  ])('in the options %j is told its remedy', async (given, remedy) => {
    await expect(serve(given, {})).rejects.toThrow(remedy);
  });

  it.each<[string, MethodDecorator, RegExp]>([
    ['a rate for a name', RateLimit('5/min'), /write \{ rate: '5\/min' \}/],
    ["a named breaker's field", CircuitBreaker('api', { openFor: '1s' } as object), /module's breakers/],
    ['RateLimit as a guard', UseGuards(RateLimit), /not guards/],
    ['RateLimit() as a guard', UseGuards(RateLimit('one')), /not guards/],
    ['CircuitBreaker as an interceptor', UseInterceptors(CircuitBreaker), /are decorators/],
    ['CircuitBreaker() as an interceptor', UseInterceptors(CircuitBreaker('api')), /are decorators/],
  ])('on a handler stops start-up: %s', async (_, decorator, remedy) => {
    await expect(serve(options, { controllers: [controllerWith(decorator)] })).rejects.toThrow(remedy);
  });

  it.each([LimitDashboardModule, LimitPrometheusModule, LimitOtelModule])(
    'of importing %p bare stops start-up',
    async (module) => {
      await expect(serve({}, { imports: [module] })).rejects.toThrow(`${module.name}.register(`);
    },
  );

  it('of a dashboard with no LimitModule is told of forRoot', async () => {
    const imports = [LimitDashboardModule.register({ path: 'limits', unprotected: true })];
    await expect(Test.createTestingModule({ imports }).compile()).rejects.toThrow('LimitModule.forRoot()');
  });

  it('of reading the user before authentication is explained once', async () => {
    const controllers = [controllerWith(RateLimit(({ user }: LimitRequest) => user.plan))];
    const app = await serve(options, { controllers, providers: [GLOBAL_GUARD] });

    expect(await app.statuses(2)).toEqual([500, 500]);
    expect(app.warnings).toEqual([expect.stringMatching(/'Orders\.list'.*after your authentication/)]);
  });

  it('of listing only the test environment does not stop production', async () => {
    const environments = { test: { enabled: false } };
    const controllers = [controllerWith(RateLimit('one'))];
    const limits = { one: { rate: '1/min' } };
    const app = await serve(
      { limits, environments, environment: 'production', trustProxy: 0 },
      { controllers, providers: [GLOBAL_GUARD] },
    );

    expect(await app.statuses(2)).toEqual([200, 429]);
  });
});

describe('a unit test with no LimitModule', () => {
  @Controller()
  @UseGuards(Throttle.for('one'))
  @UseInterceptors(CircuitBreakerInterceptor.for('api'))
  class Reports {}

  const builder = () =>
    Test.createTestingModule({ controllers: [Reports] })
      .overrideInterceptor(CircuitBreakerInterceptor.for('api'))
      .useValue({});

  it('is told which guard it lacks', async () => {
    await expect(builder().compile()).rejects.toThrow("Throttle.for('one')");
  });

  it('can override a guard and an interceptor by their names', async () => {
    const module = await builder().overrideGuard(Throttle.for('one')).useValue({}).compile();
    expect(module.get(Reports)).toBeInstanceOf(Reports);
  });
});
