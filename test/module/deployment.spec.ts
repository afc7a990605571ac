import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { Controller, Get, Inject, Injectable, Scope, UseGuards } from '@nestjs/common';
import { REQUEST } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { WsAdapter } from '@nestjs/platform-ws';
import { WebSocketGateway } from '@nestjs/websockets';
import cluster from 'node:cluster';
import { once } from 'node:events';
import { ConnectionLimit, LimitModule, Pace, RateLimit, Throttle } from 'nestjs-limit';
import { RedisStorage } from 'nestjs-limit/redis';
import { WebSocket } from 'ws';
import { GLOBAL_GUARD, HOST, later, serve, type Setup } from '../guard/rig.js';
import { moduleOf, startApp } from './apps.js';

afterEach(() => void jest.restoreAllMocks());
const setEnv = (env: object) => jest.replaceProperty(process, 'env', { ...process.env, ...env });

@Controller()
class Shop {
  @Get() buy() {}
}
const rate = '1/min';
const GUARDED = { controllers: [Shop], providers: [GLOBAL_GUARD] };

describe('options that depend on the request', () => {
  @Injectable({ scope: Scope.REQUEST })
  class Tenant {}
  @Injectable()
  class Plans {
    constructor(readonly tenant: Tenant) {}
  }
  @Injectable()
  class Audit {
    @Inject(REQUEST) request: unknown;
  }
  @Injectable({ scope: Scope.TRANSIENT })
  class Settings {}
  const providers = [Tenant, Plans, Audit, Settings];
  const imports = [moduleOf({ providers, exports: providers })];
  const useFactory = () => ({ limits: { default: { rate } } });
  const start = (...inject) =>
    startApp({ imports: [LimitModule.forRootAsync({ imports, inject, useFactory })], ...GUARDED });

  it.each([
    [Tenant, 'injects Tenant, which is request-scoped'],
    [Plans, 'injects Plans, which injects Tenant, which is request-scoped'],
    [Audit, 'injects Audit, which injects REQUEST, which'],
  ])('stop start-up: %p', (provider, text) => expect(start(Settings, provider)).rejects.toThrow(text));

  it('are not those of a transient provider', async () => {
    const { get } = await start(Settings);
    expect([await get(), await get()]).toEqual([200, 429]);
  });
});

describe('a deployed app that limits by address', () => {
  const start = (options = {}, setup: Setup = {}) =>
    serve({ environment: 'staging', limits: { default: { rate } }, ...options }, { ...GUARDED, ...setup });
  const keyedBy = (key) => ({ limits: { default: { rate, key } } });
  const FAULT = /keyed by address.*trustProxy: 1 .*trustProxy: 0/;

  it.each<[string, object, Setup?]>([
    ['on Express', {}],
    ['on Fastify', {}, { platform: 'Fastify' }],
    ['with an empty variable', { trustProxy: '' }],
    ['with an empty variable in a list', { trustProxy: [undefined] }],
    ['with an empty list', { trustProxy: [] }],
    ["by the request's ip", keyedBy(({ user, ip }) => user?.id ?? ip)],
    ['by request.ip', keyedBy((request) => request.ip)],
    ['by the ip of a parameter with any name', keyedBy(async (incoming) => `ip:${incoming.ip}`)],
    ["by the client's address", keyedBy((_request, _context, { address }) => address)],
  ])('must say what stands before it: %s', (_, options, setup = {}) =>
    expect(start(options, setup)).rejects.toThrow(FAULT),
  );

  it.each<[string, object, (() => Setup)?]>([
    ['trustProxy: 1', { trustProxy: 1 }],
    ["Express's setting", {}, () => ({ prepare: (app: any) => app.set('trust proxy', 1) })],
    ["Fastify's setting", {}, () => ({ adapter: new FastifyAdapter({ trustProxy: 'loopback' }) })],
    ["Fastify's count of hops", {}, () => ({ adapter: new FastifyAdapter({ trustProxy: 1 as any }) })],
  ])('tells clients and their sockets apart with %s', async (_, options, setup = () => ({})) => {
    @WebSocketGateway()
    @ConnectionLimit('sockets')
    class Chat {}
    const given: Setup = setup();
    const { statuses, port, warnings } = await start(
      { limits: { default: { rate }, sockets: { rate } }, ...options },
      {
        ...given,
        providers: [GLOBAL_GUARD, Chat],
        prepare: (app) => (app.useWebSocketAdapter(new WsAdapter(app)), given.prepare?.(app)),
      },
    );
    async function connects(headers) {
      const socket = new WebSocket(`ws://${HOST}:${port}`, { headers });
      later(() => socket.terminate());
      return once(socket, 'open').then(Boolean, () => false);
    }
    for (const address of ['203.0.113.1', '203.0.113.2']) {
      const headers = { 'x-forwarded-for': address };
      expect(await statuses(2, '/', headers)).toEqual([200, 429]);
      expect([await connects(headers), await connects(headers)]).toEqual([true, false]);
    }
    expect(warnings).toEqual([]);
  });

  it.each<[object, Setup?]>([
    [{ trustProxy: 0 }],
    [{ trustProxy: ' 0' }],
    [{ environment: 'Development' }],
    [{}, { prepare: (app: any) => app.set('trust proxy', false) }],
    [keyedBy('global')],
    [keyedBy(({ headers }) => headers.address ?? 'none')],
    [keyedBy(({ headers }) => headers['cf-connecting-ip'] ?? 'none')],
    [keyedBy((request) => request.query.ip ?? 'none')],
  ])('starts with %j', async (options, setup = {}) => {
    const { statuses, warnings } = await start(options, setup);
    expect([await statuses(2), warnings]).toEqual([[200, 429], []]);
  });

  it.each([
    [{}, [expect.stringMatching(FAULT)]],
    [{ trustProxy: 0 }, []],
    [{ environment: 'test' }, []],
  ])("is warned once of a selector's own limit, which start-up cannot see: %j", async (options, expected) => {
    @Controller()
    class Api {
      @Get() @RateLimit(() => ({ rate })) call() {}
    }
    const { statuses, warnings } = await start({ limits: {}, ...options }, { controllers: [Api] });
    expect([await statuses(2), warnings]).toEqual([[200, 429], expected]);
  });

  it.each<[object, Setup, unknown[]]>([
    [{ trustProxy: 1 }, {}, [expect.stringMatching(/'default' holds request\.ip.*proxy's.*\{ address \}/)]],
    [{ trustProxy: 1 }, { prepare: (app: any) => app.set('trust proxy', 1) }, []],
    [{ trustProxy: 0 }, {}, []],
  ])(
    "is warned once of a longer key that holds the proxy's address: %j, %j",
    async (options, setup, lines) => {
      const { statuses, warnings } = await start({ ...keyedBy(({ ip }) => `ip:${ip}`), ...options }, setup);
      expect([await statuses(2, '/', { 'x-forwarded-for': '203.0.113.1' }), warnings]).toEqual([
        [200, 429],
        lines,
      ]);
    },
  );

  it('is told in the same error that propagation.trust goes by address', () =>
    expect(start({ propagation: { trust: 'loopback' } })).rejects.toThrow(
      /propagation\.trust goes by address.*\n.*keyed by address/,
    ));

  it('counts what a selector may choose, and not what is paced', async () => {
    @Controller()
    @UseGuards(Throttle)
    class Api {
      @Get() @RateLimit(() => 'plan') @Pace('partner') async call() {}
    }
    const withPlan = (key) =>
      start(
        { limits: { plan: { rate, key }, partner: { rate, queue: 1 } } },
        { controllers: [Api], providers: [] },
      );
    await expect(withPlan('ip')).rejects.toThrow(FAULT);
    expect((await withPlan('global')).warnings).toEqual([]);
  });
});

describe('memory storage', () => {
  const warningsOf = async (rate: string, environment = 'test') =>
    (await serve({ environment, limits: { plan: { rate } } }, {})).warnings;

  it.each([
    ['node:cluster', () => jest.replaceProperty(cluster, 'isWorker', true)],
    ['PM2', () => setEnv({ pm_id: '0' })],
  ])('gets a warning in a worker of %s', async (_, arrange) => {
    arrange();
    expect(await warningsOf(rate)).toEqual([expect.stringMatching(/multiplied.*RedisStorage/)]);
  });

  it('gets a warning under a deployed quota', async () => {
    expect(await warningsOf('5/month', 'production')).toEqual([
      expect.stringMatching(/restart erases.*'plan'.*RedisStorage/),
    ]);
    expect([await warningsOf('5/month'), await warningsOf(rate, 'production')]).toEqual([[], []]);
  });
});

describe('with no NODE_ENV', () => {
  const start = (connection, options = {}) => {
    setEnv({ NODE_ENV: undefined });
    const production = { storage: new RedisStorage(connection, { namespace: 'shop' }) };
    return startApp({ imports: [LimitModule.forRoot({ environments: { production }, ...options })] });
  };

  it.each(['redis://127.0.0.1:1', { host: '127.0.0.1', port: 1 }])(
    "production's server %j stops start-up",
    async (server) => {
      await expect(start(server)).rejects.toThrow(/NODE_ENV is missing: .*NODE_ENV=production/);
      expect((await start(server, { environment: 'development' })).lines).toHaveLength(1);
    },
  );

  it.each([undefined, '', { host: undefined }])('the app starts while that is %j', async (server) => {
    expect((await start(server)).lines).toEqual(["Environment 'development', memory storage"]);
  });
});
