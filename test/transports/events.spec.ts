import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { applyDecorators, Controller, UseGuards, UseInterceptors } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ClientProxyFactory, EventPattern, MessagePattern, Payload, Transport } from '@nestjs/microservices';
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  CircuitBreaker,
  CircuitBreakerInterceptor,
  CircuitBreakers,
  Clock,
  type DropEvent,
  LimitEvents,
  type LimitModuleOptions,
  Pace,
  RateLimit,
  RateLimitDecision,
  RateLimiters,
  RateLimitException,
  Throttle,
} from 'nestjs-limit';
import { RedisStorage } from 'nestjs-limit/redis';
import { firstValueFrom, timeout } from 'rxjs';
import { assemble, HOST, later } from '../guard/rig.js';
import { eventually } from '../support/eventually.js';
import { freePort, startRedis } from '../support/redis.js';

const tenant = (_, context) => context.switchToRpc().getData().tenant;
const cost = (_, context) => context.switchToRpc().getData().cost ?? 1;
const upTo = (count: number) => Array.from({ length: count }, (_, id) => id);

const limited = (...names: string[]) => applyDecorators(UseGuards(Throttle), RateLimit(...names));
const behind = (...names: string[]) =>
  UseInterceptors(...names.map((name) => CircuitBreakerInterceptor.for(name)));

/** A TCP microservice with one event handler under these decorators, from the outermost. */
async function start(
  options: LimitModuleOptions,
  decorators: any[],
  work = (_decision): unknown => undefined,
) {
  const handled: { id: number; tenant: string }[] = [];
  @Controller()
  class Jobs {
    @EventPattern('job')
    @applyDecorators(...decorators.toReversed())
    async job(@Payload() event, @RateLimitDecision() decision) {
      handled.push(event);
      await work(decision);
    }
    @MessagePattern('either') @UseGuards(Throttle) @RateLimit({ rate: '1/s', key: 'global' }) either(
      @Payload() event,
    ) {
      handled.push(event);
    }
    @MessagePattern('ping') ping() {
      return 'pong';
    }
  }
  const settings = { transport: Transport.TCP as const, options: { host: HOST, port: await freePort() } };
  const { AppModule, appOptions, ...observed } = assemble(options, { controllers: [Jobs] });
  const app = await NestFactory.createMicroservice(AppModule, { ...appOptions, ...settings });
  const client = ClientProxyFactory.create(settings);
  later(() => app.close());
  later(() => client.close());
  await app.listen();
  await client.connect();
  const drops: DropEvent[] = [];
  app.get(LimitEvents).drops$.subscribe((drop) => drops.push(drop));

  return {
    ...observed,
    app,
    drops,
    breaker: (name: string) => app.get(CircuitBreakers).get(name),
    used: async (name: string, key = 'global') => (await app.get(RateLimiters).get(name).peek(key)).used,
    ran: (key = 'a') => handled.filter(({ tenant }) => tenant === key).map(({ id }) => id),
    /** Resolves once the events have arrived. */
    async emit(ids: number[], fields: object = {}, pattern = 'job') {
      for (const id of ids) client.emit(pattern, { id, tenant: 'a', ...fields });
      await firstValueFrom(client.send('ping', {}));
    },
  };
}

describe('an event whose key function fails', () => {
  it.each([
    ['throws', () => JSON.parse('{')],
    ['rejects', async () => JSON.parse('{')],
  ])('is not billed by an earlier guard if it %s', async (_, key) => {
    const limits = { quota: { rate: '100/month', key: 'global' as const }, broken: { rate: '1/s', key } };
    const app = await start({ limits }, [UseGuards(Throttle.for('quota'), Throttle.for('broken'))]);
    await app.emit([0]);
    expect([app.ran(), await app.used('quota')]).toEqual([[], 0]);
  });
});

it('awaits a subscriber who stores the events that are dropped as the app closes', async () => {
  const app = await start({ limits: { mail: { rate: '1/h', key: tenant } } }, [limited('mail')]);
  const stored: unknown[] = [];
  app.app.get(LimitEvents).drops$.subscribe(async ({ data }) => stored.push(await sleep(50, data)));
  await app.emit(upTo(2));
  await app.app.close();

  expect(stored).toMatchObject([{ id: 1 }]);
});

describe('an event whose key comes late', () => {
  async function startWithSlowFirst() {
    let answer;
    const first = new Promise((resolve) => (answer = resolve));
    const key = (_, context) => (context.switchToRpc().getData().id === 0 ? first : 'a');
    const app = await start({ limits: { mail: { rate: '100/s', key } } }, [limited('mail')]);
    await app.emit(upTo(4));
    return { app, answer };
  }

  it('keeps its place', async () => {
    const { app, answer } = await startWithSlowFirst();
    answer('a');
    await app.emit([4]);
    expect(app.ran()).toEqual(upTo(5));
  });

  it('is awaited, with those behind it, by an app that closes', async () => {
    const { app, answer } = await startWithSlowFirst();
    setTimeout(() => answer('a'), 100);
    await app.app.close();
    expect(app.ran()).toEqual(upTo(4));
  });

  it('holds up the later ones for a second at most', async () => {
    const { app, answer } = await startWithSlowFirst();
    await app.clock.advance(999);
    expect(app.ran()).toEqual([]);
    await app.clock.advance(1);
    answer('a');
    await app.emit([4]);
    expect(app.ran()).toEqual([1, 2, 3, 0, 4]);
  });
});

describe('an event that a limit turns away', () => {
  it('runs later, in order, at the rate, and with nothing in the log', async () => {
    const app = await start({ limits: { mail: { rate: '10/s', key: 'global' } } }, [limited('mail')]);
    await app.emit(upTo(50));
    await app.clock.advance(2050);
    expect(app.ran()).toEqual(upTo(30));

    await app.emit(upTo(100).slice(50));
    await app.clock.advance(7000);
    expect([app.ran(), app.warnings, app.errors]).toEqual([upTo(100), [], []]);
  });

  it('is held though its handler is a @MessagePattern', async () => {
    const app = await start({}, []);
    await app.emit(upTo(3), {}, 'either');
    await app.clock.advance(2000);

    expect(app.ran()).toEqual(upTo(3));
  });

  it('holds up the cheaper events of its key, and no other key', async () => {
    const app = await start({ limits: { mail: { rate: '5/s', key: tenant, cost } } }, [limited('mail')]);
    await app.emit([0, 1], { cost: 4 });
    await app.emit([2]);
    await app.emit([0], { tenant: 'b' });
    expect([app.ran(), app.ran('b')]).toEqual([[0], [0]]);

    await app.clock.advance(1000);
    expect(app.ran()).toEqual([0, 1, 2]);
  });

  it("does not stall its sender's connection, however many are held", async () => {
    const app = await start({ limits: { mail: { rate: '1/h', key: tenant } } }, [limited('mail')]);
    await app.emit(upTo(1100));
    await app.emit([0], { tenant: 'b' });

    expect([app.ran(), app.ran('b'), app.drops]).toEqual([[0], [0], []]);
  });

  it('costs a few decisions, however many keys wait for one shared limit', async () => {
    const limits = { all: { rate: '10/s', key: 'global' as const }, each: { rate: '10/s', key: tenant } };
    const app = await start({ limits }, [limited('all', 'each')]);
    let refusals = 0;
    app.app.get(LimitEvents).refusals$.subscribe(() => refusals++);
    await Promise.all(upTo(100).map((key) => app.emit([0], { tenant: `t${key}` })));
    await app.clock.advance(9100);

    expect(upTo(100).flatMap((key) => app.ran(`t${key}`))).toHaveLength(100);
    expect(refusals).toBeLessThan(200);
  });

  it('takes a slot as soon as one is free', async () => {
    const limits = { one: { maxConcurrent: 1, key: 'global' as const } };
    const app = await start({ limits }, [limited('one')], () => sleep(1));
    await app.emit(upTo(20));

    await eventually(() => expect(app.ran()).toEqual(upTo(20)));
    await eventually(async () => (await app.used('one')) === 0);
  });

  it('does not overtake the events that have lost their slots behind a slow guard', async () => {
    const waiting: (() => void)[] = [];
    const untilAllHaveCome = () =>
      new Promise<boolean>((resolve) => {
        if (waiting.push(() => resolve(true)) === 3) waiting.forEach((resume) => resume());
      });
    const limits = { one: { maxConcurrent: 1, key: 'global' as const } };
    const app = await start({ limits }, [UseGuards({ canActivate: untilAllHaveCome }), limited('one')]);
    await app.emit(upTo(3));

    await eventually(() => expect(app.ran()).toHaveLength(3));
    expect(app.ran()).toEqual(upTo(3));
  });

  it("takes its slot anew behind the app's own slow guard", async () => {
    const slow = UseGuards({ canActivate: () => sleep(5, true) });
    const limits = { one: { maxConcurrent: 1, key: 'global' as const } };
    let [running, most] = [0, 0];
    const work = async () => {
      most = Math.max(most, ++running);
      await sleep(10);
      running--;
    };
    const app = await start({ limits }, [slow, limited('one')], work);
    await app.emit(upTo(6));

    await eventually(() => expect(app.ran()).toEqual(upTo(6)));
    await eventually(async () => (await app.used('one')) === 0);
    expect(most).toBe(1);
  });

  it('waits for a lookup that has failed', async () => {
    let isDown = true;
    const lookup = async () => (isDown ? Promise.reject(new Error('down')) : undefined);
    const app = await start({ limits: { plan: { rate: '100/month', key: tenant, lookup } } }, [
      limited('plan'),
    ]);
    await app.emit(upTo(5));
    isDown = false;

    await eventually(() => app.clock.advance(5000).then(() => expect(app.ran()).toEqual(upTo(5))));
    expect(await app.used('plan', 'a')).toBe(5);
  });

  it('is dropped if it can never pass, and holds up nothing', async () => {
    const app = await start({ limits: { mail: { rate: '5/s', key: tenant, cost } } }, [limited('mail')]);
    await app.emit([0], { cost: 6 });
    await app.emit([1]);

    expect(app.ran()).toEqual([1]);
    expect(app.drops).toMatchObject([{ name: 'mail', handler: 'Jobs.job', reason: 'never-passes' }]);
    expect(app.warnings).toEqual([expect.stringContaining('cost more than it ever allows')]);
  });

  it('is dropped, reported and not billed if the app closes first', async () => {
    const limits = { quota: { rate: '100/month', key: 'global' as const } };
    const app = await start({ limits, breakers: { db: {} } }, [limited('quota'), behind('db')]);
    await app.breaker('db').force('open', '1h');
    await app.emit(upTo(5));
    expect(await app.used('quota')).toBe(0);
    await app.app.close();

    expect(app.drops).toMatchObject(upTo(5).map((id) => ({ name: 'db', reason: 'shutdown', data: { id } })));
    expect(app.warnings.at(-1)).toMatch(/the app is closing.*Dropped: 5$/);
    expect([app.ran(), app.errors]).toEqual([[], []]);
  });
});

describe('an event that a breaker turns away', () => {
  const impatient = { intercept: (_, next) => next.handle().pipe(timeout(1)) };

  it.each([
    ['the interceptor', () => [behind('db')]],
    ['the inner of two interceptors', () => [behind('single', 'db')]],
    ["the interceptor, within the app's own timeout", () => [behind('db'), UseInterceptors(impatient)]],
    ['@CircuitBreaker', () => [CircuitBreaker('db')]],
  ])('runs once, in order, when the circuit of %s closes', async (_, decorators) => {
    const app = await start({ breakers: { db: {}, single: { maxConcurrent: 1 } } }, decorators());
    await app.breaker('db').force('open', '1h');
    await app.emit(upTo(20));
    await sleep(5);
    expect([app.ran(), app.breaker('single').stats().inFlight]).toEqual([[], 0]);

    await app.breaker('db').reset();
    await eventually(() => expect(app.ran()).toEqual(upTo(20)));
  });

  it.each([0, 3])('takes its turn in a bulkhead with a queue of %i', async (maxQueued) => {
    const app = await start({ breakers: { db: { maxConcurrent: 2, maxQueued } } }, [behind('db')], () =>
      sleep(1),
    );
    await app.emit(upTo(30));

    await eventually(() => expect(app.ran()).toEqual(upTo(30)));
    expect(app.errors).toEqual([]);
  });

  it('keeps to its rate afterwards, is billed once, and leaks no slot', async () => {
    const key = 'global' as const;
    const limits = {
      mail: { rate: '5/s', key },
      quota: { rate: '100/month', key },
      ten: { maxConcurrent: 10, key },
    };
    const app = await start({ limits, breakers: { db: {} } }, [
      limited('mail', 'quota', 'ten'),
      behind('db'),
    ]);
    await app.breaker('db').force('open', '10s');
    await app.emit(upTo(20));
    await app.clock.advance(9999);
    expect([await app.used('quota'), await app.used('ten')]).toEqual([0, 0]);

    await app.clock.advance(1);
    await eventually(() => expect(app.ran()).toEqual(upTo(5)));
    await app.clock.advance(3000);
    await eventually(async () => (await app.used('ten')) === 0);
    expect([app.ran(), await app.used('quota')]).toEqual([upTo(20), 20]);
  });

  it('settles the charge that stands, with a Decision from before it was held', async () => {
    const limits = { quota: { rate: '100/month', key: 'global' as const } };
    const decorators = [limited('quota'), CircuitBreaker('db')];
    const app = await start({ limits, breakers: { db: {} } }, decorators, (decision) => decision.settle(7));
    await app.breaker('db').force('open', '1s');
    await app.emit([0]);
    await app.clock.advance(1000);

    await eventually(async () => expect(await app.used('quota')).toBe(7));
  });

  it('is held by the key of its @Pace', async () => {
    const pace = Pace('mail', { key: (event) => event.tenant });
    const app = await start({ limits: { mail: { rate: '1/s', maxWait: 0 } } }, [pace]);
    await app.emit(upTo(5));
    await app.emit([0], { tenant: 'b' });
    expect([app.ran(), app.ran('b')]).toEqual([[0], [0]]);

    await app.clock.advance(4000);
    expect([app.ran(), app.errors]).toEqual([upTo(5), []]);
  });

  it.each([behind('db'), CircuitBreaker('db')])(
    'is not run again once its handler has begun',
    async (decorator) => {
      const app = await start({ breakers: { db: {} } }, [decorator], () => {
        throw new RateLimitException('partner', 1000);
      });
      await app.emit([0, 1]);
      await app.clock.advance(60_000);

      expect(app.ran()).toEqual([0, 1]);
    },
  );
});

describe('events on Redis', () => {
  let redis;
  beforeAll(async () => void (redis = await startRedis()));
  afterAll(() => redis.stop());
  const onRedis = (limits) => ({
    clock: new Clock(),
    storage: new RedisStorage(redis.url, { namespace: randomUUID() }),
    limits,
  });

  it('keep their order, and are billed once, whatever they cost', async () => {
    const limits = {
      mail: { rate: '500/s', burst: 10, key: tenant, cost },
      quota: { rate: '999/month', key: tenant },
    };
    const app = await start(onRedis(limits), [limited('mail', 'quota')]);
    await Promise.all(upTo(60).map((id) => app.emit([id], { cost: id % 3 === 0 ? 7 : 1 })));

    await eventually(() => expect(app.ran()).toEqual(upTo(60)));
    await eventually(async () => expect(await app.used('quota', 'a')).toBe(60));
  });

  it('share one slot', async () => {
    const app = await start(onRedis({ one: { maxConcurrent: 1, key: 'global' } }), [limited('one')], () =>
      sleep(1),
    );
    await app.emit(upTo(40));

    await eventually(() => expect(app.ran()).toEqual(upTo(40)));
    await eventually(async () => (await app.used('one')) === 0);
  });
});
