import { describe, expect, it } from '@jest/globals';
import {
  Catch,
  Controller,
  Get,
  Injectable,
  Module,
  Post,
  Res,
  Sse,
  StreamableFile,
  UseFilters,
  UseGuards,
} from '@nestjs/common';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { ApplicationConfig } from '@nestjs/core';
import { AsyncResource } from 'node:async_hooks';
import { once } from 'node:events';
import { request } from 'node:http';
import { PassThrough } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { Deadline, LimitEvents, type LimitModuleOptions, Priority, RateLimit, Throttle } from 'nestjs-limit';
import { finalize, NEVER, of, Subject } from 'rxjs';
import { HOST, PLATFORMS, serve, type Setup } from '../guard/rig.js';
import { eventually } from '../support/eventually.js';
import { Probe, TIMED_OUT } from './rig.js';

@Injectable()
class SlowGuard {
  constructor(private readonly probe: Probe) {}

  async canActivate() {
    this.probe.notes.push(await this.probe.hold());
    return true;
  }
}

@Catch()
class OwnFilter {
  catch(error, host) {
    host.switchToHttp().getResponse().status(418).send({ own: error.code });
  }
}

@Controller()
class Shop {
  readonly file = new PassThrough();
  readonly news = new Subject<{ data: string }>();
  /** Runs work as a timer or a pooled socket that the request started would. */
  later!: <T>(work: () => T) => T;

  constructor(private readonly probe: Probe) {}

  @Get('see') see() {
    this.later = AsyncResource.bind((work) => work());
    this.probe.signals.push(this.probe.request.signal);
    return this.probe.see();
  }
  @Post('see') write() {
    return this.probe.see();
  }
  @Get('own') @Deadline('5s') own() {
    return this.probe.see();
  }
  @Get('lifted') @Deadline(false) lifted() {
    return this.probe.see();
  }
  @Get('critical') @Priority('critical') critical() {
    return this.probe.see();
  }
  @Get('headers') headers() {
    return { own: this.probe.request.headers(), detached: this.probe.request.detach(() => this.probe.see()) };
  }
  @Get('hold') async hold() {
    this.later = AsyncResource.bind((work) => work());
    await this.probe.hold();
    this.probe.notes.push(await this.probe.call(), await this.probe.request.detach(this.probe.call));
  }
  @Post('hold') holdWrite() {
    return this.hold();
  }
  @Post('cancellable') @Deadline('2s', { cancelOnLeave: true }) cancellable() {
    return this.hold();
  }
  @Get('filtered') @UseFilters(OwnFilter) filtered() {
    return this.hold();
  }
  @Get('file') async download() {
    await this.probe.hold();
    return new StreamableFile(this.file);
  }
  @Get('attachment') attachment() {
    return new StreamableFile(this.file, { disposition: 'attachment' });
  }
  @Sse('feed') @UseGuards(Throttle) @RateLimit({ maxConcurrent: 1 }) async feed() {
    await this.probe.hold();
    return of('first');
  }
  @Get('piped') piped(@Res() response) {
    const { signal } = this.probe.request;
    signal.addEventListener('abort', () => this.file.destroy(signal.reason));
    this.file.pipe(response.raw ?? response);
  }
  @Get('broken') broken(@Res() response) {
    const raw = response.raw ?? response;
    this.file.once('error', () => raw.writeHead(404).end()).pipe(raw);
    this.file.destroy(new Error('No such file'));
  }
  @Get('silent') silent() {
    this.probe.notes.push('subscribed');
    return NEVER.pipe(finalize(() => this.probe.notes.push('unsubscribed')));
  }
  @Get('callback') callback(@Res() response) {
    void this.probe.hold().then(() => {
      (response.raw ?? response).setHeader('x-late', '1').end('late');
      this.probe.notes.push('survived');
    });
  }
  @Post('guarded')
  @UseGuards(Throttle, SlowGuard)
  @RateLimit('quota')
  guarded() {
    this.probe.notes.push('handled');
  }
  @Sse('news') stream() {
    this.probe.signals.push(this.probe.request.signal);
    return this.news;
  }
}

const TIMEOUT = 'x-request-timeout-ms';
const PRIORITY = 'x-request-priority';
const quota = { algorithm: 'calendar-window', rate: '9/day' } as const;

async function start(options: LimitModuleOptions, setup: Setup = {}) {
  const server = await serve(
    { limits: { quota }, breakers: { default: {} }, ...options },
    { controllers: [Shop], providers: [Probe], ...setup },
  );
  const see = async (path: string, headers = {}) => (await server.get(path, headers)).body;
  return { ...server, see, probe: server.app.get(Probe), shop: server.app.get(Shop) };
}

it("trusts no stranger behind a proxy that only Fastify's count of hops states", async () => {
  const adapter = new FastifyAdapter({ trustProxy: 1 as never });
  const { see } = await start(
    { propagation: { trust: ['loopback', '10.0.0.0/8'] } },
    { platform: 'Fastify', adapter },
  );
  const from = (address: string) => see('/see', { 'x-forwarded-for': address, [PRIORITY]: 'critical' });

  expect([await from('203.0.113.9'), await from('10.1.2.3')]).toEqual([
    'normal Infinity',
    'critical Infinity',
  ]);
});

it("lends a request's context to no lookup, and to no subscriber of a change of state", async () => {
  const seen: string[] = [];
  const lookup = () => void seen.push(probe.see());
  const { probe, shop, see, limiter, app } = await start({
    propagation: { deadline: '2s' },
    limits: { quota: { ...quota, lookup } },
    breakers: { default: { minimumCalls: 1 } },
  });
  app.get(LimitEvents).breakers$.subscribe(() => seen.push(probe.see()));
  const reply = see('/hold');
  await probe.isHolding();
  await shop.later(() => limiter('quota').take('key'));
  const failing = () => probe.breakers.get('default').execute(() => Promise.reject(new Error('Down')));
  await shop.later(failing).catch(() => {});
  probe.release();
  await reply;

  expect(seen).toEqual(['normal Infinity', 'normal Infinity']);
});

describe.each(PLATFORMS)('a request on %s', (platform) => {
  const startWith = (propagation: object = {}, more = {}) =>
    start({ propagation: { deadline: '2s', ...propagation }, ...more }, { platform });

  it('has the earliest of its own deadline and the one that came in', async () => {
    const { see } = await startWith();

    for (const [path, headers, remaining] of [
      ['/see', {}, 2000],
      ['/own', {}, 5000],
      ['/lifted', {}, Infinity],
      ['/see', { [TIMEOUT]: ' 300 ' }, 300],
      ['/see', { [TIMEOUT]: '9000' }, 2000],
      ['/lifted', { [TIMEOUT]: '9000' }, 9000],
      ['/see', { [TIMEOUT]: '700', 'x-envoy-expected-rq-timeout-ms': '400' }, 400],
      ['/see', { 'x-envoy-expected-rq-timeout-ms': '0' }, 2000],
      ...['-5', 'soon', '', '1s', '0x10', '5, 6'].map((bad) => ['/see', { [TIMEOUT]: bad }, 2000] as const),
    ] as const) {
      expect([path, headers, await see(path, headers)]).toEqual([path, headers, `normal ${remaining}`]);
    }
    expect(await see('/see', { [TIMEOUT]: '0' })).toEqual(TIMED_OUT);
  });

  it('may be lowered by anyone, and raised only from within trust, as seen through the proxies', async () => {
    const { see } = await startWith({ trust: ['10.0.0.0/8', 'loopback'] }, { trustProxy: 1 });
    const from = (address: string, priority: string) => ({
      'x-forwarded-for': address,
      [PRIORITY]: priority,
    });

    expect(await see('/see', { [PRIORITY]: 'Critical' })).toBe('critical 2000');
    expect(await see('/see', from('10.1.2.3', 'critical'))).toBe('critical 2000');
    for (const stranger of ['203.0.113.9', '10.1.2.3, 203.0.113.9', 'garbage']) {
      expect(await see('/see', from(stranger, 'critical'))).toBe('normal 2000');
    }
    expect(await see('/critical', from('203.0.113.9', 'low'))).toBe('low 2000');
    expect(await see('/critical', from('10.1.2.3', 'urgent'))).toBe('critical 2000');
  });

  it('gets a 504 at its deadline, after which only detached calls start', async () => {
    const { get, probe, clock, errors } = await startWith();
    const reply = get('/hold');
    await probe.isHolding();

    await clock.advance(1999);
    expect(probe.signals[0].aborted).toBe(false);
    await clock.advance(1);
    expect(await reply).toMatchObject({ status: 504, body: TIMED_OUT });
    expect(probe.signals[0].reason.code).toBe('CALL_TIMEOUT');
    probe.release();
    await eventually(() => probe.notes.length === 2);
    expect([probe.notes, errors]).toEqual([['CALL_TIMEOUT', 'ran'], []]);
  });

  it("has its timeout shaped by the app's filter, and its Observable ended", async () => {
    const { get, probe, clock } = await startWith();
    const replies = Promise.all([get('/filtered'), get('/silent')]);
    await eventually(() => probe.signals.length + probe.notes.length === 2);
    await clock.advance('2s');

    expect((await replies).map(({ body }) => body)).toEqual([{ own: 'CALL_TIMEOUT' }, TIMED_OUT]);
    expect(probe.notes).toEqual(['subscribed', 'unsubscribed']);
  });

  it('gets its 504 from a handler that answers by callback, whose late answer does no harm', async () => {
    const { get, probe, clock } = await startWith();
    const reply = get('/callback');
    await probe.isHolding();
    await clock.advance('2s');

    expect(await reply).toMatchObject({ status: 504, body: TIMED_OUT });
    probe.release();
    await eventually(() => probe.notes.includes('survived'));
  });

  it('closes the file of an answer that comes too late', async () => {
    const { get, probe, shop, clock } = await startWith();
    const reply = get('/file');
    await probe.isHolding();
    await clock.advance('2s');

    expect(await reply).toMatchObject({ status: 504, body: TIMED_OUT });
    probe.release();
    await eventually(() => shop.file.destroyed);
  });

  it('gets its 504 as no download, if its file is silent', async () => {
    const { get, shop, clock } = await startWith();
    const reply = get('/attachment');
    await eventually(() => shop.file.readableFlowing === true);
    await clock.advance('2s');

    const { status, headers } = await reply;
    expect([status, headers['content-disposition']]).toEqual([504, undefined]);
  });

  it('gets its 504 while an @Sse() handler has a slot, which comes back', async () => {
    const { get, probe, clock } = await startWith();
    const reply = get('/feed');
    await probe.isHolding();
    // Nest sends a stream's headers on a timer.
    await sleep(20);
    await clock.advance('2s');
    expect((await reply).status).toBe(504);

    probe.release();
    const next = get('/feed');
    await probe.isHolding();
    probe.release();
    expect((await next).body).toMatch('data: first');
  });

  it('gets its 504 during a slow guard, and is then neither handled nor billed', async () => {
    const { post, probe, clock, remaining, errors } = await startWith();
    const reply = post('/guarded', {}, { [TIMEOUT]: '500' });
    await probe.isHolding();
    expect(await remaining('quota')).toBe(8);
    await clock.advance(500);

    expect(await reply).toMatchObject({ status: 504, body: TIMED_OUT });
    probe.release();
    await eventually(async () => (await remaining('quota')) === 9);
    expect([probe.notes, errors]).toEqual([['normal 0'], []]);
  });

  it("is not cut by a stranger's deadline once its write has started", async () => {
    const [stranger, own] = [await startWith(), await startWith({ trust: 'loopback' })];

    expect((await stranger.post('/see', {}, { [TIMEOUT]: '300' })).body).toBe('normal 2000');
    expect((await own.post('/see', {}, { [TIMEOUT]: '300' })).body).toBe('normal 300');
  });

  it.each([
    ['GET', '/hold', 'CLIENT_LEFT'],
    ['POST', '/hold', 'ran'],
    ['POST', '/cancellable', 'CLIENT_LEFT'],
  ])('%s %s whose client leaves: a later call gives %s', async (method, path, result) => {
    const { port, probe, app, errors } = await startWith();
    const client = new AbortController();
    const closed = new Promise((resolve) =>
      app.getHttpServer().once('request', (_, response) => response.once('close', resolve)),
    );
    request({ host: HOST, port, path, method, signal: client.signal })
      .on('error', () => {})
      .end();
    await probe.isHolding();
    client.abort();
    await closed;
    probe.release();

    await eventually(() => probe.notes.length === 2);
    expect([probe.notes, probe.signals[0].aborted, errors]).toEqual([[result, 'ran'], result !== 'ran', []]);
  });

  it('streams past its deadline, until its client leaves', async () => {
    const { port, probe, shop, clock } = await startWith();
    const reply = once(request({ host: HOST, port, path: '/news' }).end(), 'response');
    await eventually(() => shop.news.observed);
    shop.news.next({ data: 'first' });
    const [response] = await reply;
    let heard = '';
    response.on('data', (part) => (heard += part));
    await clock.advance('1h');
    shop.news.next({ data: 'second' });

    await eventually(() => heard.includes('second'));
    expect(probe.signals[0].aborted).toBe(false);
    response.destroy();
    await eventually(() => probe.signals[0].aborted);
  });

  it('outlives a stream that is piped to a client who leaves, and that fails for it', async () => {
    const { port, shop, see } = await startWith();
    shop.file.write('first');
    const [response] = await once(request({ host: HOST, port, path: '/piped' }).end(), 'response');
    response.destroy();

    await eventually(() => shop.file.closed);
    expect([shop.file.errored, await see('/see')]).toMatchObject([{ code: 'CLIENT_LEFT' }, 'normal 2000']);
  });

  it('leaves the error of a piped stream to a handler that listens once', async () => {
    const { port } = await startWith();
    const [response] = await once(request({ host: HOST, port, path: '/broken' }).end(), 'response');
    expect(response.resume().statusCode).toBe(404);
  });

  it('leaves nothing to the work that outlives its answer', async () => {
    const { see, probe, shop, clock } = await startWith();
    await see('/see', { [PRIORITY]: 'low' });
    await eventually(() => shop.later(() => probe.see()) === 'normal Infinity');
    await clock.advance('1min');

    expect([await shop.later(probe.call), probe.signals[0].aborted]).toEqual(['ran', false]);
  });

  it('stays expired for its own work, but does not spoil a timer or a socket for ever', async () => {
    const { get, probe, shop, clock } = await startWith();
    const reply = get('/hold');
    await probe.isHolding();
    await clock.advance('2s');
    await reply;

    await clock.advance('9min');
    expect(await shop.later(probe.call)).toBe('CALL_TIMEOUT');
    await clock.advance('1min');
    expect(await shop.later(probe.call)).toBe('ran');
  });

  it('gives headers for a client of its own, and nothing to detached work', async () => {
    const { see, probe } = await startWith();

    expect(await see('/headers', { [PRIORITY]: 'low' })).toEqual({
      own: { [TIMEOUT]: '2000', [PRIORITY]: 'low' },
      detached: 'normal Infinity',
    });
    expect([probe.see(), probe.request.headers(), probe.request.signal.aborted]).toEqual([
      'normal Infinity',
      {},
      false,
    ]);
  });

  it("is in its context in a module's middleware", async () => {
    @Module({ providers: [Probe] })
    class Auth {
      constructor(private readonly probe: Probe) {}

      configure(consumer) {
        consumer.apply((_, response) => response.end(this.probe.see())).forRoutes('auth');
      }
    }
    const { see } = await start({ propagation: true }, { platform, imports: [Auth] });

    expect(await see('/auth', { [TIMEOUT]: '300', [PRIORITY]: 'low' })).toBe('low 300');
  });
});

it('gives a context on a Fastify that takes no middleware', async () => {
  const { see } = await start({ propagation: true }, { adapter: new FastifyAdapter({ skipMiddie: true }) });

  expect(await see('/see', { [TIMEOUT]: '300' })).toBe('normal 300');
});

describe('without the option', () => {
  it('only a handler with @Deadline has a context, and no header is read', async () => {
    const { see } = await start({});

    expect(await see('/see', { [TIMEOUT]: '300', [PRIORITY]: 'low' })).toBe('normal Infinity');
    expect(await see('/own', { [TIMEOUT]: '300' })).toBe('normal 5000');
  });

  it('an app with no @Deadline gets no guard and no interceptor', async () => {
    const config = (await serve({}, {})).app.get(ApplicationConfig);

    expect([config.getGlobalGuards(), config.getGlobalInterceptors()]).toEqual([[], []]);
  });
});

describe('start-up', () => {
  const production = { environment: 'production', propagation: { trust: ['10.0.0.0/8'] } };

  it('stops if trust is given and the proxies are not', async () => {
    await expect(serve(production, {})).rejects.toThrow(/propagation\.trust.*trustProxy/);
    await serve({ ...production, trustProxy: 0 }, {});
  });

  it('names a bad setting', async () => {
    await expect(serve({ propagation: { trust: true as never } }, {})).rejects.toThrow(
      /propagation.trust is true/,
    );
    expect(() => Deadline('soon')).toThrow(/@Deadline is 'soon'/);
    expect(() => Deadline('1s', { cancel: true } as never)).toThrow(/@Deadline.cancel is true/);
  });

  it('warns of @Deadline on a service', async () => {
    @Injectable()
    class Stock {
      @Deadline('1s') count() {}
    }

    expect((await serve({}, { providers: [Stock] })).warnings).toEqual([
      expect.stringContaining('Stock.count'),
    ]);
  });
});
