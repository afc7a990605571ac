import { describe, expect, it } from '@jest/globals';
import { Test } from '@nestjs/testing';
import { setTimeout as sleep } from 'node:timers/promises';
import { CircuitBreaker, CircuitBreakers, LimitModule, Pace, RateLimiters } from 'nestjs-limit';
import { RedisStorage } from 'nestjs-limit/redis';
import { namespace, useRedis } from '../fleet/replicas.js';
import { eventually } from '../support/eventually.js';
import { compile, DOWN, resultOf } from './app.js';

const redis = useRedis();

let callsPaced = 0;

class Webhooks {
  @CircuitBreaker('hooks', { key: (host?: string) => host })
  @Pace('hooks', { cost: () => (callsPaced++, 1) })
  async send(_host?: string) {
    return { callsPaced };
  }
}

async function startReplica() {
  const limitModule = LimitModule.forRoot({
    storage: new RedisStorage(redis.url, { namespace, timeout: '10s' }),
    limits: { hooks: { algorithm: 'leaky-bucket', rate: '1/s', maxWait: '1 min' } },
    // A probe's lease is two seconds.
    breakers: { hooks: { minimumCalls: 1, quorum: 1, openFor: 100, timeout: '1s', sharedKeys: true } },
  });
  return (await compile(Test.createTestingModule({ imports: [limitModule], providers: [Webhooks] }))).init();
}

describe.each([undefined, 'shop.example'])("the fleet's circuit for the key %s", (host) => {
  it('closes after one probe that waits five seconds for its pace, while all replicas keep calling', async () => {
    callsPaced = 0;
    const apps = await Promise.all([startReplica(), startReplica()]);
    const breakers = apps.map((app) => app.get(CircuitBreakers).get('hooks', host));
    const states = () => breakers.map(({ state }) => state);
    await Promise.all(breakers.map((breaker) => resultOf(breaker.execute(() => Promise.reject(DOWN)))));
    await eventually(async () => expect((await breakers[0].fleetStats()).replicas).toBe(2));
    const limiter = apps[0].get(RateLimiters).get('hooks');
    for (let taken = 0; taken < 6; taken++) void resultOf(limiter.acquire('global'));

    let first: unknown;
    let made = 0;
    while (!first && made < 200) {
      void resultOf(apps[made++ % 2].get(Webhooks).send(host)).then((result) => {
        if (result !== 'CIRCUIT_OPEN') first ??= result;
      });
      await sleep(100);
    }
    expect(first).toEqual({ callsPaced: 1 });
    await eventually(() => expect(states()).toEqual(['closed', 'closed']));
  }, 40_000);
});
