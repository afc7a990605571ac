import { deepEqual, equal } from 'node:assert/strict';
import { it } from 'node:test';
import { Controller, Get, Global, Inject, Module } from '@nestjs/common';
import { CircuitBreakers, LimitModule, RateLimiters } from 'nestjs-limit';
import { RedisStorage } from 'nestjs-limit/redis';
import { eventually, GLOBAL_GUARD, moduleOf, NEST, outcomeOf, retryOnce, serve } from './apps.js';

for (const hook of ['onModuleDestroy', 'beforeApplicationShutdown', 'onApplicationShutdown']) {
  void it(`lets ${hook} wait and retry, in the root module and in a global one`, async () => {
    const outcomes: unknown[] = [];
    class User {
      @Inject(RateLimiters) limiters;
      @Inject(CircuitBreakers) breakers;

      async [hook]() {
        // The app is closed once more after the test.
        if (outcomes.length === 4) return;
        const limiter = this.limiters.get('paced');
        outcomes.push(
          await outcomeOf(
            limiter
              .acquire('a')
              .then(() => limiter.acquire('a'))
              .then(() => 'waited'),
          ),
        );
        outcomes.push(await outcomeOf(retryOnce(this.breakers)));
      }
    }
    @Global()
    @Module({})
    class Early extends User {}
    const limits = LimitModule.forRoot({
      storage: new RedisStorage(process.env.REDIS_URL!, { namespace: NEST + hook, timeout: '10s' }),
      onStorageError: 'deny',
      limits: { paced: { rate: '20/s', burst: 1 } },
      breakers: { flaky: {} },
    });
    @Module({ imports: [Early, limits] })
    class Root extends User {}

    await (await serve(Root)).app.close();
    deepEqual(outcomes, ['waited', 'done', 'waited', 'done']);
  });
}

@Controller()
class Orders {
  @Get() list() {}
}

/** Closes an app while its guard holds a request, and gives that request's status. */
async function closeWhileHolding(rate, hooks: (held: () => Promise<unknown>) => object) {
  let held;
  const imports = [LimitModule.forRoot({ limits: { default: { rate, burst: 1, queue: 5, key: 'global' } } })];
  const providers = [GLOBAL_GUARD, { provide: 'hooks', useValue: hooks(() => held) }];
  const { app, get } = await serve(moduleOf({ imports, providers, controllers: [Orders] }));
  const limiter = app.get(RateLimiters).get('default');
  await get();
  const { resetAfterMs } = await limiter.peek('global');
  held = get();
  await eventually(async () => (await limiter.peek('global')).resetAfterMs > resetAfterMs);
  await app.close();
  return held;
}

void it('answers a held request when the server closes', async () => {
  equal(await closeWhileHolding('3/min', () => ({})), 503);
});

void it('does not let a long wait hold up a hook that awaits it', async () => {
  equal(await closeWhileHolding('1/h', (held) => ({ onModuleDestroy: held })), 503);
});
