import { describe, expect, it } from '@jest/globals';
import { Controller, forwardRef, Get, Inject, Injectable, Module, Scope } from '@nestjs/common';
import { LazyModuleLoader, ModuleRef, ModulesContainer, REQUEST } from '@nestjs/core';
import { Test } from '@nestjs/testing';
import { setTimeout } from 'node:timers/promises';
import { CircuitBreaker, LimitModule } from 'nestjs-limit';
import { eventually } from '../support/eventually.js';
import { appOf, captureWarnings, compile, DOWN, OPENING, resultOf, resultsOf, serverOf } from './app.js';

/** A new class each time, since a method warns only once. */
function newPayments() {
  class Payments {
    @CircuitBreaker()
    async charge(): Promise<unknown> {
      throw DOWN;
    }
  }
  return Payments;
}

function moduleOf(...providers) {
  @Module({ providers, exports: providers })
  class Feature {}
  return Feature;
}

const SCOPES = { singleton: Scope.DEFAULT, request: Scope.REQUEST, transient: Scope.TRANSIENT };

describe.each(Object.keys(SCOPES))('a %s provider', (name) => {
  it.each<[string, (type) => any]>([
    ['useClass', (type) => ({ useClass: type })],
    ['useFactory', (type) => ({ useFactory: () => new type() })],
    ['a slow useFactory', (type) => ({ useFactory: () => setTimeout(20, new type()) })],
  ])('from %s has one circuit for all its instances, with no init()', async (_, recipe) => {
    const { app } = await appOf({
      providers: [{ provide: 'it', scope: SCOPES[name], ...recipe(newPayments()) }],
    });
    expect(await resultsOf(async () => (await app.resolve('it')).charge())).toEqual(OPENING);
  });

  it('from a slow useFactory is protected where it is injected', async () => {
    const type = newPayments();
    const { app } = await appOf({
      providers: [
        { provide: 'it', scope: SCOPES[name], useFactory: () => setTimeout(20, new type()) },
        { provide: 'user', inject: ['it'], useFactory: (payments) => ({ payments }) },
      ],
    });
    const { payments } = await app.resolve('user');
    expect(await resultsOf(() => payments.charge())).toEqual(OPENING);
  });
});

describe('a factory', () => {
  it('is left as it is when it makes a singleton', async () => {
    const type = newPayments();
    const useFactory = () => new type();
    const { app } = await appOf({ providers: [{ provide: 'it', useFactory }] });
    const providers = [...app.get(ModulesContainer).values()].flatMap(
      (module) => module.providers.get('it') ?? [],
    );
    expect(providers.map(({ metatype }) => metatype === useFactory)).toEqual([true]);
  });

  it('is protected when a dependency makes it request-scoped', async () => {
    const type = newPayments();
    const { app } = await appOf({
      providers: [{ provide: 'it', inject: [REQUEST], useFactory: () => new type() }],
    });
    expect(await resultsOf(async () => (await app.resolve('it')).charge())).toEqual(OPENING);
  });

  it.each([0, 20])(
    'that takes %i ms gives a protected instance to another factory during start-up',
    async (ms) => {
      const type = newPayments();
      const early = { provide: 'early', inject: ['it'], useFactory: (it) => resultsOf(() => it.charge()) };
      const { app } = await appOf({
        providers: [early, { provide: 'it', useFactory: () => setTimeout(ms, new type()) }],
      });
      expect(app.get('early')).toEqual(OPENING);
    },
  );
});

describe('a protected method', () => {
  it('is protected in a useValue provider, for the app that took it last', async () => {
    const payments = new (newPayments())();
    for (let apps = 0; apps < 2; apps++) {
      await appOf({ providers: [{ provide: 'it', useValue: payments }] });
      expect(await resultsOf(() => payments.charge())).toEqual(OPENING);
    }
  });

  it('shares nothing between two apps', async () => {
    const type = newPayments();
    const [one, other] = [await appOf({ providers: [type] }), await appOf({ providers: [type] })];
    expect(await resultsOf(() => one.app.get(type).charge())).toEqual(OPENING);
    expect(await resultsOf(() => other.app.get(type).charge())).toEqual(OPENING);
  });

  it('is protected in what ModuleRef creates', async () => {
    const { app } = await appOf({});
    const payments = await app.get(ModuleRef, { strict: false }).create(newPayments());
    expect(await resultsOf(() => payments.charge())).toEqual(OPENING);
  });

  it('is protected in providers that inject each other', async () => {
    class Egg extends newPayments() {
      constructor(@Inject(forwardRef(() => Hen)) readonly hen: any) {
        super();
      }
    }
    class Hen {
      constructor(@Inject(forwardRef(() => Egg)) readonly egg: any) {}
    }
    const { app } = await appOf({ providers: [Egg, Hen] });
    expect(await resultsOf(() => app.get(Hen).egg.charge())).toEqual(OPENING);
  });

  it('is protected when a factory calls it during start-up', async () => {
    const type = newPayments();
    const early = { provide: 'early', inject: [type], useFactory: (it) => resultsOf(() => it.charge()) };
    const { app } = await appOf({ imports: [moduleOf(type, early)] });
    expect(app.get('early')).toEqual(OPENING);
  });

  it("can supply the module's options, unprotected until they are known", async () => {
    const [type, warnings] = [newPayments(), captureWarnings()];
    const limitModule = LimitModule.forRootAsync({
      imports: [moduleOf(type)],
      inject: [type],
      useFactory: (payments) =>
        payments.charge().catch(() => ({ breakers: { default: { minimumCalls: 3 } } })),
    });
    const app = await compile(Test.createTestingModule({ imports: [limitModule] }));
    expect(warnings).toEqual([expect.stringContaining("'Payments.charge' runs unprotected")]);
    expect(await resultsOf(() => app.get(type).charge())).toEqual(OPENING);
  });

  it('adds nothing that shows to its instance', async () => {
    const type = newPayments();
    const { app } = await appOf({ providers: [type] });
    expect(Reflect.ownKeys({ ...app.get(type) })).toEqual([]);
  });

  it('sees its own request, in the fallback too, while all requests share the circuit', async () => {
    const failers: (() => void)[] = [];
    @Injectable({ scope: Scope.REQUEST })
    class Profile {
      constructor(@Inject(REQUEST) private readonly request: any) {}

      @CircuitBreaker({ fallback: 'cached' })
      async load(): Promise<unknown> {
        await new Promise<void>((resolve) => failers.push(resolve));
        throw new Error(this.request.url);
      }

      cached(error: Error) {
        return [error.message, this.request.url];
      }
    }
    @Controller()
    class Profiles {
      constructor(private readonly profile: Profile) {}

      @Get(':user')
      show() {
        return this.profile.load();
      }
    }
    const { get, breakers } = await serverOf('Express', { controllers: [Profiles], providers: [Profile] });
    const paths = ['/ann', '/bo', '/cy'];
    const bodies = Promise.all(paths.map(async (path) => (await get(path)).json()));
    await eventually(() => expect(failers).toHaveLength(3));
    for (const fail of failers) fail();
    expect(await bodies).toEqual(paths.map((path) => [path, path]));
    expect(breakers.get('Profile.load').state).toBe('open');
  });
});

describe('a lazy module', () => {
  async function load(provider, options?) {
    const rig = await appOf({}, options);
    await rig.app.init();
    return { ...rig, lazy: await rig.app.get(LazyModuleLoader).load(() => moduleOf(provider)) };
  }

  it('has its breakers once it is loaded', async () => {
    const type = newPayments();
    const { lazy, breakers } = await load(type);
    expect(breakers.get('Payments.charge').state).toBe('closed');
    expect(await resultsOf(() => lazy.get(type).charge())).toEqual(OPENING);
  });

  it("keeps its decorator's fields under the module's entry of the same name", async () => {
    class Reports {
      @CircuitBreaker({ minimumCalls: 1, openFor: '1s' })
      async build() {
        throw DOWN;
      }
    }
    const { lazy } = await load(Reports, { breakers: { 'Reports.build': { openFor: '7s' } } });
    await resultOf(lazy.get(Reports).build());
    await expect(lazy.get(Reports).build()).rejects.toMatchObject({ retryAfterMs: 7000 });
  });

  it('cannot protect what its factories give, and warns of that', async () => {
    const [type, warnings] = [newPayments(), captureWarnings()];
    const { lazy } = await load({ provide: 'it', useFactory: () => new type() });
    expect(await resultsOf(() => lazy.get('it').charge())).toEqual(Array(4).fill(DOWN));
    expect(warnings).toEqual([expect.stringContaining("'Payments.charge' runs unprotected")]);
  });

  it('fails to load with a misspelt name', async () => {
    class Reports {
      @CircuitBreaker('reprots')
      async build() {}
    }
    await expect(load(Reports)).rejects.toThrow("Reports.build.@CircuitBreaker is 'reprots'");
  });
});

describe('outside an app with the module', () => {
  it.each<[string, (type) => unknown]>([
    ['made with new', (type) => new type()],
    [
      'in a testing module',
      async (type) => (await compile(Test.createTestingModule({ providers: [type] }))).get(type),
    ],
    [
      'under useMocker',
      async (type) =>
        (await compile(Test.createTestingModule({ providers: [type] }).useMocker(() => ({})))).get(type),
    ],
  ])('an instance %s is simply called, with one warning', async (_, make) => {
    const warnings = captureWarnings();
    const payments: any = await make(newPayments());
    expect(await resultsOf(() => payments.charge(), 25)).toEqual(Array(25).fill(DOWN));
    expect(warnings).toEqual([expect.stringContaining("'Payments.charge' runs unprotected")]);
  });
});

describe('a subclass', () => {
  it('has a breaker of its own for a method that it inherits, and supplies the fallback', async () => {
    abstract class Gateway {
      @CircuitBreaker({ fallback: 'later' })
      async charge(): Promise<unknown> {
        throw DOWN;
      }
    }
    class Cards extends Gateway {
      later = () => 'a property';
    }
    class Bank extends Gateway {
      later() {
        return 'by bank';
      }
    }
    class Branch extends Bank {}
    await expect(appOf({ providers: [Cards] })).rejects.toThrow('Cards has no such method');
    const { app, breakers } = await appOf({ providers: [Bank, Branch] });
    expect(await resultsOf(() => app.get(Bank).charge())).toEqual(Array(4).fill('by bank'));
    expect([breakers.get('Bank.charge').state, breakers.get('Branch.charge').state]).toEqual([
      'open',
      'closed',
    ]);
  });

  it('is protected as far as its override calls super', async () => {
    class Cards extends newPayments() {
      override async charge() {
        return `got ${await resultOf(super.charge())}`;
      }
    }
    const { app } = await appOf({ providers: [Cards] });
    expect((await resultsOf(() => app.get(Cards).charge()))[3]).toBe('got CIRCUIT_OPEN');
  });

  it('can add protected methods and injected properties of its own', async () => {
    class Cards extends newPayments() {
      @Inject('currency') currency!: string;

      @CircuitBreaker()
      async refund() {
        throw DOWN;
      }
    }
    const { app } = await appOf({ providers: [Cards, { provide: 'currency', useValue: 'EUR' }] });
    expect(app.get(Cards).currency).toBe('EUR');
    expect(await resultsOf(() => app.get(Cards).charge())).toEqual(OPENING);
    expect(await resultsOf(() => app.get(Cards).refund())).toEqual(OPENING);
  });
});

it('gives the second class of one name a suffix', async () => {
  const [first, second] = [newPayments(), newPayments()];
  const { app, breakers } = await appOf({ providers: [first, second] });
  await resultsOf(() => app.get(second).charge());
  expect(['Payments.charge', 'Payments.charge#2'].map((name) => breakers.get(name).state)).toEqual([
    'closed',
    'open',
  ]);
});
