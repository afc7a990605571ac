import { describe, expect, it } from '@jest/globals';
import { Controller, Get, UseGuards } from '@nestjs/common';
import {
  type Decision,
  RateLimit,
  RateLimitDecision,
  RateLimiters,
  SkipRateLimit,
  Throttle,
} from 'nestjs-limit';
import { eventually } from '../support/eventually.js';
import { GLOBAL_GUARD, HOST, PLATFORMS, serve } from './rig.js';

describe.each(PLATFORMS)('on %s', (platform) => {
  /** One route with all the limits, whose handler settles its unnamed decision for 10. */
  function start(limits, options = {}) {
    @Controller()
    @UseGuards(Throttle)
    @RateLimit(...Object.keys(limits))
    class Routes {
      @Get() get(@RateLimitDecision() decision: Decision) {
        return decision;
      }
      @Get('settle') async settle(@RateLimitDecision() decision: Decision) {
        await decision.settle(10);
      }
    }
    return serve({ limits, ...options }, { platform, controllers: [Routes] });
  }

  describe('a limit with always', () => {
    @Controller()
    class Routes {
      @Get('plain') plain() {}
      @Get('own') @RateLimit('own') own() {}
      @Get('named') @RateLimit('quota') named() {}
      @Get('skipped') @SkipRateLimit() skipped() {}
      @Get('skipped-by-name') @SkipRateLimit('quota') skippedByName() {}
      @Get('for') @UseGuards(Throttle.for('own')) only() {}
    }
    const limits = {
      default: { rate: '9/h' },
      own: { rate: '1/h' },
      quota: { rate: '10/month', always: true },
    };

    it.each([
      ['plain', [1, 0, 1]],
      ['own', [0, 1, 1]],
      ['named', [0, 0, 1]],
      ['skipped', [0, 0, 0]],
      ['skipped-by-name', [1, 0, 0]],
    ])('applies beside the others of /%s', async (path, used) => {
      const app = await serve({ limits }, { platform, controllers: [Routes], providers: [GLOBAL_GUARD] });
      await app.get(`/${path}`);
      const decisions = await Promise.all(
        app.app
          .get(RateLimiters)
          .list()
          .map((limiter) => limiter.peek(HOST)),
      );
      expect(decisions.map((decision) => decision.used)).toEqual(used);
    });

    it('is not charged for a request that another limit refuses', async () => {
      const app = await serve({ limits }, { platform, controllers: [Routes], providers: [GLOBAL_GUARD] });
      expect(await app.statuses(3, '/own')).toEqual([200, 429, 429]);
      expect(await app.remaining('quota')).toBe(9);
    });

    it('is not what a handler settles, if the route has a rate of its own', async () => {
      const app = await start({
        tokens: { rate: '60000/day', cost: 2000 },
        quota: limits.quota,
        trial: { ...limits.quota, dryRun: true },
      });
      await app.get('/settle');
      expect(await Promise.all(['tokens', 'quota', 'trial'].map((name) => app.remaining(name)))).toEqual([
        59_990, 9, 9,
      ]);
    });

    it.each([
      ['skipped', { skipIf: () => true }, {}, 60_000],
      ['a dry run by an override', {}, { dryRun: true }, 59_990],
      ['a dry run by its lookup', { lookup: () => ({ dryRun: true }) }, {}, 59_990],
    ])('is not settled either while that rate is %s', async (_, fields, override, left) => {
      const app = await start({ tokens: { rate: '60000/day', cost: 2000, ...fields }, quota: limits.quota });
      await app.limiter('tokens').override(override, '1h');
      await app.get('/settle');
      expect([await app.remaining('tokens'), await app.remaining('quota')]).toEqual([left, 9]);
    });

    it('is what a handler settles beside a rate that is declared as a dry run', async () => {
      const app = await start({ trial: { rate: '50/day', dryRun: true }, quota: limits.quota });
      await app.get('/settle');
      expect([await app.remaining('trial'), await app.remaining('quota')]).toEqual([40, 0]);
    });

    it('is left alone by Throttle.for', async () => {
      @Controller()
      class Named {
        @Get() @UseGuards(Throttle.for('own')) named() {}
      }
      const app = await serve({ limits }, { platform, controllers: [Named] });
      await app.get();
      expect([await app.remaining('own'), await app.remaining('quota')]).toEqual([0, 10]);
    });
  });

  it("gives a lookup the client's key, without the handler's name", async () => {
    const asked: string[] = [];
    const lookup = async (key) => (asked.push(key), { rate: '2/h' });
    const app = await start({ api: { rate: '9/h', perHandler: true, key: () => 'team:7', lookup } });

    expect((await app.get()).body).toMatchObject({ key: 'Routes.get:team:7', limit: 2 });
    await app.get('/settle');
    expect(await app.remaining('api', 'Routes.get:team:7')).toBe(1);
    expect(asked).toEqual(['team:7']);
  });

  describe('an address in a key function', () => {
    const from = (address) => ({ 'x-forwarded-for': address });

    it("is the client's, if the key is the adapter's ip", async () => {
      const app = await start(
        { api: { rate: '9/h', key: ({ user, ip }) => user?.id ?? ip } },
        { trustProxy: 1 },
      );
      const limiters = app.app.get(RateLimiters);
      for (const [address, key] of [
        ['203.0.113.1', '203.0.113.1'],
        ['2001:db8::1', '2001:db8::/64'],
        ['64:ff9b::c633:6407', '198.51.100.7'],
      ]) {
        expect((await app.get('/', from(address))).body.key).toBe(key);
        expect(limiters.keyOfAddress(` ${address.toUpperCase()} `)).toBe(key);
      }
      expect(() => limiters.keyOfAddress('ann')).toThrow("takes an IPv4 or IPv6 address, but got 'ann'");
    });

    it('comes as the third argument', async () => {
      const key = (_request, _context, { address }) => `ann@${address}`;
      const app = await start({ api: { rate: '9/h', key } }, { trustProxy: 1, ipv6Subnet: 48 });
      expect((await app.get('/', from('2001:db8:1:2::1'))).body.key).toBe('ann@2001:db8:1::/48');
    });
  });

  describe('a dry run', () => {
    it('follows the settlement of the enforced limit, which the handler gets', async () => {
      const app = await start({
        real: { rate: '60000/day', cost: 2000 },
        trial: { rate: '30000/day', cost: 2000, dryRun: true },
      });
      await app.statuses(20, '/settle');
      expect([await app.remaining('real'), await app.remaining('trial')]).toEqual([59_800, 29_800]);
    });

    it.each([
      ['key', ({ user }) => user.id],
      ['key', () => Promise.reject(new Error('down'))],
      ['cost', () => -1],
      ['skipIf', () => JSON.parse('{')],
    ])('whose %s fails lets the request pass, with a warning', async (field, reader) => {
      const app = await start({
        real: { rate: '2/h' },
        trial: { rate: '1/h', dryRun: true, [field]: reader },
      });
      expect(await app.statuses(3)).toEqual([200, 200, 429]);
      expect(app.warnings).toEqual([expect.stringContaining("the dry run 'trial' failed")]);
    });
  });

  describe("the drafts' headers", () => {
    it.each([
      [{ rate: '5/min' }, 'q=5;w=60', 'a=4;w=48'],
      [{ rate: '10000/h' }, 'q=10000;w=3600', 'a=9999;w=3600'],
      [{ rate: '1/s', burst: 100 }, 'q=1;w=1', 'a=99;w=99'],
      [{ rate: '10/min', algorithm: 'fixed-window' }, 'q=10;w=60', 'a=9;w=60'],
      [{ rate: '10/month' }, 'q=10;w=2678400', 'a=9;w=2678400'],
      [{ maxConcurrent: 3 }, 'q=3;qu="concurrent-requests"', 'a=2'],
    ])('promise no more than %j sustains', async (login, policy, balance) => {
      const { headers } = await (await start({ login }, { headers: ' Draft-12' })).get();
      expect(headers).toMatchObject({
        'ratelimit-policy': `"login";${policy}`,
        ratelimit: `"login";${balance}`,
      });
    });

    it('are not sent for a key with no limit', async () => {
      const app = await start(
        { api: { rate: '1/month', lookup: () => false } },
        { headers: 'draft-12,x-ratelimit' },
      );
      expect(Object.keys((await app.get()).headers).filter((name) => name.includes('ratelimit'))).toEqual([]);
    });
  });
});

it("gives a refreshed key's slots to those who wait under perHandler", async () => {
  let [maxConcurrent, running] = [1, 0];
  let finish;
  const finished = new Promise((resolve) => (finish = resolve));
  @Controller()
  @UseGuards(Throttle)
  class Exports {
    @Get() run() {
      running++;
      return finished;
    }
  }
  let asked = 0;
  const key = () => (asked++, 'ann');
  const slots = { maxConcurrent, maxWait: '1h', perHandler: true, key, lookup: () => ({ maxConcurrent }) };
  const { get, limiter } = await serve({ limits: { default: slots } }, { controllers: [Exports] });
  const answers = [get(), get(), get()];
  try {
    await eventually(() => asked === 3 && running === 1);
    maxConcurrent = 3;
    await limiter('default').refresh('ann');
    await eventually(() => running === 3, { timeout: 2000 });
  } finally {
    finish();
  }
  expect((await Promise.all(answers)).map(({ status }) => status)).toEqual([200, 200, 200]);
});
