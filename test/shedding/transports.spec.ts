import { credentials, loadPackageDefinition, status } from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import { describe, expect, it } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import { Controller, type Type, UseGuards, UseInterceptors } from '@nestjs/common';
import { APP_INTERCEPTOR, NestFactory } from '@nestjs/core';
import { Field, GraphQLModule, ObjectType, Query, ResolveField, Resolver } from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import {
  ClientProxyFactory,
  EventPattern,
  GrpcMethod,
  GrpcStreamMethod,
  MessagePattern,
  Transport,
} from '@nestjs/microservices';
import { WsAdapter } from '@nestjs/platform-ws';
import { MessageBody, SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import {
  CircuitBreakerInterceptor,
  CircuitBreakers,
  Priority,
  RateLimit,
  RateLimiters,
  Throttle,
  UseLoadShedding,
} from 'nestjs-limit';
import { count, firstValueFrom, map, type Observable } from 'rxjs';
import { WebSocket } from 'ws';
import { Shedder } from '../../libs/limit/src/shedding/shedder.js';
import { assemble, HOST, later, serve } from '../guard/rig.js';
import { freePort } from '../support/redis.js';
import { congest, Database, type Observed, ON, OVERLOADED, until, watch } from './rig.js';

const inFlight = ({ app }: Observed) => app.get(Shedder).snapshot().groups[0].inFlight;

/** The answer to one request too many. */
async function refusal(observed: Observed, send: () => Promise<unknown>): Promise<any> {
  const { database, queued } = watch(observed);
  later(() => database.recover());
  const { answers } = await congest(observed, send);
  const answer = send();
  await queued(1);
  await observed.clock.advance(500);
  database.recover();
  await answers;
  await until(() => inFlight(observed) === 0);
  expect(database.calls).toEqual([]);
  return answer;
}

@ObjectType()
class Order {
  @Field(() => String) id!: string;
}

@Resolver(() => Order)
class Orders {
  constructor(private readonly database: Database) {}

  @Query(() => [Order], { nullable: true }) orders() {
    return [{ id: '1' }];
  }
  @ResolveField(() => String) invoice() {
    return this.database.query();
  }
}

describe.each([
  ['Apollo', 'Express', { driver: ApolloDriver, playground: false }],
  ['Mercurius', 'Fastify', { driver: MercuriusDriver }],
] as const)('a GraphQL request to %s', (_, platform, driver) => {
  async function start() {
    const options = { ...driver, autoSchemaFile: true, fieldResolverEnhancers: ['guards', 'interceptors'] };
    const server = await serve(ON, {
      platform,
      imports: [GraphQLModule.forRoot<any>(options)],
      providers: [Orders, Database],
    });
    return { ...server, ask: (query: string) => server.post('/graphql', { query }) };
  }

  it('takes one slot for all its fields, until the last is resolved', async () => {
    const app = await start();
    const { database } = watch(app);
    const reply = app.ask('{ a: orders { invoice } b: orders { invoice } }');
    await until(() => database.calls.length === 2);
    expect(inFlight(app)).toBe(1);
    database.recover();
    expect((await reply).body.errors).toBeUndefined();
    expect(inFlight(app)).toBe(0);
  });

  it('is refused with an error', async () => {
    const app = await start();
    const { body, headers } = await refusal(app, () => app.ask('{ orders { invoice } }'));
    expect(body.errors).toMatchObject([{ extensions: OVERLOADED }]);
    expect(headers['retry-after']).toBe('1');
  });
});

@WebSocketGateway()
class Chat {
  constructor(private readonly database: Database) {}

  @SubscribeMessage('say') async say(@MessageBody() note: unknown) {
    return { event: 'said', data: await this.database.query(note) };
  }
}

describe('a WebSocket message', () => {
  async function start() {
    const server = await serve(
      { ...ON, breakers: { default: { consecutiveFailures: 1 } } },
      {
        providers: [Chat, Database, { provide: APP_INTERCEPTOR, useClass: CircuitBreakerInterceptor }],
        prepare: (app) => app.useWebSocketAdapter(new WsAdapter(app)),
      },
    );
    async function connect() {
      const socket = new WebSocket(`ws://${HOST}:${server.port}`);
      later(() => socket.terminate());
      await once(socket, 'open');
      return { socket, say: (data?: unknown) => socket.send(JSON.stringify({ event: 'say', data })) };
    }
    async function ask() {
      const { socket, say } = await connect();
      say();
      return JSON.parse(String((await once(socket, 'message'))[0]));
    }
    return { ...server, ...watch(server), connect, ask };
  }

  it('is refused with an exception, which counts against no circuit', async () => {
    const app = await start();
    expect(await refusal(app, app.ask)).toMatchObject({ event: 'exception', data: OVERLOADED });
    for (const { state } of app.app.get(CircuitBreakers).list()) expect(state).toBe('closed');
  });

  it('is handled in order, also in a burst just before its socket closes', async () => {
    const app = await start();
    const { socket, say } = await app.connect();
    const notes = Array.from({ length: 50 }, (_, i) => i);
    app.database.recover();
    notes.forEach(say);
    socket.close();
    await until(() => app.database.calls.length === notes.length);
    expect(app.database.calls).toEqual(notes);
  });
});

@Controller()
class Jobs {
  constructor(private readonly database: Database) {}

  @MessagePattern('job') job() {
    return this.database.query();
  }
  @EventPattern('event') event() {
    return this.database.query();
  }
}

const steps: string[] = [];

@Controller()
@UseLoadShedding()
@UseGuards({ canActivate: () => steps.push('guard') > 0 })
@UseInterceptors(CircuitBreakerInterceptor)
@Priority(() => void steps.push('gate'))
class BoundJobs extends Jobs {
  constructor(database: Database) {
    super(database);
  }
}

@Controller()
class Shop {
  constructor(private readonly database: Database) {}

  @GrpcMethod() async buy() {
    return { text: await this.database.query() };
  }
  @GrpcStreamMethod() upload(notes: Observable<unknown>) {
    return notes.pipe(
      count(),
      map((total) => ({ text: String(total) })),
    );
  }
}

async function microservice(controller: Type, settings: object) {
  const { AppModule, appOptions, ...observed } = assemble(ON, {
    controllers: [controller],
    providers: [Database],
  });
  const app = await NestFactory.createMicroservice(AppModule, { ...appOptions, ...settings });
  later(() => app.close());
  await app.listen();
  return { ...observed, app };
}

describe('a TCP microservice', () => {
  async function link() {
    const settings = { transport: Transport.TCP as const, options: { host: HOST, port: await freePort() } };
    const client = ClientProxyFactory.create(settings);
    later(() => client.close());
    return { settings, client, ask: () => firstValueFrom(client.send('job', {})).catch((error) => error) };
  }

  it('refuses a call with an error', async () => {
    const { settings, ask } = await link();
    expect(await refusal(await microservice(Jobs, settings), ask)).toMatchObject(OVERLOADED);
  });

  it('gives back the quota of a call that it refuses', async () => {
    let runs = 0;
    @Controller()
    @UseGuards(Throttle)
    @RateLimit({ rate: '999/month', key: 'global' })
    class Metered {
      constructor(private readonly database: Database) {}

      @MessagePattern('job') job() {
        runs++;
        return this.database.query();
      }
    }
    const { settings, ask } = await link();
    const observed = await microservice(Metered, settings);
    expect(await refusal(observed, ask)).toMatchObject(OVERLOADED);
    expect((await observed.app.get(RateLimiters).get('Metered').peek('global')).used).toBe(runs);
  });

  it('holds no event, however many queue at the database', async () => {
    const { settings, client } = await link();
    const app = await microservice(Jobs, settings);
    const { database, shedding } = watch(app);
    for (let sent = 1; sent <= 60; sent++) {
      client.emit('event', {});
      await until(() => database.calls.length === sent);
      await app.clock.advance(10);
      if (sent % 3 === 0) database.answerOne();
    }
    expect(shedding.stats().limits).toEqual({});
    database.recover();
  });

  it('in a hybrid app is covered with no decorator', async () => {
    const { settings, ask } = await link();
    const app = await serve(ON, {
      controllers: [Jobs],
      providers: [Database],
      prepare: (app) => app.connectMicroservice(settings).listen(),
    });
    expect(await refusal(app, ask)).toMatchObject(OVERLOADED);
  });

  it("meets @UseLoadShedding before the class's guards and breakers, in any order of decorators", async () => {
    const { settings, ask } = await link();
    const app = await serve(
      { ...ON, breakers: { default: { consecutiveFailures: 1 } } },
      {
        controllers: [BoundJobs],
        providers: [Database],
        prepare: (app) => app.connectMicroservice(settings).listen(),
      },
    );
    steps.length = 0;

    expect(await refusal(app, ask)).toMatchObject(OVERLOADED);
    expect(app.app.get(CircuitBreakers).get('BoundJobs.job').state).toBe('closed');
    expect(steps.slice(0, 2)).toEqual(['gate', 'guard']);
  });
});

describe('a gRPC service', () => {
  async function start() {
    const protoPath = fileURLToPath(new URL('../transports/shop.proto', import.meta.url));
    const url = `${HOST}:${await freePort()}`;
    const app = await microservice(Shop, {
      transport: Transport.GRPC,
      options: { package: 'shop', protoPath, url },
    });
    const { shop }: any = loadPackageDefinition(loadSync(protoPath));
    const client = new shop.Shop(url, credentials.createInsecure());
    later(() => client.close());
    return { ...app, client };
  }

  it('refuses a call as unavailable', async () => {
    const app = await start();
    const buy = () => new Promise((resolve) => app.client.buy({}, resolve));
    expect(await refusal(app, buy)).toMatchObject({ code: status.UNAVAILABLE });
  });

  it("loses no message of clients' streams that wait at the gate", async () => {
    const { client } = await start();
    const upload = () =>
      new Promise((resolve) => {
        const call = client.upload((error, reply) => resolve(error ?? reply.text));
        for (const text of ['a', 'b', 'c']) call.write({ text });
        call.end();
      });
    expect(await Promise.all(Array.from({ length: 30 }, upload))).toEqual(Array(30).fill('3'));
  });
});
