import { describe, expect, it } from '@jest/globals';
import { UseFilters, UseGuards, UseInterceptors } from '@nestjs/common';
import { IoAdapter } from '@nestjs/platform-socket.io';
import { WsAdapter } from '@nestjs/platform-ws';
import { MessageBody, SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { once } from 'node:events';
import {
  CircuitBreakerInterceptor,
  type Decision,
  LimitExceptionFilter,
  type LimitModuleOptions,
  RateLimit,
  RateLimitDecision,
  SkipRateLimit,
  Throttle,
} from 'nestjs-limit';
import { io } from 'socket.io-client';
import { WebSocket } from 'ws';
import { GLOBAL_GUARD, HOST, later, serve, type Setup } from '../guard/rig.js';
import { eventually } from '../support/eventually.js';
import { CIRCUIT_OPEN, fail, FRAGILE, Payments, RATE_LIMITED } from './sample.js';

@WebSocketGateway()
@UseGuards(Throttle)
class Chat {
  handled = 0;

  constructor(private readonly payments: Payments) {}

  @SubscribeMessage('say')
  say(@MessageBody() said: unknown, @RateLimitDecision() { key, remaining }: Decision) {
    this.handled++;
    return { event: 'said', data: { said, key, remaining } };
  }
  @SubscribeMessage('handler') @SkipRateLimit() @UseInterceptors(CircuitBreakerInterceptor) handler() {
    return fail();
  }
  @SubscribeMessage('service') @SkipRateLimit() @UseFilters(LimitExceptionFilter) service() {
    return this.payments.charge();
  }
}

type Hear = (message: { event: string; data: any }) => void;

const LIBRARIES = {
  ws: {
    Adapter: WsAdapter,
    async open(port: number, headers, hear: Hear) {
      const socket = new WebSocket(`ws://${HOST}:${port}`, { headers });
      await once(
        socket.on('message', (text: Buffer) => hear(JSON.parse(text.toString()))),
        'open',
      );
      return {
        send: (event, data?) => socket.send(JSON.stringify({ event, data })),
        leave: () => socket.close(),
      };
    },
  },
  'Socket.IO': {
    Adapter: IoAdapter,
    async open(port: number, extraHeaders, hear: Hear) {
      const socket = io(`ws://${HOST}:${port}`, { extraHeaders, transports: ['websocket'], forceNew: true });
      socket.onAny((event, data) => hear({ event, data }));
      await new Promise<void>((resolve) => socket.on('connect', resolve));
      return { send: (event, data?) => void socket.emit(event, data), leave: () => void socket.close() };
    },
  },
};

describe.each(['ws', 'Socket.IO'] as const)('a client of %s', (name) => {
  const library = LIBRARIES[name];

  async function start(options: LimitModuleOptions = {}, setup?: Setup) {
    const app = await serve(
      { limits: { default: { rate: '1/min', burst: 2 } }, breakers: { default: FRAGILE }, ...options },
      {
        providers: [Chat, Payments],
        prepare: (app) => app.useWebSocketAdapter(new library.Adapter(app)),
        ...setup,
      },
    );

    async function connect(headers = {}) {
      const heard: Parameters<Hear>[0][] = [];
      const client = await library.open(app.port, headers, (message) => heard.push(message));
      later(client.leave);
      const hear = () => eventually(() => heard.shift() ?? false, { interval: 2 });
      const ask = (event: string, data?: unknown) => (client.send(event, data), hear());
      return { ...client, hear, ask };
    }
    return { ...app, connect };
  }

  it('spends a permit on each message, is told of a refusal, and gains nothing by reconnecting', async () => {
    const app = await start({}, { providers: [Chat, Payments, GLOBAL_GUARD] });
    const client = await app.connect();
    const refusal = {
      event: 'exception',
      data: { status: 'error', message: 'Too many requests', ...RATE_LIMITED },
    };
    for (const said of ['a', 'b', 'c']) client.send('say', said);

    expect([await client.hear(), await client.hear(), await client.hear()]).toEqual(
      expect.arrayContaining([
        { event: 'said', data: { said: 'a', key: HOST, remaining: 1 } },
        { event: 'said', data: { said: 'b', key: HOST, remaining: 0 } },
        refusal,
      ]),
    );
    client.leave();
    const again = await app.connect();
    expect(await again.ask('say')).toEqual(refusal);
    await app.clock.advance('1 min');
    expect(await again.ask('say')).toMatchObject({ event: 'said' });
    expect([...app.warnings, ...app.errors]).toEqual([]);
  });

  it.each(['Express', 'Fastify'] as const)(
    "is known on %s by its handshake's forwarded address, and never by a payload",
    async (platform) => {
      const app = await start({ trustProxy: 1 }, { platform });
      const client = await app.connect({ 'x-forwarded-for': '198.51.100.1, 203.0.113.1' });
      const claim = { ip: '198.51.100.2', headers: { 'x-forwarded-for': '198.51.100.2' } };

      expect((await client.ask('say', claim)).data.key).toBe('203.0.113.1');
    },
  );

  it('can be keyed by its socket and charged by its message', async () => {
    const key = (socket, context) => (socket === context.switchToWs().getClient() ? 'socket' : 'other');
    const cost = (_, context) => context.switchToWs().getData().length;
    const app = await start({ limits: { default: { rate: '10/min', key, cost } } });

    expect((await (await app.connect()).ask('say', 'abc')).data).toMatchObject({
      key: 'socket',
      remaining: 7,
    });
  });

  it('has its messages held in order, and dropped if it leaves', async () => {
    const app = await start({ limits: { default: { algorithm: 'leaky-bucket', rate: '1/s', queue: 20 } } });
    const client = await app.connect();
    for (let said = 0; said < 15; said++) client.send('say', said);
    await app.reserved('default', 15_000);
    await app.clock.advance('1s');

    expect([await client.hear(), await client.hear()]).toMatchObject([
      { data: { said: 0 } },
      { data: { said: 1 } },
    ]);
    client.leave();
    await app.reserved('default', 1000);
    await app.clock.advance('1 min');
    expect(app.app.get(Chat).handled).toBe(2);
    expect(app.errors).toEqual([]);
  });

  it.each(['handler', 'service'])('learns of the open circuit of a %s', async (event) => {
    const app = await start();
    const client = await app.connect();
    client.send(event);
    await eventually(() => app.errors.length === 1);
    client.send(event);

    await eventually(async () =>
      expect(await client.hear()).toMatchObject({ event: 'exception', data: CIRCUIT_OPEN }),
    );
    expect(app.errors).toHaveLength(1);
  });

  it('is limited by a global guard alone, or else start-up warns', async () => {
    @WebSocketGateway()
    class Bare {
      @SubscribeMessage('say') @RateLimit({ rate: '1/min' }) say() {
        return { event: 'said', data: {} };
      }
    }
    const app = await start({}, { providers: [Bare, GLOBAL_GUARD] });
    const client = await app.connect();
    await client.ask('say');

    expect((await client.ask('say')).event).toBe(app.warnings.length > 0 ? 'said' : 'exception');
  });
});
