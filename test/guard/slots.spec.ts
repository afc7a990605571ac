import { describe, expect, it } from '@jest/globals';
import {
  BadRequestException,
  Controller,
  Get,
  All,
  Query,
  Res,
  Sse,
  StreamableFile,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'node:net';
import { PassThrough } from 'node:stream';
import { setImmediate } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { type Decision, RateLimit, RateLimitDecision } from 'nestjs-limit';
import { NEVER, Observable, of, Subject, timeout } from 'rxjs';
import { eventually } from '../support/eventually.js';
import { GLOBAL_GUARD, HOST, later, PLATFORMS, serve } from './rig.js';

describe.each(PLATFORMS)('a slot of the guard on %s', (platform) => {
  async function start(fields = {}) {
    const seen = { started: 0, closed: 0 };
    let finish!: (value?: unknown) => void;
    const work = new Promise((resolve) => (finish = resolve));
    const [events, file] = [new Subject<string>(), new PassThrough()];
    const begin = <T>(result: T) => (seen.started++, result);

    @Controller()
    class Routes {
      @Get('quick') quick() {}
      @Get('async') async slow() {
        await begin(work);
      }
      @Get('promise') promise() {
        return begin(work);
      }
      @Get('timed-out')
      @UseInterceptors({ intercept: (_, next) => next.handle().pipe(timeout(1)) })
      timedOut() {
        return begin(work);
      }
      @Get('file') file() {
        return begin(new StreamableFile(file));
      }
      @Get('manual') manual(@Res() response) {
        void begin(work).then(() => response.send('done'));
      }
      @Sse('sse') sse() {
        return begin(events);
      }
      @Sse('async-sse') async asyncSse(@Query('then') then) {
        await begin(work);
        if (then === 'throw') throw new BadRequestException();
        return then === 'silence' ? events : of('first', 'second');
      }
      @Get('observable') observable(): Observable<never> {
        return begin(NEVER);
      }
      @Get('untyped') untyped() {
        return begin(events);
      }
      @Get('async-observable') async asyncObservable() {
        return begin(events);
      }
      @Get('until-told') @RateLimit('default', 'hourly') async untilTold(
        @RateLimitDecision() { signal }: Decision,
      ) {
        await begin(once(signal, 'abort'));
        return signal.reason.code;
      }
      @Get('throws') throws() {
        throw new BadRequestException();
      }
      @Get('forbidden') @UseGuards({ canActivate: async () => false }) forbidden() {}
      @Get('invalid') invalid(
        @Query('id', { transform: () => Promise.reject(new BadRequestException()) }) _id,
      ) {}
      @Get('cached') @UseInterceptors({ intercept: () => of('cached') }) cached() {}
      @All('slow-guard') @UseGuards({ canActivate: () => begin(work).then(() => true) }) async slowGuard() {
        await begin(new Promise(() => {}));
      }
      @Get('stacked') @RateLimit('default', 'hourly') stacked() {
        return begin(work);
      }
    }
    const prepare = (app) =>
      app.getHttpServer().on('request', (_, response) => response.on('close', () => seen.closed++));
    const limits = { default: { maxConcurrent: 1, ...fields }, hourly: { rate: '5/h' } };
    const app = await serve(
      { limits },
      { platform, controllers: [Routes], providers: [GLOBAL_GUARD], prepare },
    );
    later(() => app.app.getHttpServer().closeAllConnections());
    const used = async () => (await setImmediate(), (await app.limiter('default').peek(HOST)).used);

    /** Resolves once the handler runs. */
    async function open(path, method = 'GET') {
      const [client, before] = [new AbortController(), { ...seen }];
      later(() => client.abort());
      const reply = fetch(`http://${HOST}:${app.port}${path}`, { method, signal: client.signal }).then(
        (response) => response.text(),
      );
      reply.catch(() => {});
      await eventually(() => seen.started > before.started);
      const hangUp = () => (client.abort(), eventually(() => seen.closed > before.closed));
      return { reply, hangUp };
    }
    const freed = () => eventually(async () => (await used()) === 0);
    return { ...app, seen, finish, events, file, used, open, freed };
  }

  it.each(['/async', '/promise', '/manual'])('is held while %s runs, and others get a 429', async (path) => {
    const app = await start();
    const { reply } = await app.open(path);
    expect(await app.get('/quick')).toMatchObject({ status: 429, headers: { 'retry-after': '1' } });
    app.finish();
    await reply;
    await app.freed();
    expect(app.warnings).toEqual([]);
  });

  it.each(['/async', '/promise', '/async-sse?then=silence'])(
    'is not freed by hanging up while %s runs',
    async (path) => {
      const app = await start();
      await (await app.open(path)).hangUp();
      expect(await app.used()).toBe(1);
      app.finish();
      await app.freed();
    },
  );

  it('is held by a handler that an interceptor has given up on', async () => {
    const app = await start();
    await (
      await app.open('/timed-out')
    ).reply;
    await eventually(() => app.seen.closed === 1);
    expect(await app.used()).toBe(1);
    app.finish();
    await app.freed();
  });

  it('is held until a download ends', async () => {
    const app = await start();
    const { reply } = await app.open('/file');
    app.file.write('first');
    expect(await app.used()).toBe(1);
    app.file.end();
    await reply;
    await app.freed();
  });

  it('is held until a stream ends', async () => {
    const app = await start();
    const { reply } = await app.open('/sse');
    await eventually(() => app.events.observed);
    app.events.next('first');
    expect(await app.used()).toBe(1);
    app.events.complete();
    expect(await reply).toContain('data: first');
    await app.freed();
  });

  it.each(['/sse', '/observable', '/untyped', '/async-observable'])(
    'is freed when the client leaves the silent stream %s',
    async (path) => {
      const app = await start();
      await (await app.open(path)).hangUp();
      await app.freed();
      expect(app.events.observed).toBe(false);
    },
  );

  it.each([
    ['/quick', 200],
    ['/throws', 400],
    ['/forbidden', 403],
    ['/invalid', 400],
    ['/cached', 200],
  ])('is freed after %s', async (path, status) => {
    const app = await start();
    expect(await app.statuses(3, path)).toEqual([status, status, status]);
    await app.freed();
  });

  it('leaves an async stream its events, its errors and their status', async () => {
    const app = await start();
    const late = app.get('/async-sse?then=throw');
    await eventually(() => app.seen.started === 1);
    // Nest sends a stream's headers on a timer.
    await sleep(20);
    app.finish();
    expect((await late).status).toBe(400);
    expect((await app.get('/async-sse')).body).toMatch(/data: first.*data: second/s);
    await app.freed();
    const { hangUp } = await app.open('/async-sse?then=silence');
    await eventually(() => app.events.observed);
    expect(await app.used()).toBe(1);
    await hangUp();
    await app.freed();
  });

  it('is freed for pipelined requests whose client leaves', async () => {
    const app = await start({ maxConcurrent: 3 });
    const socket = connect(app.port, HOST);
    socket.write(`GET /async HTTP/1.1\r\nHost: ${HOST}\r\n\r\n`.repeat(3));
    await eventually(() => app.seen.started === 3);
    socket.destroy();
    await eventually(() => app.seen.closed > 0);
    app.finish();
    await app.freed();
  });

  it('is taken again, for one lease, by a write that begins after its client has left', async () => {
    const app = await start();
    await (await app.open('/slow-guard', 'POST')).hangUp();
    await app.freed();
    app.finish();
    await eventually(() => app.seen.started === 2);
    await app.clock.advance('14s');
    expect(await app.used()).toBe(1);
    await app.clock.advance('1s');
    expect(await app.used()).toBe(0);
  });

  it('is not taken again by a read whose client has left', async () => {
    const app = await start();
    await (await app.open('/slow-guard')).hangUp();
    app.finish();
    await app.freed();
    expect([(await app.get('/quick')).status, app.seen.started, app.errors]).toEqual([200, 1, []]);
  });

  it('is taken back after maxHold, and the handler is told', async () => {
    const app = await start({ maxHold: '1 min' });
    const { reply } = await app.open('/until-told');
    await app.clock.advance('59s');
    expect(await app.used()).toBe(1);
    await app.clock.advance('1s');
    expect([await reply, await app.used()]).toEqual(['CALL_TIMEOUT', 0]);
    expect(app.warnings).toEqual([expect.stringContaining('maxHold')]);
  });

  it('goes to a request that waits, and not to one that has left', async () => {
    const app = await start({ maxWait: '1 min' });
    await app.open('/async');
    const timers = app.clock.pendingTimers;
    const client = new AbortController();
    app.get('/promise', {}, client.signal).catch(() => {});
    await eventually(() => app.clock.pendingTimers === timers + 1);
    const waiting = app.get('/quick');
    await eventually(() => app.clock.pendingTimers === timers + 2);
    client.abort();
    await eventually(() => app.clock.pendingTimers === timers + 1);

    app.finish();

    expect((await waiting).status).toBe(200);
    await app.freed();
    expect(app.seen.started).toBe(1);
  });

  it("costs a stacked rate nothing when it refuses, and the rate's headers are the ones sent", async () => {
    const app = await start();
    await app.open('/stacked');
    expect((await app.get('/stacked')).status).toBe(429);
    app.finish();
    await app.freed();
    expect((await app.get('/stacked')).headers).toMatchObject({ 'x-ratelimit-remaining': '3' });
  });
});

it("a listener that a handler leaves on its decision's signal ends with the request", async () => {
  const listeners: WeakRef<object>[] = [];
  @Controller()
  class Exports {
    @Get() start(@RateLimitDecision() { signal }: Decision) {
      const stop = () => {};
      signal.addEventListener('abort', stop);
      listeners.push(new WeakRef(stop));
    }
  }
  const limits = { default: { maxConcurrent: 10, maxHold: '1 min' } };
  const app = await serve({ limits }, { controllers: [Exports], providers: [GLOBAL_GUARD] });
  expect(await app.statuses(10)).toEqual(Array(10).fill(200));
  setFlagsFromString('--expose-gc');
  runInNewContext('gc')();
  expect(listeners.filter((listener) => listener.deref()).length).toBeLessThan(3);
});
