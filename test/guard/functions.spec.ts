import { describe, expect, it } from '@jest/globals';
import { Controller, ForbiddenException, Get, Query, UseGuards } from '@nestjs/common';
import {
  type Decision,
  LimitEvents,
  type LimitOptions,
  RateLimit,
  RateLimitDecision,
  type RefusalEvent,
  SkipRateLimit,
  Throttle,
} from 'nestjs-limit';
import { GLOBAL_GUARD, HOST, type Platform, PLATFORMS, serve } from './rig.js';

@Controller()
@UseGuards(Throttle)
class Routes {
  @Get() @RateLimit('other', 'tested') get() {}
}

const serveLimit = (tested: LimitOptions, platform?: Platform) =>
  serve({ limits: { tested, other: { rate: '100/min' } } }, { platform, controllers: [Routes] });

function boom(): never {
  throw new Error('boom');
}

describe.each(PLATFORMS)("a limit's functions on %s", (platform) => {
  it('give the key and the cost, from the request and its context', async () => {
    const key = async ({ headers }, context) => `${context.getHandler().name}/${headers.user}`;
    const app = await serveLimit({ rate: '5/min', key, cost: ({ query }) => Number(query.cost) }, platform);

    expect(await app.statuses(3, '/?cost=2', { user: 'ann' })).toEqual([200, 200, 429]);
    expect(await app.statuses(1, '/?cost=0', { user: 'ann' })).toEqual([200]);
    expect(await app.statuses(1, '/?cost=5', { user: 'bob' })).toEqual([200]);
    expect(await app.remaining('tested', 'get/ann')).toBe(1);
  });

  it('skip the one limit', async () => {
    const app = await serveLimit({ rate: '1/min', skipIf: ({ headers }) => 'internal' in headers }, platform);

    expect(await app.statuses(2, '/', { internal: 'yes' })).toEqual([200, 200]);
    expect(await app.statuses(2)).toEqual([200, 429]);
    expect(await app.remaining('other')).toBe(97);
  });

  it('choose a limit by name, inline or by default', async () => {
    const plans = { pro: 'pro', custom: { rate: '3/min' } };
    @Controller()
    class Plans {
      @Get() @RateLimit(async ({ query }) => plans[query.plan!]) get() {}
    }
    const limits = { default: { rate: '1/min' }, pro: { rate: '2/min' } };
    const app = await serve({ limits }, { platform, controllers: [Plans], providers: [GLOBAL_GUARD] });

    expect(await app.statuses(2)).toEqual([200, 429]);
    expect(await app.statuses(3, '/?plan=pro')).toEqual([200, 200, 429]);
    expect(await app.statuses(4, '/?plan=custom')).toEqual([200, 200, 200, 429]);
  });
});

describe('a function that goes wrong', () => {
  it.each<[string, string, () => unknown, RegExp]>([
    ['key', 'throws', boom, /boom/],
    ['key', 'rejects', async () => boom(), /boom/],
    ['key', 'gives an object', () => ({ id: 1 }), /TypeError.*key must be.*an object/],
    ['key', 'gives NaN', () => NaN, /TypeError.*key must be.*NaN/],
    ['cost', 'throws', boom, /boom/],
    ['cost', 'gives -1', () => -1, /RangeError.*cost must be.*-1/],
    ['cost', 'gives nothing', () => undefined, /RangeError.*cost must be.*undefined/],
    ['skipIf', 'throws', boom, /boom/],
  ])('fails that one request and spends nothing: %s %s', async (field, _, goWrong, logged) => {
    const good = { key: HOST, cost: 1, skipIf: false }[field];
    const app = await serveLimit({ rate: '1/min', [field]: ({ query }) => (query.bad ? goWrong() : good) });

    expect(await app.statuses(1, '/?bad=1')).toEqual([500]);
    expect(app.errors).toEqual([expect.stringMatching(logged)]);
    expect(await app.remaining('other')).toBe(100);
    expect(await app.statuses(2)).toEqual([200, 429]);
  });

  it.each<[string, () => any, RegExp]>([
    ['throws', boom, /boom/],
    ['gives an unknown name', () => 'gold', /'gold'.*the limits are 'default'/],
    ['gives a bad limit', () => ({ rate: 5 }), /Plans\.get\.rate is 5/],
    ['gives a number', () => 5, /Plans\.get is 5/],
  ])('fails that one request if it is a selector that %s', async (_, goWrong, logged) => {
    @Controller()
    class Plans {
      @Get() @RateLimit(({ query }) => (query.bad ? goWrong() : undefined)) get() {}
    }
    const limits = { default: { rate: '1/min' } };
    const app = await serve({ limits }, { controllers: [Plans], providers: [GLOBAL_GUARD] });

    expect(await app.statuses(1, '/?bad=1')).toEqual([500]);
    expect(app.errors).toEqual([expect.stringMatching(logged)]);
    expect(await app.statuses(2)).toEqual([200, 429]);
  });

  it('keeps the status of an HttpException', async () => {
    const app = await serveLimit({ rate: '1/min', key: () => Promise.reject(new ForbiddenException()) });

    expect(await app.statuses(1)).toEqual([403]);
  });

  it('warns once of a selector that chose nothing where there is no default', async () => {
    @Controller()
    class Plans {
      @Get() @RateLimit(() => undefined) get() {}
    }
    const app = await serve({}, { controllers: [Plans], providers: [GLOBAL_GUARD] });

    expect(await app.statuses(2)).toEqual([200, 200]);
    expect(app.warnings).toEqual([expect.stringMatching(/'Plans\.get' chose no limit/)]);
  });
});

describe('the guard', () => {
  it.each<[string, LimitOptions, string[]]>([
    ['at once on memory', { key: () => 'key', cost: () => 1, skipIf: () => false }, ['true', 'threw']],
    ['with a promise after an async function', { key: async () => 'key' }, ['promise', 'promise']],
  ])('answers %s', async (_, fields, expected) => {
    const answers: string[] = [];
    class Watched extends Throttle {
      override canActivate(context) {
        const index = answers.push('threw') - 1;
        const answer = super.canActivate(context);
        answers[index] = typeof answer === 'boolean' ? String(answer) : 'promise';
        return answer;
      }
    }
    @Controller()
    class Plain {
      @Get() @UseGuards(Watched) @RateLimit(() => 'tested', { rate: '9/min' }) get() {}
    }
    const app = await serve({ limits: { tested: { rate: '1/min', ...fields } } }, { controllers: [Plain] });

    expect(await app.statuses(2)).toEqual([200, 429]);
    expect(answers).toEqual(expected);
  });

  it('blocks a key after a refusal, and no longer for further ones', async () => {
    const app = await serveLimit({ rate: '1/s', blockFor: '1 min' });

    expect(await app.statuses(2)).toEqual([200, 429]);
    await app.clock.advance('59s');
    expect(await app.get()).toMatchObject({ status: 429, headers: { 'retry-after': '1' } });
    await app.clock.advance('1s');
    expect(await app.statuses(1)).toEqual([200]);
  });

  it("reports a dry run's refusals, and neither holds a request nor shows in its headers", async () => {
    const app = await serveLimit({ rate: '1/min', maxWait: '1 min', dryRun: true });
    const refusals: RefusalEvent[] = [];
    app.app.get(LimitEvents).refusals$.subscribe((refusal) => refusals.push(refusal));

    expect(await app.statuses(2)).toEqual([200, 200]);
    expect(await app.get()).toMatchObject({ status: 200, headers: { 'x-ratelimit-remaining': '97' } });
    expect(refusals).toMatchObject([{ name: 'tested', key: HOST, dryRun: true }]);
  });
});

describe.each(PLATFORMS)('@RateLimitDecision on %s', (platform) => {
  @Controller()
  @UseGuards(Throttle.for('calls'), Throttle)
  @RateLimit('tokens')
  class Model {
    @Get()
    async ask(@RateLimitDecision('tokens') decision: Decision, @Query('used') used: string) {
      await decision.settle(Number(used));
      return decision;
    }

    @Get('least')
    least(@RateLimitDecision() decision: Decision) {
      return decision;
    }

    @Get('skipped')
    @SkipRateLimit()
    async skipped(@RateLimitDecision('tokens') decision: Decision) {
      await decision.settle(5);
      return { allowed: decision.allowed, remaining: String(decision.remaining) };
    }
  }
  const limits = { calls: { rate: '10/min' }, tokens: { rate: '1000/min', cost: 100 } };
  const start = () => serve({ limits }, { platform, controllers: [Model] });

  it('gives the named decision, whose settle refunds or leaves a debt', async () => {
    const app = await start();

    expect((await app.get('/?used=30')).body).toEqual({
      allowed: true,
      name: 'tokens',
      key: HOST,
      limit: 1000,
      remaining: 900,
      used: 100,
      degraded: false,
      retryAfterMs: 0,
      resetAfterMs: 6000,
      waitedMs: 0,
    });
    expect(await app.remaining('tokens')).toBe(970);
    await app.get('/?used=1870');
    expect(await app.get()).toMatchObject({ status: 429, headers: { 'retry-after': '60' } });
  });

  it('gives the one with the least left, of any guard, if it has no name', async () => {
    expect((await (await start()).get('/least')).body).toMatchObject({ name: 'calls', remaining: 9 });
  });

  it('gives a decision that can be settled where the limit was skipped', async () => {
    const app = await start();

    expect((await app.get('/skipped')).body).toEqual({ allowed: true, remaining: 'Infinity' });
    expect(await app.remaining('tokens')).toBe(1000);
  });
});
