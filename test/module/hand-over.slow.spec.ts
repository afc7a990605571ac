import { expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { setTimeout as sleep } from 'node:timers/promises';
import { LimitEvents, RateLimiters } from 'nestjs-limit';
import { RedisStorage } from 'nestjs-limit/redis';
import { later, serve } from '../guard/rig.js';
import { eventually } from '../support/eventually.js';
import { freePort, startRedis } from '../support/redis.js';

it("awaits a subscriber who stores unsent usage, before the app's connections close and after its last hook", async () => {
  const steps: string[] = [];
  @Injectable()
  class Billing {
    constructor(
      events: LimitEvents,
      private readonly limiters: RateLimiters,
    ) {
      events.unsent$.subscribe(async ({ usage }) => {
        await sleep(50);
        steps.push(`stored ${usage.map(({ amount }) => amount).join()}`);
      });
    }
    async onApplicationShutdown() {
      steps.push('last hook');
      await this.limiters.get('quota').take('ann', { cost: 2 });
    }
  }
  const storage = new RedisStorage(`127.0.0.1:${await freePort()}`, { namespace: 'billing' });
  const limits = { quota: { rate: '100/month' } };
  const { close, limiter } = await serve({ storage, limits }, { providers: [Billing] });
  await limiter('quota').take('ann', { cost: 7 });
  await close();

  expect(steps).toEqual(['stored 7', 'last hook', 'stored 2']);
});

it('still sends a block to a storage that comes during the last hooks, but no usage that the app was handed', async () => {
  const port = await freePort();
  const optionsOf = () => ({
    storage: new RedisStorage(`127.0.0.1:${port}`, { namespace: 'billing' }),
    limits: { quota: { rate: '100/month' } },
  });
  const options = optionsOf();
  class SlowHook {
    async onApplicationShutdown() {
      const redis = await startRedis({ port });
      later(() => redis.stop());
      await eventually(() => !options.storage.status.outage$.value);
    }
  }
  const { close, limiter } = await serve(options, { providers: [SlowHook] });
  await limiter('quota').take('ann', { cost: 7 });
  await limiter('quota').block('ann', '1h');
  await close();

  const next = await serve(optionsOf(), {});
  expect(await next.limiter('quota').peek('ann')).toMatchObject({ allowed: false, used: 0, degraded: false });
});
