import { describe, expect, it } from '@jest/globals';
import {
  Controller,
  type ExecutionContext,
  Get,
  Inject,
  Injectable,
  Module,
  Res,
  SetMetadata,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { APP_GUARD, ModuleRef, NestFactory } from '@nestjs/core';
import { ApolloDriver } from '@nestjs/apollo';
import { Field, GraphQLModule, ObjectType, Query, ResolveField, Resolver } from '@nestjs/graphql';
import { MessagePattern, Transport } from '@nestjs/microservices';
import { WsAdapter } from '@nestjs/platform-ws';
import { Test } from '@nestjs/testing';
import { WebSocketGateway } from '@nestjs/websockets';
import {
  AssumeCovered,
  CircuitBreaker,
  CircuitBreakerInterceptor,
  RateLimit,
  SkipRateLimit,
  Throttle,
} from 'nestjs-limit';
import { assemble, GLOBAL_GUARD, later, serve, type Setup } from '../guard/rig.js';

const limits = { one: { rate: '1/min' }, two: { rate: '2/min' } };
const PASS = { canActivate: () => true };
const TCP = { transport: Transport.TCP, options: { host: '127.0.0.1', port: 0 } } as const;

/** What start-up says: each fault as `error …`, or else each warning as `warning …`. */
const outcomeOf = (setup: Setup, options = {}): Promise<string[]> =>
  serve({ limits, ...options }, setup).then(
    ({ warnings }) => warnings.map((text) => `warning ${text}`),
    ({ message }) =>
      message
        .split('\n  - ')
        .slice(1)
        .map((text) => `error ${text}`),
  );
const lines = (...patterns: RegExp[]) => patterns.map((pattern) => expect.stringMatching(pattern));

@ObjectType()
class Order {
  @Field(() => String) id!: string;
}

@Resolver(() => Order)
class Orders {
  @Query(() => Order) @UseInterceptors(CircuitBreakerInterceptor) order() {}
  @ResolveField(() => String) @UseInterceptors(CircuitBreakerInterceptor) invoice() {}
}

function shop(...decorators: ClassDecorator[]) {
  @Controller()
  class Shop {
    @Get() @RateLimit('one') buy() {}
    @Get('plain') @SkipRateLimit() plain() {}
  }
  for (const decorate of decorators) decorate(Shop);
  return Shop;
}

describe('a @RateLimit that no guard reaches', () => {
  const FAULT = /^error 'Shop\.buy' .*@UseGuards\(Throttle\).*@AssumeCovered\(\)/;

  it('stops start-up, also behind other guards, unless the module is disabled', async () => {
    expect(await outcomeOf({ controllers: [shop()] })).toEqual(lines(FAULT));
    const prepare = (app) => app.useGlobalGuards(PASS);
    expect(await outcomeOf({ controllers: [shop(UseGuards(PASS))], prepare })).toEqual(lines(FAULT));
    expect(await outcomeOf({ controllers: [shop(UseGuards(Throttle.for('two')))] })).toEqual(lines(FAULT));
    expect(await outcomeOf({ controllers: [shop()] }, { enabled: false })).toEqual([]);
  });

  @Injectable()
  class Extending extends Throttle {}
  @Injectable()
  class Wrapping {
    constructor(private readonly throttle: Throttle) {}
    canActivate(context: ExecutionContext) {
      return this.throttle.canActivate(context);
    }
  }
  @Injectable()
  class Outer {
    @Inject(Wrapping) inner!: Wrapping;
    canActivate(context: ExecutionContext) {
      return this.inner.canActivate(context);
    }
  }
  @Injectable()
  @AssumeCovered()
  class Hidden {
    constructor(private readonly modules: ModuleRef) {}
    canActivate(context: ExecutionContext) {
      return this.modules.get(Throttle, { strict: false }).canActivate(context);
    }
  }
  const around = (throttle) => ({ canActivate: (context) => throttle.canActivate(context) });

  it.each<[string, Setup]>([
    ['APP_GUARD', { providers: [GLOBAL_GUARD] }],
    ['useGlobalGuards', { prepare: (app) => app.useGlobalGuards(app.get(Throttle)) }],
    ['a subclass', { controllers: [shop(UseGuards(Extending))] }],
    ['a wrapper', { controllers: [shop(UseGuards(Wrapping))] }],
    ["a wrapper's wrapper", { controllers: [shop(UseGuards(Outer))], providers: [Wrapping] }],
    ['a wrapper made with new', { prepare: (app) => app.useGlobalGuards(new Wrapping(app.get(Throttle))) }],
    ["a factory's wrapper", { providers: [{ provide: APP_GUARD, inject: [Throttle], useFactory: around }] }],
    ['a guard that is assumed to cover', { providers: [{ provide: APP_GUARD, useClass: Hidden }] }],
    [
      'a closure, on a class that is assumed covered',
      {
        controllers: [shop(AssumeCovered())],
        prepare: (app) => app.useGlobalGuards(around(app.get(Throttle))),
      },
    ],
  ])('is no fault under %s', async (_, setup) => {
    const { warnings, statuses } = await serve({ limits }, { controllers: [shop()], ...setup });
    expect([warnings, await statuses(2)]).toEqual([[], [200, 429]]);
  });

  class Private {
    readonly #throttle: Throttle;
    constructor(throttle: Throttle) {
      this.#throttle = throttle;
    }
    canActivate(context: ExecutionContext) {
      return this.ask(context);
    }
    private ask(context: ExecutionContext) {
      return this.#throttle.canActivate(context);
    }
  }

  it.each([
    ['a closure', around],
    ['a private field', (throttle) => new Private(throttle)],
  ])('gets only a warning under a guard that may hold a Throttle in %s', async (_, wrap) => {
    const prepare = (app) => app.useGlobalGuards(wrap(app.get(Throttle)));
    expect(await outcomeOf({ controllers: [shop()], prepare })).toEqual(
      lines(/^warning 'Shop\.buy'.*@AssumeCovered/),
    );
  });

  it('is no fault in a test that replaces the guard', async () => {
    @Controller('idle')
    @UseGuards(Throttle)
    class Idle {
      @Get() idle() {}
    }
    const providers = [{ provide: APP_GUARD, useExisting: Throttle }];
    const { AppModule, appOptions, warnings } = assemble(
      { limits },
      { controllers: [shop(), Idle], providers },
    );
    const module = await Test.createTestingModule({ imports: [AppModule] })
      .overrideGuard(Throttle)
      .useValue(PASS)
      .overrideProvider(Throttle)
      .useValue(PASS)
      .compile();
    const app = await module.createNestApplication(appOptions).init();
    await app.close();
    expect(warnings).toEqual([]);
  });

  @Controller()
  class Jobs {
    @MessagePattern('job') @RateLimit('one') run() {}
  }

  it('is no fault in an app that does not serve the handler', async () => {
    const { AppModule, appOptions, warnings } = assemble({ limits }, { controllers: [shop(), Jobs] });
    await (await NestFactory.createApplicationContext(AppModule, appOptions)).close();
    expect(warnings).toEqual([]);
  });

  it('stops a microservice, which serves no route', async () => {
    const { AppModule, appOptions } = assemble({ limits }, { controllers: [shop(), Jobs] });
    const app = await NestFactory.createMicroservice(AppModule, { ...TCP, ...appOptions });
    later(() => app.close());
    await expect(app.init()).rejects.toThrow(/app:\n {2}- 'Jobs\.run' [^\n]*$/);
  });

  it.each([
    [[], {}, /^error 'Jobs\.run'/],
    [[], { deferInitialization: true }, /^warning 'Jobs\.run'/],
    [[GLOBAL_GUARD], { inheritAppConfig: true }, /^warning .*inheritAppConfig/],
  ])('stops a hybrid app only where that is certain: %j, %j', async (providers, hybrid, line) => {
    const prepare = (app) => void app.connectMicroservice(TCP, hybrid);
    expect(await outcomeOf({ controllers: [Jobs], providers, prepare })).toEqual(lines(line));
  });
});

describe('a Throttle with no limit to apply', () => {
  @Controller()
  class Plain {
    @Get('a') open() {}
    @Get('b') @SkipRateLimit() health() {}
  }
  @Controller()
  @UseGuards(Throttle)
  class Idle extends Plain {}

  it.each<[Setup, string]>([
    [{ controllers: [Idle] }, "'Idle.open' .*no limit to apply"],
    [{ controllers: [Plain], providers: [GLOBAL_GUARD] }, 'The global Throttle .*always: true'],
  ])('stops start-up, unless some environment gives it one', async (setup, text) => {
    expect(await outcomeOf(setup)).toEqual(lines(RegExp(`^error ${text}`)));
    const withDefault = { limits: { default: limits.one } };
    expect(await outcomeOf(setup, withDefault)).toEqual([]);
    expect(await outcomeOf(setup, { environments: { production: withDefault } })).toEqual(
      lines(RegExp(`^warning ${text}`)),
    );
  });

  it("gets a warning where it serves the class's other handlers", async () => {
    @Controller()
    class Mixed extends Idle {
      @Get('c') @RateLimit('one') limited() {}
    }
    expect(await outcomeOf({ controllers: [Mixed] })).toEqual(lines(/^warning 'Mixed\.open'/));
  });

  it.each([
    ['default', {}, []],
    ['default', {}, [{ provide: APP_GUARD, useClass: Throttle.for('two') }]],
    ['quota', { always: true }, []],
  ])(
    'is the reverse of a limit %j %j that no Throttle applies, which gets a warning',
    async (name, fields, providers) => {
      const options = { limits: { ...limits, [name]: { ...limits.one, ...fields } } };
      expect(await outcomeOf({ controllers: [Plain], providers }, options)).toEqual(
        lines(RegExp(`^warning No Throttle applies the limit '${name}'.*RateLimiters`)),
      );
    },
  );
});

describe.each([
  ['@RateLimit', RateLimit('one'), '@Pace'],
  ['@RateLimit with slots', RateLimit({ maxConcurrent: 1 }), '@Pace'],
  ['CircuitBreakerInterceptor', UseInterceptors(CircuitBreakerInterceptor), '@CircuitBreaker'],
])('%s on a provider', (_, Protect: any, remedy) => {
  const Mark = SetMetadata('queue:job', true);
  const Nothing = () => {};

  it.each<[string, any, any, string | undefined]>([
    ['a plain one stops start-up', Nothing, Nothing, 'error'],
    ['a marked method gets a warning', Nothing, Mark, 'warning'],
    ['a marked class gets a warning', Mark, Nothing, 'warning'],
    ['one that is assumed covered gets no word', Nothing, AssumeCovered(), undefined],
  ])('%s', async (_, OnClass, OnMethod, level) => {
    @Injectable()
    @OnClass
    class Mailer {
      @Protect @OnMethod send() {}
    }
    @Injectable()
    @OnClass
    @Protect
    class Carrier {
      @OnMethod ship() {}
    }
    const expected = level
      ? ['Mailer', 'Carrier'].map((name) => RegExp(`^${level} '${name}.*use ${remedy}.*@AssumeCovered`))
      : [];
    expect(await outcomeOf({ providers: [Mailer, Carrier] })).toEqual(lines(...expected));
    const providers = [
      { provide: Mailer, useFactory: () => new Mailer() },
      { provide: 'carrier', useValue: new Carrier() },
      ...[null, 'text', () => {}, Object.create(null)].map((useValue) => ({ provide: Symbol(), useValue })),
    ];
    expect(await outcomeOf({ providers })).toEqual(lines(...expected));
  });
});

it.each([
  [[], [/^error 'Orders\.invoice'.*fieldResolverEnhancers/]],
  [['interceptors'], []],
])("a field resolver's interceptor needs Nest to run it: %j", async (fieldResolverEnhancers, expected) => {
  const graphql = { driver: ApolloDriver, autoSchemaFile: true, playground: false, fieldResolverEnhancers };
  expect(await outcomeOf({ imports: [GraphQLModule.forRoot<any>(graphql)], providers: [Orders] })).toEqual(
    lines(...expected),
  );
});

it.each([
  [[], ['interceptors'], [/^error 'Orders\.invoice'.*fieldResolverEnhancers/]],
  [['interceptors'], [], []],
])('a field resolver goes by the endpoint that serves it: %j, beside %j', async (own, other, expected) => {
  @Module({ providers: [Orders] })
  class Inner {}
  @Module({ imports: [Inner] })
  class Public {}
  @Module({})
  class Admin {}
  const endpoint = (module, fieldResolverEnhancers) =>
    GraphQLModule.forRoot<any>({
      driver: ApolloDriver,
      path: `/${module.name}`,
      include: [module],
      typeDefs: 'type Order { invoice: String } type Query { order: Order }',
      resolverValidationOptions: { requireResolversToMatchSchema: 'ignore' },
      playground: false,
      fieldResolverEnhancers,
    });
  const imports = [Public, Admin, endpoint(Public, own), endpoint(Admin, other)];
  expect(await outcomeOf({ imports })).toEqual(lines(...expected));
});

it("a @RateLimit on a gateway's handleConnection stops start-up", async () => {
  @WebSocketGateway()
  @UseGuards(Throttle)
  class Chat {
    @RateLimit('one') handleConnection() {}
  }
  const prepare = (app) => app.useWebSocketAdapter(new WsAdapter(app));
  expect(await outcomeOf({ providers: [Chat], prepare })).toEqual(lines(/^error .*@ConnectionLimit/));
});

describe('a fallback beside @Res()', () => {
  function fail(error) {
    throw error;
  }

  it.each([
    ['returns a value', () => ({ stale: true }), /^error 'Prices\.list' .*passthrough: true/],
    ['takes the response', (_error, reply) => reply.end(), /^warning 'Prices\.list'/],
    ['throws through a helper', (error) => fail(error), /^warning 'Prices\.list'/],
    ['is bound', fail.bind(undefined, 'down'), /^warning 'Prices\.list'/],
    ['rejects', (error) => Promise.reject(error), /^warning 'Prices\.list'/],
  ])('that %s', async (_, fallback, line) => {
    @Controller()
    class Prices {
      @Get() @CircuitBreaker({ fallback }) async list(@Res() _response) {}
      @Get('a') @CircuitBreaker({ fallback }) async passed(@Res({ passthrough: true }) _response) {}
    }
    expect(await outcomeOf({ controllers: [Prices] })).toEqual(lines(line));
  });
});

it('says that @CircuitBreaker is on a class', () => {
  expect(() => (CircuitBreaker() as any)(class Bank {})).toThrow(
    /go on methods, but one is on the class 'Bank'/,
  );
});
