import 'reflect-metadata';
import { afterAll, afterEach, beforeAll, describe, expect, it } from '@jest/globals';
import { Controller, type ExecutionContext, Get, InternalServerErrorException, Module } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { randomUUID } from 'node:crypto';
import { Clock, LimitStorage, MemoryStorage } from 'nestjs-limit';
import { RedisStorage } from 'nestjs-limit/redis';
import { ManualClock } from 'nestjs-limit/testing';
import { eventually } from '../support/eventually.js';
import { startProxy } from '../support/proxy.js';
import { startRedis } from '../support/redis.js';
import { compileSamples, loadSamples } from './samples.js';

// The rules of start-up are strictest there.
process.env.NODE_ENV = 'production';

const DAY = 86_400_000;
const database = { plans: new Map<string, { calls: number; billedFrom: Date }>(), reads: 0, isDown: false };

class Accounts {
  async planOf(accountId: string) {
    database.reads++;
    if (database.isDown) throw new Error('The database is down');
    return database.plans.get(accountId);
  }

  async savePlan(accountId: string, calls: number) {
    database.plans.set(accountId, { ...database.plans.get(accountId)!, calls });
  }
}

@Module({ providers: [Accounts], exports: [Accounts] })
class AccountsModule {}

class ApiKeyGuard {
  canActivate(context: ExecutionContext) {
    const request = context.switchToHttp().getRequest();
    request.user = { accountId: request.headers['x-api-key'] };
    return true;
  }
}

@Controller()
class Reports {
  @Get('reports')
  list() {}

  @Get('broken')
  broken() {
    throw new InternalServerErrorException();
  }
}

let guide: Record<string, any>;
let redis: Awaited<ReturnType<typeof startRedis>>;
let link: Awaited<ReturnType<typeof startProxy>>;
const closers: (() => unknown)[] = [];

beforeAll(async () => {
  redis = await startRedis();
  link = await startProxy(redis);
  process.env.REDIS_URL = link.url;
  const samples = await compileSamples('docs/guides/sell-plans.md');
  guide = await loadSamples(samples, { Accounts, AccountsModule, ApiKeyGuard });
}, 90_000);

afterEach(async () => {
  link.restore();
  for (const close of closers.splice(0)) await close();
  Object.assign(database, { reads: 0, isDown: false });
});

afterAll(async () => {
  await link.stop();
  await redis.stop();
});

function signUp(calls: number, billedFrom = new Date(Date.now() - 3 * DAY)): string {
  const accountId = randomUUID();
  database.plans.set(accountId, { calls, billedFrom });
  return accountId;
}

/** The guide's app: on Redis, or in memory if there is a clock to move. */
async function startReplica(clock?: ManualClock) {
  const { PlansModule, UsageController, Billing } = guide;
  const builder = Test.createTestingModule({
    imports: [PlansModule, AccountsModule],
    controllers: [UsageController, Reports],
    providers: [Billing],
  });
  // A busy machine must not look like an outage.
  const storage = clock
    ? new MemoryStorage()
    : new RedisStorage(link.url, { namespace: 'api', timeout: '20s' });
  builder.overrideProvider(LimitStorage).useValue(storage);
  if (clock) builder.overrideProvider(Clock).useValue(clock);
  const app = (await builder.compile()).createNestApplication({ logger: false });
  closers.push(() => app.close());
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();
  const get = (accountId: string, path = 'reports') =>
    fetch(`${url}/${path}`, { headers: { 'x-api-key': accountId } });
  return {
    get,
    billing: app.get(Billing),
    usage: async (accountId: string): Promise<any> => (await get(accountId, 'usage')).json(),
    /** How many of that many calls at once are admitted. */
    admits: async (accountId: string, count: number) => {
      const responses = await Promise.all(Array.from({ length: count }, () => get(accountId)));
      return responses.filter(({ ok }) => ok).length;
    },
  };
}

describe('the guide to selling plans, through the calendar', () => {
  const at = (time: string) => new ManualClock(Date.parse(time));

  it('turns on the billing day, or on the last day of a shorter month, and invoices the period before', async () => {
    const clock = at('2030-02-27T09:00Z');
    const { admits, usage, billing, get } = await startReplica(clock);
    const ann = signUp(5, new Date('2030-01-31T09:00Z'));
    expect(await usage(ann)).toEqual({ limit: 5, used: 0, remaining: 5, renewsInSeconds: 86_400 });
    expect(await admits(ann, 8)).toBe(5);
    expect((await get(ann)).headers.get('retry-after')).toBe('86400');
    expect(await usage(ann)).toMatchObject({ used: 5, remaining: 0 });

    await clock.advance(DAY);
    expect(await admits(ann, 2)).toBe(2);
    expect(await usage(ann)).toMatchObject({ used: 2, renewsInSeconds: 31 * 86_400 });
    expect(await billing.callsToInvoice(ann)).toBe(5);

    await clock.advance(31 * DAY);
    expect(await billing.callsToInvoice(ann)).toBe(2);
    await clock.advance(30 * DAY);
    expect(await billing.callsToInvoice(ann)).toBe(0);
  });

  it('gives the declared limit to a customer with no plan, and nothing to a suspended one', async () => {
    const { admits, usage } = await startReplica(at('2030-01-31T00:00Z'));
    expect(await usage('nobody')).toEqual({ limit: 100, used: 0, remaining: 100, renewsInSeconds: 86_400 });
    expect(await admits(signUp(0), 1)).toBe(0);
  });

  it('bills neither a call that another limit refused nor one that failed', async () => {
    const clock = at('2030-01-10T00:00Z');
    const { admits, usage, get } = await startReplica(clock);
    const [ann, bob] = [signUp(1000), signUp(1000)];
    expect(await admits(ann, 55)).toBe(50);
    await clock.advance('1s');
    expect((await get(bob, 'broken')).status).toBe(500);
    await eventually(async () => expect(await usage(bob)).toMatchObject({ used: 0 }));
    expect(await usage(ann)).toMatchObject({ used: 50 });
  });

  it('asks the database once a minute, and keeps the plan and the period while it is down', async () => {
    const clock = at('2030-01-31T23:59Z');
    const { admits, usage } = await startReplica(clock);
    const ann = signUp(30, new Date('2030-01-15'));
    expect([await admits(ann, 20), database.reads]).toEqual([20, 1]);

    database.isDown = true;
    await clock.advance('2 min');
    expect([await admits(ann, 20), database.reads]).toEqual([10, 2]);
    expect(await usage(signUp(30))).toMatchObject({ code: 'LOOKUP_UNAVAILABLE' });
  });
});

describe('the guide to selling plans, with two replicas on Redis', () => {
  const startBoth = () => Promise.all([startReplica(), startReplica()]);

  it('shares a quota, and keeps what was spent when the plan changes', async () => {
    const [one, other] = await startBoth();
    const ann = signUp(8);
    const admitted = await Promise.all([one.admits(ann, 7), other.admits(ann, 7)]);
    expect(admitted[0] + admitted[1]).toBe(8);

    for (const [limit, remaining] of [
      [5, 0],
      [12, 4],
    ]) {
      await one.billing.changePlan(ann, limit);
      expect(await one.usage(ann)).toMatchObject({ limit, used: 8, remaining });
      await eventually(
        async () => expect(await other.usage(ann)).toMatchObject({ limit, used: 8, remaining }),
        { interval: 100 },
      );
    }
    expect(await other.admits(ann, 6)).toBe(4);
  });

  it('bills each call of an outage once, and writes no invoice during it', async () => {
    const [one, other] = await startBoth();
    const ann = signUp(1000);
    expect(await one.admits(ann, 3)).toBe(3);
    link.cut();
    expect([await one.admits(ann, 4), await other.admits(ann, 5)]).toEqual([4, 5]);
    await expect(one.billing.callsToInvoice(ann)).rejects.toThrow('Redis is unavailable');
    link.restore();

    const third = await startReplica();
    await eventually(async () => expect(await third.usage(ann)).toMatchObject({ used: 12 }), {
      interval: 100,
    });
    for (const close of closers.splice(0, 2)) await close();
    expect(await third.usage(ann)).toMatchObject({ used: 12 });
  });
});
