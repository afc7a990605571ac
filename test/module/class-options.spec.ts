import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Injectable } from '@nestjs/common';
import { CircuitBreaker, CircuitBreakers, Pace, RateLimit } from 'nestjs-limit';
import { GLOBAL_GUARD, serve } from '../guard/rig.js';

class Cautious {
  delay = 0;
  #asked = 0;
  constructor(private readonly retryable: string[]) {}
  get attempts() {
    return 4;
  }
  onlyIf(error) {
    return this.isKnown(error) && ++this.#asked < 9;
  }
  private isKnown({ message }) {
    return this.retryable.includes(message);
  }
}

class PerTenant {
  rate = '1/min';
  private readonly header = 'tenant';
  key({ headers }) {
    return headers[this.header];
  }
}

describe("options that are a class's instance", () => {
  it.each([
    ['write', 1],
    ['read', 4],
  ])('decide on the retries of a %s', async (message, attempts) => {
    let runs = 0;
    const work = () => (runs++, Promise.reject(new Error(message)));
    @Injectable()
    class Bank {
      @CircuitBreaker({ retry: new Cautious(['read']) }) async call() {
        return work();
      }
    }
    const { app } = await serve({ breakers: { bank: {} } }, { providers: [Bank] });
    await expect(app.get(Bank).call()).rejects.toThrow(message);
    const breaker = app.get(CircuitBreakers).get('bank');
    await expect(breaker.execute(work, { retry: new Cautious(['read']) })).rejects.toThrow(message);
    expect(runs).toBe(2 * attempts);
  });

  it('have their fallback called on themselves', async () => {
    class Stale {
      #answer = 'stale';
      fallback() {
        return this.#answer;
      }
    }
    const fail = () => Promise.reject(new Error('down'));
    @Injectable()
    class Bank {
      @CircuitBreaker(new Stale()) async call() {
        return fail();
      }
    }
    const { app } = await serve({ breakers: { bank: {} } }, { providers: [Bank] });
    expect(await app.get(Bank).call()).toBe('stale');
    expect(await app.get(CircuitBreakers).get('bank').execute(fail, new Stale())).toBe('stale');
  });

  it('serve as limits: inline, declared, under an environment and under an override', async () => {
    @Controller()
    class Shop {
      @Get() declared() {}
      @Get('inline') @RateLimit(new PerTenant()) inline() {}
      @Pace('paced') async notify() {}
    }
    class Paced {
      rate = '1/s';
      get queue() {
        return 1;
      }
    }
    const { statuses, limiter } = await serve(
      {
        limits: { default: new PerTenant(), paced: new Paced() },
        environments: { test: { limits: { default: { rate: '2/min' } } } },
      },
      { controllers: [Shop], providers: [GLOBAL_GUARD] },
    );
    for (const tenant of ['a', 'b']) {
      expect(await statuses(2, '/inline', { tenant })).toEqual([200, 429]);
      expect(await statuses(3, '/', { tenant })).toEqual([200, 200, 429]);
    }
    await limiter('default').override({ rate: '1/min' }, '1h');
    for (const tenant of ['c', 'd']) expect(await statuses(2, '/', { tenant })).toEqual([200, 429]);
  });

  it('keep the limits and environments that their getters build on', async () => {
    class Plans {
      lookup() {}
    }
    class Limits {
      default = { rate: '3/min' };
      private readonly plans = new Plans();
      constructor(private readonly config: { loginRate: string }) {}
      get login() {
        return { ...this.default, rate: this.config.loginRate, lookup: () => this.plans.lookup() };
      }
    }
    class Environments {
      test = { limits: { default: { rate: '2/min' } } };
      get development() {
        return { ...this.test, enabled: false };
      }
    }
    @Controller()
    class Shop {
      @Get() buy() {}
    }
    const limits: any = new Limits({ loginRate: '1/min' });
    const setup = { controllers: [Shop], providers: [GLOBAL_GUARD] };
    expect(await (await serve({ limits }, setup)).statuses(4)).toEqual([200, 200, 200, 429]);
    const { statuses } = await serve({ limits, environments: new Environments() as any }, setup);
    expect(await statuses(3)).toEqual([200, 200, 429]);
  });

  it.each([
    [{ maxConcurrent: 2, maxwaits: '1s' }, 'limits.base.maxwaits'],
    [{ key: () => 'all' }, 'limits.base.rate'],
  ])('never drop %p for a helper', async (base, field) => {
    class Limits {
      base = base;
      get login() {
        return { key: this.base.key, rate: '1/s' };
      }
    }
    await expect(serve({ limits: new Limits() as any }, {})).rejects.toThrow(field);
  });

  it('are refused for a slip, as a literal is', async () => {
    class Slips extends PerTenant {
      blokFor = '1h';
      skipif() {}
    }
    await expect(serve({ limits: { login: new Slips() } }, {})).rejects.toThrow(
      /blokFor is '1h'[^]*skipif is/,
    );
  });
});
