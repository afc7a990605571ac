import { describe, expect, it } from '@jest/globals';
import {
  Controller,
  Get,
  Injectable,
  Query,
  Res,
  Scope,
  Sse,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { APP_GUARD, ApplicationConfig } from '@nestjs/core';
import { AsyncLocalStorage } from 'node:async_hooks';
import { get } from 'node:http';
import { Readable } from 'node:stream';
import {
  CircuitBreakerInterceptor,
  CircuitBreakers,
  LimitEvents,
  type LimitModuleOptions,
  LoadGroup,
  Priority,
  RateLimit,
  SkipLoadShedding,
  Throttle,
  UseLoadShedding,
} from 'nestjs-limit';
import { LimitDashboardModule } from 'nestjs-limit/dashboard';
import { concat, defer, map, NEVER } from 'rxjs';
import { Shedder } from '../../libs/limit/src/shedding/shedder.js';
import { GLOBAL_GUARD, HOST, later, PLATFORMS, serve, type Setup } from '../guard/rig.js';
import { congest, Database, ON, overload, OVERLOADED, until, watch } from './rig.js';

const tenant = new AsyncLocalStorage<string>();

@Injectable()
class SignIn {
  constructor(private readonly database: Database) {}

  async canActivate() {
    return Boolean(await this.database.query());
  }
}

@Controller()
class Shop {
  constructor(private readonly database: Database) {}

  @Get('orders')
  @Priority(({ headers }) => headers['x-priority'] as 'low')
  @UseInterceptors(CircuitBreakerInterceptor)
  orders(@Query('note') note?: string) {
    return this.database.query(note ?? tenant.getStore());
  }
  @Get('search') @LoadGroup(' search ') search() {
    return this.database.query();
  }
  @Get('health') @SkipLoadShedding() health() {
    return 'up';
  }
  @Get('account') @UseGuards(SignIn) account() {}
  @Get('home') home() {
    return 'home';
  }
  @Get('paced') @UseGuards(Throttle) @RateLimit({ rate: '1/s', burst: 1, maxWait: '1min' }) paced() {
    return 'paced';
  }
  @Get('broken') broken() {
    throw new Error('broken');
  }
  @Get('observable') observable() {
    return concat(
      defer(() => this.database.query()),
      NEVER,
    );
  }
  @Sse('events') events() {
    return this.observable().pipe(map((data) => ({ data })));
  }
  @Get('download') async download(@Res() response) {
    const body = new Readable({ read() {} });
    body.push(await this.database.query());
    body.pipe(response.raw ?? response);
  }
  @Get('by-user') @Priority((request: any) => request.user.priority) byUser() {
    return 'ran';
  }
  @Get('async') @Priority((async () => 'low') as never) async() {
    return 'ran';
  }
}

@Controller({ path: 'scoped', scope: Scope.REQUEST })
class Scoped {
  constructor(private readonly database: Database) {}

  @Get() orders() {
    return this.database.query();
  }
}

describe.each(PLATFORMS)('load shedding on %s', (platform) => {
  async function start(options: LimitModuleOptions = ON, setup?: Setup) {
    const server = await serve(options, {
      platform,
      controllers: [Shop, Scoped],
      providers: [Database],
      ...setup,
    });
    const watched = watch(server);
    later(() => watched.database.recover());
    const inFlight = () => server.app.get(Shedder).snapshot().groups[0]?.inFlight;
    return { ...server, ...watched, inFlight };
  }

  async function congested(options?: LimitModuleOptions, setup?: Setup, path = '/orders') {
    const app = await start(options, setup);
    await congest(app, () => app.get(path));
    return app;
  }

  it('holds a request for maxWait, refuses it, and says when shedding starts and ends', async () => {
    const app = await congested({
      loadShedding: { maxWait: '200ms' },
      breakers: { default: { consecutiveFailures: 1 } },
    });
    const events: object[] = [];
    app.app.get(LimitEvents).shedding$.subscribe((event) => events.push(event));
    const replies = [app.get('/orders'), app.get('/orders')];
    await app.queued(2);
    await app.clock.advance(199);
    expect(app.shedding.stats()).toMatchObject({ shedding: false, queued: { normal: 2 } });
    await app.clock.advance(1);

    for (const reply of await Promise.all(replies)) {
      expect(reply).toMatchObject({ status: 503, headers: { 'retry-after': '1' }, body: OVERLOADED });
    }
    expect(app.shedding.stats()).toEqual({
      shedding: true,
      reason: 'latency',
      limits: { default: expect.any(Number) },
      queued: { critical: 0, normal: 0, low: 0 },
      refused: { critical: 0, normal: 2, low: 0 },
    });
    await app.clock.advance('1s');
    expect(events).toMatchObject([{ shedding: true, reason: 'latency' }, { shedding: false }]);
    expect(app.warnings).toEqual(['Load shedding started: requests are queueing at a dependency']);
    expect(app.app.get(CircuitBreakers).get('Shop.orders').state).toBe('closed');
    expect([app.database.calls, app.errors]).toEqual([[], []]);
  });

  it('starts higher priorities first, each in its own async context', async () => {
    const prepare = (app) => app.use((request, _, next) => tenant.run(request.headers['x-priority'], next));
    const app = await congested(ON, { prepare });
    const replies = ['low', 'normal', ' CRITICAL'].map((level) =>
      app.get('/orders', { 'x-priority': level }),
    );
    await app.queued(3);
    app.database.recover();

    expect(await Promise.all(replies)).toMatchObject([{ status: 200 }, { status: 200 }, { status: 200 }]);
    expect(app.database.calls).toEqual(['CRITICAL', 'normal', 'low']);
  });

  it('holds no route that is fast, skipped or of another group, nor the dashboard', async () => {
    const imports = [LimitDashboardModule.register({ path: 'limits', unprotected: true })];
    const app = await congested(ON, { imports });
    void app.get('/search');
    await until(() => app.database.calls.length === 1);

    for (const path of ['/home', '/health', '/limits']) expect((await app.get(path)).status).toBe(200);
    expect(app.app.get(Shedder).snapshot().groups).toMatchObject([{ name: 'default' }, { name: 'search' }]);
  });

  it('never starts a request whose client has left', async () => {
    const app = await congested();
    const leaving = new AbortController();
    const closed = new Promise((resolve) =>
      app.app.getHttpServer().once('request', (_, response) => response.on('close', resolve)),
    );
    app.get('/orders?note=left', {}, leaving.signal).catch(() => {});
    await app.queued(1);
    leaving.abort();
    await closed;
    app.database.recover();
    await app.get('/orders?note=stayed');

    expect(app.database.calls).toEqual(['stayed']);
    expect([app.inFlight(), app.shedding.stats().refused.normal, app.errors]).toEqual([0, 0, []]);
  });

  it.each(['/events', '/download'])('counts the stream of %s until its first value', async (path) => {
    const app = await start();
    const request = get({ host: HOST, port: app.port, path, agent: false }).on('error', () => {});
    later(() => request.destroy());
    await until(() => app.database.calls.length === 1);
    await app.get('/health');
    expect(app.inFlight()).toBe(1);
    app.database.answerOne();
    await until(() => app.inFlight() === 0);
  });

  it.each<[string, string, (app: Awaited<ReturnType<typeof start>>) => unknown]>([
    ['its handler ends', '/orders', (app) => app.database.answerOne()],
    ['ten seconds have passed, if nothing ends it', '/observable', (app) => app.clock.advance('10s')],
  ])('keeps the slot of a client who hangs up until %s', async (_, path, finish) => {
    const app = await start();
    const leaving = new AbortController();
    const closed = new Promise((resolve) =>
      app.app.getHttpServer().once('request', (_, response) => response.on('close', resolve)),
    );
    app.get(path, {}, leaving.signal).catch(() => {});
    await until(() => app.database.calls.length === 1);
    await app.clock.advance(100);
    leaving.abort();
    await closed;
    await app.clock.advance('1s');
    expect(app.inFlight()).toBe(1);
    await finish(app);
    await until(() => app.inFlight() === 0);
  });

  it('frees the slot of a handler that throws, and takes none while a rate limit makes a client wait', async () => {
    const app = await start();
    expect((await app.get('/broken')).status).toBe(500);
    await app.get('/paced');
    const waiting = app.get('/paced');
    await app.reserved('Shop.paced', 2000);
    expect(app.inFlight()).toBe(0);
    await app.clock.advance('1s');
    expect((await waiting).status).toBe(200);
  });

  it('spends no permit on a request that it refuses', async () => {
    const limits = { default: { rate: '100/day' } };
    const app = await congested({ ...ON, limits }, { providers: [Database, GLOBAL_GUARD] });
    const before = await app.remaining('default');
    const reply = app.get('/orders');
    await app.queued(1);
    await app.clock.advance(500);
    expect([(await reply).status, await app.remaining('default')]).toEqual([503, before]);
  });

  it("counts the time of the app's guards, and runs none for a request that it refuses", async () => {
    const app = await congested(ON, {}, '/account');
    const reply = app.get('/account');
    await app.queued(1);
    await app.clock.advance(500);
    expect([(await reply).status, app.database.calls]).toEqual([503, []]);
  });

  it('refuses the heaviest client first, by address or by key', async () => {
    const cases: [LimitModuleOptions, string][] = [
      [{ ...ON, trustProxy: 1 }, 'x-forwarded-for'],
      [{ loadShedding: { maxWait: 500, key: ({ headers }) => headers['x-tenant'] } }, 'x-tenant'],
    ];
    for (const [options, header] of cases) {
      const app = await congested(options);
      const ask = (note: string, client: string) => app.get(`/orders?note=${note}`, { [header]: client });
      await overload(app, () => ask('greedy', '10.0.0.1'));
      const { refused } = app.shedding.stats();
      const modest = ask('modest', '10.0.0.2');
      await until(() => app.shedding.stats().refused.normal > refused.normal);
      for (let i = 0; i < 8; i++) void ask('greedy', '10.0.0.1');
      await until(() => app.shedding.stats().refused.normal > refused.normal + 8);
      app.database.recover();
      expect([(await modest).status, app.database.calls[0]]).toEqual([200, 'modest']);
    }
  });

  it('tells clients apart by address when the key function fails', async () => {
    const app = await start({ loadShedding: { key: ({ user }) => user.id } });
    expect((await app.get('/home')).status).toBe(200);
    expect(app.warnings).toEqual([expect.stringMatching(/loadShedding.key threw/)]);
  });

  it("puts a trusted caller's priority and later calls first, and drops a request whose time is up", async () => {
    const app = await congested({ ...ON, propagation: { trust: ['127.0.0.0/8'] } });
    const ask = (note: string, headers = {}) => app.get(`/orders?note=${note}`, headers);
    const hurried = ask('hurried', { 'x-request-timeout-ms': '100' });
    const replies = [
      ask('first'),
      ask('later', { 'x-request-later-call': '1' }),
      ask('critical', { 'x-request-priority': 'critical' }),
    ];
    await app.queued(4);
    await app.clock.advance(100);
    expect((await hurried).body).toMatchObject({ statusCode: 504, code: 'CALL_TIMEOUT' });
    app.database.recover();
    await Promise.all(replies);
    expect([app.database.calls, app.errors]).toEqual([['critical', 'later', 'first'], []]);
  });

  it.each([
    ['a stranger', [], {}],
    ['a trusted caller', ['127.0.0.0/8'], { default: expect.any(Number) }],
  ])('goes by the deadlines that %s misses only if it is trusted', async (_, trust, limits) => {
    const app = await start({ ...ON, propagation: { trust: trust.length > 0 && trust } });
    for (let sent = 1; sent <= 10; sent++) {
      const reply = app.get('/orders');
      await until(() => app.database.calls.length === sent);
      app.database.answerOne();
      await reply;
    }
    for (let sent = 1; sent <= 30 && !app.shedding.stats().limits.default; sent++) {
      void app.get('/orders', { 'x-request-timeout-ms': '400' });
      await until(() => app.database.calls.length === sent + 10);
      await app.clock.advance(30);
      await app.get('/health');
    }
    expect(app.shedding.stats().limits).toEqual(limits);
  });

  it('covers a request-scoped controller', async () => {
    const app = await congested(ON, {}, '/scoped');
    const reply = app.get('/scoped');
    await app.queued(1);
    await app.clock.advance(500);
    expect((await reply).body).toMatchObject(OVERLOADED);
  });

  it('lets all through while an override has it off', async () => {
    const app = await congested();
    void app.get('/orders');
    await app.queued(1);
    await app.shedding.override({ enabled: false }, '1min');
    void app.get('/orders');
    await until(() => app.database.calls.length === 2);

    await app.shedding.restore();
    void app.get('/orders');
    await app.queued(1);
  });

  it('goes on serving new connections while the app drains', async () => {
    let status: number | undefined;
    const draining = {
      provide: 'drain',
      useValue: { beforeApplicationShutdown: async () => ({ status } = await app.get('/home')) },
    };
    const app = await start(ON, { providers: [Database, draining] });
    await app.close();
    expect(status).toBe(200);
  });

  it('asks for the priority before any guard, and survives a function that fails', async () => {
    const signIn = {
      canActivate: (context) => Boolean((context.getArgByIndex(0).user = { priority: 'low' })),
    };
    const app = await start(ON, { providers: [Database, { provide: APP_GUARD, useValue: signIn }] });
    app.database.recover();
    for (const path of ['/by-user', '/by-user', '/async', '/orders']) {
      expect((await app.get(path, { 'x-priority': 'urgent' })).status).toBe(200);
    }

    expect(app.warnings).toEqual([
      expect.stringMatching(/Shop.byUser.* threw. It runs before authentication/),
      expect.stringMatching(/Shop.async.* is async/),
      expect.stringMatching(/Shop.orders.* gave something other than/),
    ]);
  });

  it.each<[string, LimitModuleOptions]>([
    ['by default', {}],
    ['in a disabled module', { ...ON, enabled: false }],
    ['in this environment', { ...ON, environments: { test: { loadShedding: false } } }],
  ])('adds nothing to a request when it is off %s', async (_, options) => {
    const app = await start(options);
    const config = app.app.get(ApplicationConfig);
    await app.get('/home');

    expect([...config.getGlobalGuards(), ...config.getGlobalInterceptors()]).toEqual([]);
    expect(app.inFlight()).toBeUndefined();
    await expect(app.shedding.override({ enabled: true }, '1min')).rejects.toThrow('cannot switch');
  });
});

it('names what is wrong with a decorator', () => {
  expect(() => Priority('high' as never)).toThrow(/@Priority takes one of .*critical.*, not .high./);
  expect(() => LoadGroup(' ')).toThrow('@LoadGroup takes a name');
  expect(() => UseLoadShedding()(Shop.prototype as never)).toThrow('goes on a class');
});
