import { describe, expect, it } from '@jest/globals';
import { Injectable, Module, Scope, UnauthorizedException } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { WsAdapter } from '@nestjs/platform-ws';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { setImmediate } from 'node:timers/promises';
import { ConnectionLimit, type LimitModuleOptions, type LimitOptions, MemoryStorage } from 'nestjs-limit';
import { io, Manager } from 'socket.io-client';
import { WebSocket } from 'ws';
import { HOST, later, serve } from '../guard/rig.js';
import { eventually } from '../support/eventually.js';

/** Each sends a message at once. `outcome` gives 'connected', or the refusal. */
const CLIENTS = {
  'Socket.IO'(port, headers, path = '') {
    const options = { transports: ['websocket'], forceNew: true, reconnection: false, extraHeaders: headers };
    const socket = io(`http://${HOST}:${port}${path}`, options).emit('say');
    const outcome = new Promise<any>((resolve) =>
      socket
        .on('connect', () => resolve('connected'))
        .on('connect_error', (error: any) => resolve(error.data ?? error.message)),
    );
    return {
      outcome,
      close: () => void socket.disconnect(),
      drop: () => (socket.io.engine.transport as any).ws.terminate(),
    };
  },
  ws(port, headers) {
    const socket = new WebSocket(`ws://${HOST}:${port}`, { headers }).on('error', () => {});
    const outcome = new Promise<any>((resolve) => {
      socket.on('open', () => (socket.send('{"event":"say"}'), resolve('connected')));
      socket.on('unexpected-response', async (_, response) => {
        const body = await text(response);
        if (!response.headers['content-type']?.includes('json')) return resolve(body);
        const { retryAfter, statusCode } = JSON.parse(body);
        const isAlike =
          statusCode === response.statusCode && response.headers['retry-after'] === retryAfter?.toString();
        resolve(isAlike ? JSON.parse(body) : response.headers);
      });
    });
    return { outcome, close: () => socket.close(), drop: () => socket.terminate() };
  },
};
type Kind = keyof typeof CLIENTS;

const key = async ({ headers }) => headers['x-user'];

async function start(
  kind: Kind,
  limit: LimitOptions,
  { gateway = {}, afterInit = (_server) => {}, options = {} as LimitModuleOptions } = {},
) {
  const seen = { connected: 0, said: 0 };

  @WebSocketGateway(gateway)
  @ConnectionLimit('sockets')
  class Chat {
    afterInit(server) {
      afterInit(server);
    }
    handleConnection() {
      seen.connected++;
    }
    @SubscribeMessage('say') say() {
      seen.said++;
    }
  }
  const prepare = (app) => kind === 'ws' && app.useWebSocketAdapter(new WsAdapter(app));
  const app = await serve(
    { limits: { sockets: { key, ...limit } }, ...options },
    { providers: [Chat], prepare },
  );
  function connect(user = 'ann', path?: string, headers = {}) {
    const client = CLIENTS[kind](app.port, { 'x-user': user, ...headers }, path);
    later(client.close);
    return client;
  }
  const used = async (user = 'ann') => (await app.limiter('sockets').peek(user)).used;
  return { ...app, seen, connect, used, freed: () => eventually(async () => (await used()) === 0) };
}

const REFUSED = { statusCode: 429, code: 'RATE_LIMITED', message: 'Too many requests', retryAfter: 1 };

describe.each(Object.keys(CLIENTS) as Kind[])('@ConnectionLimit under %s', (kind) => {
  it('holds a slot for each socket, over replicas, and never connects one too many', async () => {
    const options = { storage: new MemoryStorage() };
    const apps = [
      await start(kind, { maxConcurrent: 5 }, { options }),
      await start(kind, { maxConcurrent: 5 }, { options }),
    ];
    const clients = Array.from({ length: 12 }, (_, i) => apps[i % 2].connect());

    const outcomes = await Promise.all(clients.map(({ outcome }) => outcome));

    expect(outcomes.filter((outcome) => outcome !== 'connected')).toEqual(Array(7).fill(REFUSED));
    const total = (name) => apps[0].seen[name] + apps[1].seen[name];
    await eventually(() => total('said') === 5);
    expect(total('connected')).toBe(5);
    expect(await apps[0].connect('bob').outcome).toBe('connected');
    clients
      .filter((_, i) => outcomes[i] === 'connected')
      .forEach((client, i) => (i % 2 ? client.close() : client.drop()));
    await apps[0].freed();
  });

  it('limits new connections by a rate, and by address behind a proxy', async () => {
    const app = await start(kind, { rate: '1/s', key: 'ip' }, { options: { trustProxy: 1 } });
    const from = (address) => app.connect('ann', '', { 'x-forwarded-for': address }).outcome;
    expect([await from('203.0.113.7'), await from('203.0.113.7'), await from('203.0.113.8')]).toEqual([
      'connected',
      REFUSED,
      'connected',
    ]);
  });

  it('keeps no slot of clients that leave while their key is found', async () => {
    const answers: (() => void)[] = [];
    const requests: any[] = [];
    const slowKey = (request) => (
      requests.push(request),
      new Promise((resolve) => answers.push(() => resolve('ann')))
    );
    const app = await start(kind, { maxConcurrent: 5, key: slowKey });
    for (let reloads = 1; reloads <= 5; reloads++) {
      const client = app.connect();
      await eventually(() => answers.length === reloads);
      client.drop();
    }
    await eventually(() => requests.every(({ socket }) => !socket.readable));
    for (const answer of answers) answer();
    await setImmediate();
    await app.freed();
    expect(app.warnings).toEqual([]);
  });

  it('lets a handshake wait for a slot, unless its client leaves', async () => {
    const app = await start(kind, { maxConcurrent: 1, maxWait: '1 min' });
    const first = app.connect();
    await first.outcome;
    const timers = app.clock.pendingTimers;
    const leaving = app.connect();
    await eventually(() => app.clock.pendingTimers === timers + 1);
    leaving.drop();
    await eventually(() => app.clock.pendingTimers === timers);
    const waiting = app.connect();
    await eventually(() => app.clock.pendingTimers === timers + 1);
    first.close();
    expect([await waiting.outcome, app.seen.connected, await app.used()]).toEqual(['connected', 2, 1]);
  });

  it("comes after the app's own check, and charges nobody whom that turns away", async () => {
    const isKnown = (request) => (request.user = request.headers['x-user']) === 'ann';
    const gateway = {
      verifyClient: ({ req }, done) => void setImmediate().then(() => done(isKnown(req), 401, 'who?')),
    };
    const afterInit = (server) =>
      server.use?.(({ request }, next) => next(isKnown(request) ? undefined : new Error('who?')));
    const app = await start(kind, { maxConcurrent: 1, key: ({ user }) => user }, { gateway, afterInit });
    expect([await app.connect('eve').outcome, await app.connect().outcome]).toEqual(['who?', 'connected']);
    expect([await app.used('eve'), await app.used()]).toEqual([0, 1]);
  });

  it.each([
    [new UnauthorizedException(), { statusCode: 401, message: 'Unauthorized' }],
    [new Error('secret'), { statusCode: 500, message: 'Internal Server Error' }],
  ])('refuses a client whose key throws %s', async (error, refusal) => {
    const app = await start(kind, { maxConcurrent: 1, key: () => Promise.reject(error) });
    expect([await app.connect().outcome, app.seen.connected]).toEqual([refusal, 0]);
    expect(app.warnings.join()).not.toContain('secret');
  });

  it('tells of a cost that can never fit, and does nothing in a disabled app', async () => {
    const limit = { maxConcurrent: 1, cost: 2 };
    expect(await (await start(kind, limit)).connect().outcome).toMatchObject({ code: 'COST_TOO_HIGH' });
    expect(await (await start(kind, limit, { options: { enabled: false } })).connect().outcome).toBe(
      'connected',
    );
  });
});

describe('under Socket.IO', () => {
  it.each([['/chat'], [/^\/ch/]])(
    'the namespace %s is limited, and its slot ends with its socket',
    async (namespace) => {
      const app = await start('Socket.IO', { maxConcurrent: 1 }, { gateway: { namespace } });
      const manager = new Manager(`http://${HOST}:${app.port}`, { extraHeaders: { 'x-user': 'ann' } });
      const sockets = [manager.socket('/'), manager.socket('/chat')];
      later(() => sockets.forEach((socket) => socket.disconnect()));
      await Promise.all(sockets.map((socket) => once(socket as any, 'connect')));
      expect(await app.connect('ann', '/chat').outcome).toEqual(REFUSED);
      sockets[1].disconnect();
      await app.freed();
    },
  );

  it('nothing is kept of refused sockets, though their connection stays open', async () => {
    const listeners: number[] = [];
    const count = (conn) => Reflect.ownKeys(conn).reduce((sum, name) => sum + (conn[name]?.size ?? 0), 0);
    const afterInit = (server) => server.use(({ conn }, next) => (listeners.push(count(conn)), next()));
    const app = await start(
      'Socket.IO',
      { rate: '1/h', cost: 2 },
      { gateway: { namespace: '/chat' }, afterInit },
    );
    const manager = new Manager(`http://${HOST}:${app.port}`, { extraHeaders: { 'x-user': 'ann' } });
    const [lobby, chat] = [manager.socket('/'), manager.socket('/chat', {})];
    later(() => [lobby, chat].forEach((socket) => socket.disconnect()));
    for (let i = 0; i < 10; i++) await once((i > 0 ? chat.connect() : chat) as any, 'connect_error');
    expect([listeners[9], lobby.connected]).toEqual([listeners[1], true]);
  });

  it('a session that is recovered takes a slot again', async () => {
    let server;
    const gateway = { connectionStateRecovery: {} };
    const app = await start(
      'Socket.IO',
      { maxConcurrent: 1 },
      { gateway, afterInit: (given) => (server = given) },
    );
    const socket = io(`http://${HOST}:${app.port}`, {
      extraHeaders: { 'x-user': 'ann' },
      reconnection: false,
      forceNew: true,
    });
    later(() => socket.disconnect());
    await once(socket as any, 'connect');
    server.emit('news');
    await once(socket as any, 'news');
    socket.io.engine.close();
    await app.freed();
    await once(socket.connect() as any, 'connect');
    expect([socket.recovered, await app.used()]).toEqual([true, 1]);
  });

  it('a request-scoped gateway is limited too', async () => {
    @WebSocketGateway()
    @Injectable({ scope: Scope.REQUEST })
    @ConnectionLimit('sockets')
    class Scoped {
      handleConnection() {}
    }
    const app = await serve({ limits: { sockets: { maxConcurrent: 1 } } }, { providers: [Scoped] });
    const connect = () => {
      const client = CLIENTS['Socket.IO'](app.port, {});
      later(client.close);
      return client.outcome;
    };
    expect([await connect(), await connect(), app.errors]).toEqual(['connected', REFUSED, []]);
  });
});

describe('start-up stops', () => {
  @WebSocketGateway()
  @ConnectionLimit('sockets')
  class Chat {}

  @ConnectionLimit('sockets')
  class Service {}

  const limits = { sockets: { maxConcurrent: 1 } };

  it('for a limit that is not declared, and on what is no gateway', async () => {
    await expect(serve({}, { providers: [Chat] })).rejects.toThrow(/Chat.@ConnectionLimit is 'sockets'/);
    await expect(serve({ limits }, { providers: [Service] })).rejects.toThrow(/@WebSocketGateway/);
  });

  it('for a limit by address where nothing is said of proxies', async () => {
    const { NODE_ENV } = process.env;
    process.env.NODE_ENV = 'production';
    later(() => (process.env.NODE_ENV = NODE_ENV));
    await expect(serve({ limits }, { providers: [Chat] })).rejects.toThrow(/'sockets' on 'Chat'.*trustProxy/);
  });

  it('without the module', async () => {
    @Module({ providers: [Chat] })
    class Bare {}
    const app = await NestFactory.create(Bare, { logger: false });
    later(() => app.close());
    await expect(app.init()).rejects.toThrow('LimitModule.forRoot()');
  });
});
