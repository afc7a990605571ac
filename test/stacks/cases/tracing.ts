import { spans } from './tracer.js';
import { deepEqual, equal, ok } from 'node:assert/strict';
import { it } from 'node:test';
import { Controller, Get, Scope, UseGuards, UseInterceptors } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import {
  AssumeCovered,
  CircuitBreaker,
  CircuitBreakerInterceptor,
  CircuitBreakers,
  LimitModule,
  RateLimit,
  RateLimiters,
  Throttle,
} from 'nestjs-limit';
import { eventually, moduleOf, repeat, serve, takeErrors } from './apps.js';

/** Another library's decorator, whose wrappers all have one name. */
const Logged = (): MethodDecorator => (_, __, descriptor: PropertyDescriptor) => {
  const original = descriptor.value;
  descriptor.value = function logged(...args) {
    return original.apply(this, args);
  };
};

for (const scope of [Scope.DEFAULT, Scope.REQUEST]) {
  /** What ends each call of `slot`. */
  const running: ((_?: unknown) => void)[] = [];

  @Controller({ scope })
  @UseInterceptors(CircuitBreakerInterceptor)
  class Orders {
    @Get('fail') fail() {
      throw new Error('down');
    }
    @Get('first') @Logged() first() {}
    @Get('second') @Logged() second() {}
    @Get('own') @CircuitBreaker({ minimumCalls: 1 }) async own() {
      throw new Error('down');
    }
    @Get('each') @UseGuards(Throttle) @RateLimit('each') each() {}
    @Get('slot') @UseGuards(Throttle) @RateLimit('slot') async slot() {
      await new Promise((resolve) => running.push(resolve));
    }
    @Get('late') @RateLimit('late') @AssumeCovered() late() {}
  }

  async function start(providers: object[] = []) {
    const limits = LimitModule.forRoot({
      limits: {
        each: { rate: '1/h', key: 'global', perHandler: true },
        slot: { maxConcurrent: 1 },
        late: { rate: '1/h', key: ({ user }) => user },
      },
      breakers: { 'Orders.fail': { minimumCalls: 1 } },
    });
    const started = await serve(moduleOf({ imports: [limits], controllers: [Orders], providers }));
    return {
      ...started,
      breakers: started.app.get(CircuitBreakers),
      limiters: started.app.get(RateLimiters),
    };
  }
  const controller = `a ${Scope[scope].toLowerCase()}-scoped controller`;

  void it(`keeps the names and settings of the breakers of ${controller}`, async () => {
    spans.reset();
    const { get, breakers } = await start();
    deepEqual(await repeat(2, () => get('/fail')), [500, 503]);
    deepEqual(await repeat(2, () => get('/own')), [500, 503]);
    equal(takeErrors(/^down$/), 2);
    await breakers.get('Orders.second').force('open', '1h');
    deepEqual([await get('/first'), await get('/second')], [200, 503]);
    ok(
      spans.getFinishedSpans().some(({ name }) => name === 'fail'),
      'the handler is traced',
    );
  });

  void it(`keeps the perHandler keys of ${controller}`, async () => {
    const { get, limiters } = await start();
    deepEqual(await repeat(2, () => get('/each')), [200, 429]);
    equal((await limiters.get('each').peek('Orders.each:global')).remaining, 0);
  });

  void it(`holds and frees a slot of ${controller}`, async () => {
    const { get } = await start();
    for (const _ of ['held', 'held again']) {
      const first = get('/slot');
      const finish = await eventually(() => running.pop() ?? false);
      equal(await get('/slot'), 429);
      finish();
      equal(await first, 200);
    }
  });

  void it(`leaves a limit of ${controller} to a global Throttle.for`, async () => {
    let users = 0;
    const authenticate = {
      canActivate: (context) => Boolean((context.switchToHttp().getRequest().user = `user${++users}`)),
    };
    const { get } = await start([
      { provide: APP_GUARD, useClass: Throttle },
      { provide: APP_GUARD, useValue: authenticate },
      { provide: APP_GUARD, useClass: Throttle.for('late') },
    ]);
    deepEqual(await repeat(2, () => get('/late')), [200, 200]);
  });
}
