import { Controller, Get, Injectable, UseGuards, UseInterceptors } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import {
  CircuitBreaker,
  CircuitBreakerInterceptor,
  LimitModule,
  Pace,
  RateLimit,
  RateLimiters,
  Throttle,
} from 'nestjs-limit';
import { moduleOf, startApp } from './apps.js';

function controllerWith(...decorators) {
  @Controller()
  class Orders {
    @Get()
    list() {}
  }
  for (const decorate of decorators) decorate(Orders);
  return Orders;
}

const controllers = [controllerWith(UseGuards(Throttle))];
const faultsOf = (metadata) => startApp(metadata).catch(({ message }) => message.split('\n  - '));

describe('the options', () => {
  @Injectable()
  class Settings {
    rate = '1/h';
  }

  @Injectable()
  class LimitSettings {
    constructor(private readonly settings: Settings) {}

    async createLimitOptions() {
      return { limits: { default: { rate: this.settings.rate } } };
    }
  }

  const providers = [Settings, LimitSettings];
  const imports = [moduleOf({ providers, exports: providers })];

  it.each([
    [
      'useFactory',
      { inject: [Settings], useFactory: async ({ rate }) => ({ limits: { default: { rate } } }) },
    ],
    ['useClass', { useClass: LimitSettings }],
    ['useExisting', { useExisting: LimitSettings }],
  ])('can come from %s, and reach a module that imports nothing', async (_, source) => {
    const { get } = await startApp({
      imports: [moduleOf({ controllers }), LimitModule.forRootAsync({ imports, ...source })],
    });
    expect([await get(), await get()]).toEqual([200, 429]);
  });

  it('need a source in forRootAsync', () => {
    expect(() => LimitModule.forRootAsync({ imports })).toThrow('needs useFactory, useClass or useExisting');
  });

  it("that cannot be fetched stop start-up with the factory's own error", async () => {
    const useFactory = () => Promise.reject(new Error('The vault is sealed'));
    await expect(
      startApp({ imports: [LimitModule.forRootAsync({ useFactory })], controllers }),
    ).rejects.toThrow('The vault is sealed');
  });

  it('can be left out, and the environment and the storage are logged in one line', async () => {
    const { lines } = await startApp({ imports: [LimitModule.forRoot()] });
    expect(lines).toEqual(["Environment 'test', memory storage"]);
  });

  it('of the chosen environment are the ones in force', async () => {
    const limits = { default: { rate: '1/h' } };
    const environments = { test: { enabled: false }, production: { limits: { default: { burst: '2' } } } };
    const { get, lines } = await startApp({
      imports: [LimitModule.forRoot({ limits, environments, environment: 'production', trustProxy: 0 })],
      controllers,
    });
    expect([await get(), await get(), await get()]).toEqual([200, 200, 429]);
    expect(lines).toEqual(["Environment 'production', memory storage"]);
  });
});

describe('start-up stops', () => {
  @Injectable()
  class Payments {
    @CircuitBreaker('payments', { fallback: 'chargeLatr' })
    async charge() {}
  }

  @Injectable()
  class Labels {
    @Pace('carrier')
    async print() {}
  }

  it('with one error for the options, every environment and the decorators', async () => {
    const options = {
      limits: { login: { rate: '5' } },
      environments: { staging: {}, production: { breakers: { bank: { openFor: 'soon' } } } },
    };
    const faults = await faultsOf({
      imports: [LimitModule.forRoot(options)],
      controllers: [controllerWith(UseGuards(Throttle), RateLimit('logn'))],
      providers: [Payments],
    });
    expect(faults).toEqual([
      'Invalid nestjs-limit settings:',
      "limits.login.rate is '5': a rate needs a period, such as '5/s'",
      expect.stringContaining("environments.production.breakers.bank.openFor is 'soon': expected a duration"),
      "Orders.@RateLimit is 'logn': no such limit is declared; the limits are 'login'",
      "Payments.charge.@CircuitBreaker.fallback is 'chargeLatr': Payments has no such method",
      expect.stringContaining("Payments.charge.@CircuitBreaker is 'payments': no such breaker is declared"),
    ]);
  });

  it('if a decorator names a limit that another environment lacks', async () => {
    const environments = { test: { limits: { carrier: { rate: '1/s', queue: 5 } } }, production: {} };
    expect(await faultsOf({ imports: [LimitModule.forRoot({ environments })], providers: [Labels] })).toEqual(
      [
        expect.any(String),
        expect.stringContaining(
          "Labels.print.@Pace is 'carrier': in the environment 'production', no such limit",
        ),
      ],
    );
  });

  it('for a bad option even if the module is disabled', async () => {
    const imports = [LimitModule.forRoot({ enabled: false, limits: { a: { rate: '0/s' } } })];
    await expect(startApp({ imports })).rejects.toThrow("limits.a.rate is '0/s'");
  });

  it.each([
    ['Throttle', { controllers }],
    ['Throttle.for', { controllers: [controllerWith(UseGuards(Throttle.for('login')))] }],
    ['a global Throttle', { providers: [{ provide: APP_GUARD, useClass: Throttle }] }],
    ['the interceptor', { controllers: [controllerWith(UseInterceptors(CircuitBreakerInterceptor))] }],
    [
      'a named interceptor',
      { controllers: [controllerWith(UseInterceptors(CircuitBreakerInterceptor.for('a')))] },
    ],
  ])('and names the import that %s lacks', async (_, metadata) => {
    await expect(startApp(metadata)).rejects.toThrow('LimitModule.forRoot(), imported by your root module');
  });

  it('if the module is imported without forRoot', async () => {
    await expect(startApp({ imports: [LimitModule], controllers })).rejects.toThrow(
      'LimitModule is imported without forRoot() or forRootAsync()',
    );
  });

  it.each([
    ['with options', LimitModule.forRoot()],
    ['bare', LimitModule],
  ])('if a feature module imports it again, %s', async (_, again) => {
    const imports = [LimitModule.forRoot(), moduleOf({ imports: [again], controllers })];
    await expect(startApp({ imports })).rejects.toThrow('Import LimitModule.forRoot() once');
  });
});

test('two modules may import the result of one forRoot', async () => {
  const shared = LimitModule.forRoot({ limits: { default: { rate: '1/h' } } });
  const { app, get } = await startApp({ imports: [shared, moduleOf({ imports: [shared], controllers })] });
  await app.get(RateLimiters).get('default').block('127.0.0.1', '1h');
  expect(await get()).toBe(429);
});
