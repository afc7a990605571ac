import { describe, expect, it } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import { UseFilters, UseGuards, UseInterceptors } from '@nestjs/common';
import {
  Field,
  GraphQLModule,
  ObjectType,
  Query,
  ResolveField,
  Resolver,
  Subscription,
} from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import { createClient } from 'graphql-ws';
import {
  CircuitBreakerInterceptor,
  type Decision,
  LimitExceptionFilter,
  type LimitModuleOptions,
  RateLimit,
  RateLimitDecision,
  Throttle,
} from 'nestjs-limit';
import { WebSocket } from 'ws';
import { GLOBAL_GUARD, HOST, later, serve } from '../guard/rig.js';
import { eventually } from '../support/eventually.js';
import { CIRCUIT_OPEN, fail, FRAGILE, Payments, RATE_LIMITED } from './sample.js';

const text = () => String;
const nullable = { nullable: true };

@ObjectType()
class Order {
  @Field(text) id!: string;
}

@Resolver(() => Order)
class Orders {
  handled = 0;

  constructor(private readonly payments: Payments) {}

  @Query(text, nullable)
  balance(@RateLimitDecision() { key, remaining }: Decision) {
    this.handled++;
    return `${key} has ${remaining}`;
  }

  @Subscription(text)
  async *news(@RateLimitDecision() { key }: Decision) {
    this.handled++;
    yield { news: key };
  }

  @Query(() => [Order]) @RateLimit({ rate: '9/s' }) orders() {
    return [{ id: '1' }, { id: '2' }];
  }
  @ResolveField(text, nullable) @UseGuards(Throttle) invoice() {
    return 'invoice';
  }
  @Query(text, nullable) @RateLimit({ rate: '9/s' }) @UseInterceptors(CircuitBreakerInterceptor) handler() {
    return fail();
  }
  @Query(text, nullable) @RateLimit({ rate: '9/s' }) @UseFilters(LimitExceptionFilter) service() {
    return this.payments.charge();
  }
}

const DRIVERS = {
  Apollo: ['Express', { driver: ApolloDriver, subscriptions: { 'graphql-ws': true }, playground: false }],
  Mercurius: ['Fastify', { driver: MercuriusDriver, subscription: true }],
} as const;

describe.each(['Apollo', 'Mercurius'] as const)('a GraphQL client of %s', (name) => {
  const [platform, driver] = DRIVERS[name];

  async function start(options: LimitModuleOptions = {}, graphqlOptions = {}) {
    const app = await serve(
      { limits: { default: { rate: '1/min' } }, breakers: { default: FRAGILE }, ...options },
      {
        platform,
        imports: [
          GraphQLModule.forRoot<any>({
            ...driver,
            autoSchemaFile: true,
            fieldResolverEnhancers: ['guards'],
            ...graphqlOptions,
          }),
        ],
        providers: [Orders, Payments, GLOBAL_GUARD],
      },
    );

    function connect(headers = {}, connectionParams?: Record<string, unknown>) {
      const client = createClient({
        url: `ws://${HOST}:${app.port}/graphql`,
        webSocketImpl: class extends WebSocket {
          constructor(url, protocol) {
            super(url, protocol, { headers });
          }
        },
        connectionParams,
        lazy: false,
        retryAttempts: 0,
        onNonLazyError() {},
      });
      const leave = async () => client.dispose();
      later(leave);
      /** The first result. Mercurius sends a refusal as the protocol's error message, Apollo as a result. */
      const subscribe = () =>
        new Promise<any>((resolve) =>
          client.subscribe(
            { query: 'subscription { news }' },
            { next: resolve, error: (errors) => resolve({ errors }), complete() {} },
          ),
        );
      return { subscribe, leave };
    }

    const query = (query: string, headers = {}, signal?: AbortSignal) =>
      app.post('/graphql', { query }, headers, signal);
    return { ...app, query, connect, orders: app.app.get(Orders) };
  }

  it('spends a permit on each alias of a field', async () => {
    const app = await start();
    const { status, headers, body } = await app.query('{ a: balance b: balance }');

    expect(status).toBe(200);
    expect(body).toMatchObject({
      data: { a: `${HOST} has 0`, b: null },
      errors: [{ message: 'Too many requests', path: ['b'], extensions: RATE_LIMITED }],
    });
    expect(headers).toMatchObject({ 'x-ratelimit-remaining': '0', 'retry-after': '60' });
    expect(app.errors).toEqual([]);
  });

  it("gets each field's own decision, under a key from the HTTP request and a context of the app's own", async () => {
    const limits = { default: { rate: '5/min', key: ({ headers }) => headers.user } };
    const app = await start({ limits }, { context: () => ({ tenant: 'acme' }) });

    expect((await app.query('{ a: balance b: balance }', { user: 'ann' })).body).toEqual({
      data: { a: 'ann has 4', b: 'ann has 3' },
    });
  });

  it('spends a permit on each subscription, from the same allowance as its queries', async () => {
    const app = await start();
    const { subscribe } = app.connect();

    expect(await subscribe()).toEqual({ data: { news: HOST } });
    expect(await subscribe()).toMatchObject({ errors: [{ extensions: RATE_LIMITED }] });
    expect((await app.query('{ balance }')).body.data).toEqual({ balance: null });
    expect(app.errors).toEqual([]);
  });

  it("is known by its handshake's forwarded address, and never by what its messages claim", async () => {
    const app = await start({ trustProxy: 1, limits: { default: { rate: '9/min' } } });
    const claim = { 'x-forwarded-for': '198.51.100.1', ip: '198.51.100.1' };

    expect(await app.connect({ 'X-Forwarded-For': '203.0.113.1' }, claim).subscribe()).toEqual({
      data: { news: '203.0.113.1' },
    });
    expect(await app.connect({}, claim).subscribe()).toEqual({ data: { news: HOST } });
    expect(await app.connect({}, { headers: claim }).subscribe()).toEqual({ data: { news: HOST } });
  });

  if (name === 'Apollo') {
    it("is known by its handshake where the app makes a request out of the connection's parameters", async () => {
      const context = ({ connectionParams, extra }) => ({ req: { headers: connectionParams }, extra });
      const bare = ({ connectionParams }) => ({ req: { headers: connectionParams } });
      const keyUnder = async (context) => {
        const app = await start({ trustProxy: 1 }, { context });
        return (await app.connect({}, { 'x-forwarded-for': '198.51.100.1' }).subscribe()).data.news;
      };

      expect([await keyUnder(context), await keyUnder(bare)]).toEqual([HOST, 'unknown']);
    });
  }

  it('is not served if it leaves while a query or a subscription waits', async () => {
    const app = await start({ limits: { default: { rate: '1/s', maxWait: '5s' } } });
    await app.query('{ balance }');

    const client = new AbortController();
    app.query('{ balance }', {}, client.signal).catch(() => {});
    await app.reserved('default', 2000);
    client.abort();
    await app.reserved('default', 1000);

    const { subscribe, leave } = app.connect();
    void subscribe();
    await app.reserved('default', 2000);
    await leave();
    await app.reserved('default', 1000);

    await app.clock.advance('5s');
    expect(app.orders.handled).toBe(1);
    void app.connect().subscribe();
    await eventually(() => app.orders.handled === 2);
  });

  it('spends on field resolvers, and start-up stops if Nest does not guard them', async () => {
    await expect(start({}, { fieldResolverEnhancers: [] })).rejects.toThrow(
      /'Orders\.invoice'.*fieldResolverEnhancers/,
    );
    const { query, warnings } = await start();
    const { orders } = (await query('{ orders { invoice } }')).body.data;
    expect([orders.map(({ invoice }) => invoice), warnings]).toEqual([['invoice', null], []]);
  });

  it.each(['handler', 'service'])('learns of the open circuit of a %s', async (field) => {
    const app = await start();
    await app.query(`{ ${field} }`);

    expect(await app.query(`{ ${field} }`)).toMatchObject({
      headers: { 'retry-after': '10' },
      body: { errors: [{ extensions: CIRCUIT_OPEN }] },
    });
    expect(app.errors).toEqual([expect.stringContaining('down')]);
  });
});
