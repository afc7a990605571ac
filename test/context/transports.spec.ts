import { describe, expect, it } from '@jest/globals';
import { ApolloDriver } from '@nestjs/apollo';
import { Controller, UseGuards } from '@nestjs/common';
import { Field, GraphQLModule, Mutation, ObjectType, Query, ResolveField, Resolver } from '@nestjs/graphql';
import { MercuriusDriver } from '@nestjs/mercurius';
import { ClientProxyFactory, EventPattern, MessagePattern, Transport } from '@nestjs/microservices';
import { WsAdapter } from '@nestjs/platform-ws';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { once } from 'node:events';
import { setImmediate } from 'node:timers/promises';
import { CircuitBreaker, Deadline, Priority, Throttle } from 'nestjs-limit';
import { firstValueFrom, Subject, toArray } from 'rxjs';
import { WebSocket } from 'ws';
import { HOST, later, serve } from '../guard/rig.js';
import { eventually } from '../support/eventually.js';
import { freePort } from '../support/redis.js';
import { Probe, TIMED_OUT } from './rig.js';

const options = { propagation: { deadline: '2s' }, breakers: { default: {} } };

const text = () => String;

@ObjectType()
class Order {
  @Field(text) id!: string;
}

@Resolver(() => Order)
class Orders {
  constructor(private readonly probe: Probe) {}

  @Query(text) @Deadline(100) quick() {
    return this.probe.see();
  }
  @Query(text, { nullable: true, name: 'slow' }) slowQuery() {
    return this.probe.hold();
  }
  @Mutation(text) pay() {
    return this.probe.hold();
  }
  @Query(() => Order) order() {
    return { id: '1' };
  }
  @ResolveField(text) seen() {
    return this.probe.see();
  }
  @ResolveField(text) slow() {
    return this.probe.hold();
  }
}

describe.each([
  ['Apollo', 'Express', ApolloDriver],
  ['Mercurius', 'Fastify', MercuriusDriver],
] as const)('GraphQL on %s', (_, platform, driver) => {
  async function start() {
    const graphql = GraphQLModule.forRoot({ driver, autoSchemaFile: true });
    const server = await serve(options, { platform, imports: [graphql], providers: [Probe, Orders] });
    const ask = async (query: string, signal?: AbortSignal) =>
      (await server.post('/graphql', { query }, {}, signal)).body;
    return { ...server, ask, probe: server.app.get(Probe) };
  }

  it('gives each root field its own deadline, and field resolvers the longest', async () => {
    const { ask } = await start();

    expect((await ask('{ quick order { seen } }')).data).toEqual({
      quick: 'normal 100',
      order: { seen: 'normal 2000' },
    });
  });

  it('times a root field out, and keeps the others', async () => {
    const { ask, probe, clock } = await start();
    const answer = ask('{ quick slow }');
    await probe.isHolding();
    await clock.advance('2s');

    expect(await answer).toMatchObject({
      data: { quick: 'normal 100', slow: null },
      errors: [{ extensions: { code: 'CALL_TIMEOUT' } }],
    });
  });

  it('answers at the deadline though a field resolver goes on', async () => {
    const { ask, probe, clock } = await start();
    const answer = ask('{ order { slow } }');
    await probe.isHolding();
    await clock.advance('2s');

    expect(await answer).toMatchObject({
      errors: [{ extensions: { code: 'CALL_TIMEOUT', statusCode: 504 } }],
    });
    probe.release();
    expect((await ask('{ quick }')).data).toEqual({ quick: 'normal 100' });
  });

  it.each([
    ['{ slow }', true],
    ['{ order { slow } }', true],
    ['mutation { pay }', false],
  ])('%s is cancelled when its client leaves: %s', async (query, isCancelled) => {
    const { ask, probe, app } = await start();
    const client = new AbortController();
    const closed = once(app.getHttpServer(), 'request').then(([, response]) => once(response, 'close'));
    ask(query, client.signal).catch(() => {});
    await probe.isHolding();
    client.abort();
    await closed;

    expect(probe.signals[0].aborted).toBe(isCancelled);
  });
});

@Controller()
class Jobs {
  readonly parts = new Subject<string>();

  constructor(private readonly probe: Probe) {}

  @MessagePattern('see') @Priority('low') see() {
    return this.probe.see();
  }
  @MessagePattern('hold') hold() {
    return this.probe.hold();
  }
  @MessagePattern('parts') stream() {
    return this.parts;
  }
  @EventPattern('plain') plain() {
    this.probe.notes.push(this.probe.see());
  }
  @EventPattern('timed') @Deadline('1s') async timed() {
    this.probe.notes.push(await this.probe.hold());
  }
  @EventPattern('held') @Deadline('1s') @CircuitBreaker('default') async held() {
    this.probe.notes.push(this.probe.see());
  }
}

it("an event's deadline stands still while it waits for the slot that it lost in a slow guard", async () => {
  let pass: ((isAllowed: boolean) => void) | undefined;
  @Controller()
  @UseGuards(Throttle, { canActivate: () => new Promise<boolean>((resolve) => (pass = resolve)) })
  class Imports {
    constructor(private readonly probe: Probe) {}

    @EventPattern('import') @Deadline('1s') run() {
      this.probe.notes.push(this.probe.see());
    }
  }
  const settings = { transport: Transport.TCP as const, options: { host: HOST, port: await freePort() } };
  const { app, clock, limiter } = await serve(
    { limits: { default: { maxConcurrent: 1, key: 'global' } } },
    {
      controllers: [Imports],
      providers: [Probe],
      prepare: (nest) => nest.connectMicroservice(settings).listen(),
    },
  );
  const client = ClientProxyFactory.create(settings);
  later(() => client.close());
  client.emit('import', {});
  await eventually(async () => !!pass && (await limiter('default').peek('global')).used === 0);
  const other = await limiter('default').take('global');
  pass!(true);
  await setImmediate();
  await clock.advance('5s');
  await other.release();
  const { notes } = app.get(Probe);
  await eventually(async () => (await clock.advance('1s'), notes.length > 0));
  expect(notes).toEqual(['normal 1000']);
});

describe.each([true, false])('a hybrid app with inheritAppConfig: %s', (inheritAppConfig) => {
  async function start() {
    const settings = { transport: Transport.TCP as const, options: { host: HOST, port: await freePort() } };
    const server = await serve(options, {
      controllers: [Jobs],
      providers: [Probe],
      prepare: (app) => (
        app.connectMicroservice(settings, { inheritAppConfig }),
        app.startAllMicroservices()
      ),
    });
    const client = ClientProxyFactory.create(settings);
    later(() => client.close());
    const ask = (pattern: string) =>
      firstValueFrom(client.send(pattern, {}).pipe(toArray())).catch((error) => error);
    return { ...server, client, ask, probe: server.app.get(Probe) };
  }

  it('gives a message its context, and the timeout', async () => {
    const { ask, probe, clock, errors } = await start();
    expect(await ask('see')).toEqual(['low 2000']);
    const answer = ask('hold');
    await probe.isHolding();
    await clock.advance('2s');

    expect([await answer, errors]).toEqual([{ status: 'error', ...TIMED_OUT }, []]);
  });

  it('does not cut a stream that has begun', async () => {
    const { ask, app, clock } = await start();
    const { parts } = app.get(Jobs);
    const answer = ask('parts');
    await eventually(() => parts.observed);
    parts.next('first');
    await clock.advance('1h');
    parts.next('second');
    parts.complete();

    expect(await answer).toEqual(['first', 'second']);
  });

  it('gives an event only its own @Deadline', async () => {
    const { client, probe, clock } = await start();
    client.emit('plain', {});
    client.emit('timed', {});
    await probe.isHolding();
    await clock.advance('1s');
    probe.release();

    await eventually(() => probe.notes.length === 2);
    expect([probe.notes, probe.signals[0].aborted]).toEqual([['normal Infinity', 'normal 0'], true]);
  });

  it("counts that from the start of an event that its handler's own breaker has held", async () => {
    const { client, ask, probe, clock } = await start();
    await probe.breakers.get('default').force('open', '10s');
    client.emit('held', {});
    await ask('see');
    await eventually(async () => (await clock.advance('1s'), probe.notes.length > 0));
    expect(probe.notes).toEqual(['normal 1000']);
  });
});

@WebSocketGateway()
class Chat {
  constructor(private readonly probe: Probe) {}

  @SubscribeMessage('hold') hold() {
    return this.probe.hold();
  }
  @SubscribeMessage('search') @Deadline('5s', { cancelOnLeave: true }) search() {
    return this.probe.hold();
  }
}

describe('a gateway', () => {
  async function start() {
    const server = await serve(options, {
      providers: [Probe, Chat],
      prepare: (app) => app.useWebSocketAdapter(new WsAdapter(app)),
    });
    const socket = new WebSocket(`ws://${HOST}:${server.port}`);
    later(() => socket.terminate());
    await once(socket, 'open');
    const send = (event: string) => socket.send(JSON.stringify({ event }));
    return { ...server, socket, send, probe: server.app.get(Probe) };
  }

  it('tells its client of the timeout', async () => {
    const { socket, send, probe, clock } = await start();
    send('hold');
    await probe.isHolding();
    const message = once(socket, 'message');
    await clock.advance('2s');

    expect(JSON.parse(String((await message)[0]))).toMatchObject({ event: 'exception', data: TIMED_OUT });
  });

  it('cancels only what asks for it when the client leaves', async () => {
    const { socket, send, probe } = await start();
    send('hold');
    send('search');
    await probe.isHolding(2);
    socket.close();

    await eventually(() => probe.signals[1].aborted);
    expect(probe.signals[0].aborted).toBe(false);
  });
});
