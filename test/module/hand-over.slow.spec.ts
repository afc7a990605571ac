import { expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { setTimeout as sleep } from 'node:timers/promises';
import { LimitEvents, RateLimiters } from 'nestjs-limit';
import { RedisStorage } from 'nestjs-limit/redis';
import { serve } from '../guard/rig.js';
import { freePort } from '../support/redis.js';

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
  const { app, limiter } = await serve({ storage, limits }, { providers: [Billing] });
  await limiter('quota').take('ann', { cost: 7 });
  await app.close();

  expect(steps).toEqual(['stored 7', 'last hook', 'stored 2']);
});
