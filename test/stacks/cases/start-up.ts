import { deepEqual, rejects } from 'node:assert/strict';
import { it } from 'node:test';
import { Controller, Get, Inject, Injectable, Scope, UseGuards, UseInterceptors } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { CircuitBreakerInterceptor, LimitModule, RateLimit, Throttle } from 'nestjs-limit';
import { GLOBAL_GUARD, logged, moduleOf, serve, takeErrors } from './apps.js';

@Controller()
class Shop {
  @Get() @RateLimit({ rate: '1/h' }) buy() {}
}

const appOf = (metadata, options = {}) =>
  moduleOf({ imports: [LimitModule.forRoot(options)], controllers: [Shop], ...metadata });

void it('names the request-scoped provider behind the options', async () => {
  @Injectable({ scope: Scope.REQUEST })
  class Tenant {}
  @Injectable()
  class Plans {
    constructor(@Inject(Tenant) readonly tenant: Tenant) {}
  }
  const imports = [moduleOf({ providers: [Tenant, Plans], exports: [Plans] })];
  const limits = LimitModule.forRootAsync({ imports, inject: [Plans], useFactory: () => ({}) });
  await rejects(
    serve(appOf({ imports: [limits], providers: [GLOBAL_GUARD] })),
    /Plans, which injects Tenant/,
  );
  takeErrors(/request-scoped/);
});

void it('stops for a route with no guard, but not under a wrapper or in an application context', async () => {
  await rejects(serve(appOf({})), /'Shop\.buy' has a @RateLimit that no Throttle applies/);

  @Injectable()
  class Wrapper {
    constructor(@Inject(Throttle) readonly throttle: Throttle) {}
    canActivate(context) {
      return this.throttle.canActivate(context);
    }
  }
  @Controller()
  @UseGuards(Wrapper)
  class Wrapped extends Shop {}
  const { get, warnings } = await serve(appOf({ controllers: [Wrapped] }));
  deepEqual([await get(), await get(), warnings], [200, 429, []]);
  await (await NestFactory.createApplicationContext(appOf({}), logged().options)).close();
});

void it('stops for an interceptor on a plain service', async () => {
  @Injectable()
  class Mailer {
    @UseInterceptors(CircuitBreakerInterceptor) send() {}
  }
  await rejects(serve(appOf({ providers: [Mailer, GLOBAL_GUARD] })), /'Mailer\.send'.*@CircuitBreaker/);
});

void it("takes the adapter's own proxy setting for an answer", async () => {
  const deployed = () => appOf({ providers: [GLOBAL_GUARD] }, { environment: 'production' });
  await rejects(serve(deployed()), /trustProxy/);
  await serve(deployed(), (app) => app.set('trust proxy', 1));
});
