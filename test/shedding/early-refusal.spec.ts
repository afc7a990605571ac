import { describe, expect, it } from '@jest/globals';
import { Body, Catch, Controller, Module, Post, UseFilters } from '@nestjs/common';
import { request } from 'node:http';
import { json } from 'node:stream/consumers';
import { type LimitModuleOptions, OverloadedException, Priority } from 'nestjs-limit';
import { HOST, later, PLATFORMS, serve, type Setup } from '../guard/rig.js';
import { congest, Database, ON, overload, OVERLOADED, until, watch } from './rig.js';

@Catch(OverloadedException)
class Apology {
  catch(_, host) {
    host.getArgByIndex(1).status(503).send({ sorry: true });
  }
}

@Controller()
class Shop {
  constructor(private readonly database: Database) {}

  @Post('orders/:id') @Priority(({ headers }) => headers['x-priority'] as 'low') order(@Body() body) {
    return this.database.query(body);
  }
  @Post('by-body') @Priority(({ body }) => body?.priority as 'low') byBody(@Body() body) {
    return this.database.query(body);
  }
  @Post('filtered') @UseFilters(new Apology()) filtered() {
    return this.database.query();
  }
}

const withMiddleware = (middleware) => {
  @Module({})
  class Middleware {
    configure(consumer) {
      consumer.apply(middleware).forRoutes(Shop);
    }
  }
  return { imports: [Middleware] };
};

async function overloaded(setup: Setup, path = '/orders/1', options: LimitModuleOptions = ON) {
  const app = await serve(options, { controllers: [Shop], providers: [Database], ...setup });
  const watched = watch(app);
  later(() => watched.database.recover());
  await congest(app, () => app.post(path, {}));
  await overload(app, () => app.post(path, {}));

  /** Sends the head of a request, and never its body. */
  const announce = (headers = {}) =>
    new Promise<any>((resolve) => {
      const head = { 'content-type': 'application/json', 'content-length': 50_000, ...headers };
      const sent = request({ host: HOST, port: app.port, path, method: 'POST', headers: head, agent: false });
      later(() => sent.destroy());
      sent.on('error', () => {}).flushHeaders();
      sent.on('response', async (response) =>
        resolve({ status: response.statusCode, headers: response.headers, body: await json(response) }),
      );
    });
  return { ...app, ...watched, announce };
}

describe.each(PLATFORMS)('an overloaded app on %s', (platform) => {
  const allowAll = (_, response, next) => (response.setHeader('access-control-allow-origin', '*'), next());

  it.each<[string, Setup]>([
    ['enableCors', { prepare: (app) => app.enableCors() }],
    ["a module's middleware", withMiddleware(allowAll)],
  ])('refuses before the body is read, with the CORS headers of %s', async (_, setup) => {
    const app = await overloaded({ platform, ...setup });
    const { normal } = app.shedding.stats().refused;
    expect(await app.announce({ origin: 'https://shop.example' })).toMatchObject({
      status: 503,
      headers: { 'access-control-allow-origin': '*', 'retry-after': '1' },
      body: OVERLOADED,
    });
    expect([app.shedding.stats().refused.normal, app.errors]).toEqual([normal + 1, []]);
  });

  it.each([
    ['a header', '/orders/1', { 'x-priority': 'critical' }],
    ['the body', '/by-body', {}],
  ])('reads the body of a request that %s makes critical', async (_, path, headers) => {
    const app = await overloaded({ platform }, path);
    const reply = app.post(path, { priority: 'critical' }, headers);
    await until(() => app.shedding.stats().queued.critical === 1);
    app.database.recover();
    expect([(await reply).status, app.database.calls[0]]).toEqual([201, { priority: 'critical' }]);
  });

  it("reads the body of a modest client's request", async () => {
    const key = ({ headers }) => headers['x-tenant'];
    const app = await overloaded({ platform }, '/orders/1', { loadShedding: { maxWait: 500, key } });
    const { normal } = app.shedding.stats().refused;
    const reply = app.post('/orders/1', { modest: true }, { 'x-tenant': 'modest' });
    await until(() => app.shedding.stats().refused.normal > normal);
    app.database.recover();
    expect((await reply).status).toBe(201);
  });

  it('leaves the answer to a global filter, still before the body', async () => {
    const app = await overloaded({ platform, prepare: (app) => app.useGlobalFilters(new Apology()) });
    expect(await app.announce()).toMatchObject({
      status: 503,
      headers: { 'retry-after': '1' },
      body: { sorry: true },
    });
  });

  it("leaves the answer to a handler's own filter", async () => {
    const app = await overloaded({ platform }, '/filtered');
    const replies = Array.from({ length: 20 }, () => app.post('/filtered', {}));
    expect(await Promise.race(replies)).toMatchObject({ status: 503, body: { sorry: true } });
  });
});

it('on Express, middleware that needs the body does not answer for it, and gets it from then on', async () => {
  const bodies: unknown[] = [];
  const checkSignature = ({ body }, response, next) =>
    bodies.push(body) && body ? next() : response.status(401).json({ signed: false });
  const app = await overloaded(withMiddleware(checkSignature));
  expect(await app.post('/orders/1', { first: true })).toMatchObject({ status: 503, body: OVERLOADED });
  void app.post('/orders/1', { second: true });
  await until(() => expect(bodies.at(-1)).toEqual({ second: true }));
});
