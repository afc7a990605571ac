import {
  All,
  Controller,
  Get,
  Injectable,
  Module,
  Post,
  UseGuards,
  Version,
  VERSION_NEUTRAL,
  VersioningType,
} from '@nestjs/common';
import { APP_GUARD, NestFactory, RouterModule } from '@nestjs/core';
import {
  ApiExcludeEndpoint,
  ApiOperation,
  ApiResponse,
  DocumentBuilder,
  SwaggerModule,
} from '@nestjs/swagger';
import {
  AssumeCovered,
  type LimitModuleOptions,
  RateLimit,
  RateLimiters,
  SkipRateLimit,
  Throttle,
} from 'nestjs-limit';
import { LimitDashboardModule } from 'nestjs-limit/dashboard';
import { addRateLimits } from 'nestjs-limit/swagger';
import { assemble, GLOBAL_GUARD, later, type Platform, PLATFORMS, serve, type Setup } from '../guard/rig.js';

const createDocument = (app, options = {}, builder = new DocumentBuilder()): any =>
  SwaggerModule.createDocument(app, builder.build(), options);

/** Makes the document as main.ts would, before the app starts. */
async function documented(options: LimitModuleOptions, setup: Setup, documentOptions = {}) {
  let document, nest;
  await serve(options, {
    ...setup,
    prepare(app) {
      nest = app;
      setup.prepare?.(app);
      document = addRateLimits(app, createDocument(app, documentOptions));
    },
  });
  return { document, nest, url: await nest.getUrl() };
}

const operationsOf = (document) =>
  Object.entries<object>(document.paths).flatMap(([path, item]) =>
    Object.entries(item).map(([method, operation]) => ({ path, method: method.toUpperCase(), operation })),
  );

const limitedIn = (document) =>
  operationsOf(document)
    .filter(({ operation }) => operation.responses[429])
    .map(({ method, path }) => `${method} ${path}`);

/** The operations that really answer 429 to a second request, under limits of one. */
async function refusingIn(document, url: string) {
  const refusing: string[] = [];
  for (const { method, path } of operationsOf(document)) {
    const send = () => fetch(url + path.replace(/\{\w+\}/g, '7'), { method });
    expect([path, (await send()).status]).not.toEqual([path, 404]);
    if ((await send()).status === 429) refusing.push(`${method} ${path}`);
  }
  return refusing;
}

const ONE = { rate: '1/h' };

describe.each(PLATFORMS)('the limited operations on %s', (platform: Platform) => {
  it('are exactly those that refuse, under prefixes, versions, skips and dry runs', async () => {
    @Controller(['orders', 'purchases'])
    class Orders {
      @Get(':id') find() {}
      @Post(':id') @SkipRateLimit() update() {}
      @Get(':id/trial') @RateLimit({ ...ONE, dryRun: true }) trial() {}
      @Get(':id/lines') @Version(['2', VERSION_NEUTRAL]) lines() {}
      @Get(':id/lines') @Version('3') @SkipRateLimit('default') freeLines() {}
    }
    class Files {
      @Get('files/*') download() {}
      @Get() index() {}
    }
    @Controller('public')
    @SkipRateLimit()
    class PublicFiles extends Files {
      @Post() @RateLimit(() => ONE) upload() {}
    }
    @Controller()
    class PrivateFiles extends Files {}
    @Module({ controllers: [PrivateFiles] })
    class AdminModule {}
    @Controller({ path: 'status', version: VERSION_NEUTRAL })
    class Status {
      @Get() read() {}
    }

    const { document, url } = await documented(
      { limits: { default: ONE } },
      {
        platform,
        controllers: [Orders, PublicFiles, Status],
        imports: [AdminModule, RouterModule.register([{ path: 'admin', module: AdminModule }])],
        providers: [GLOBAL_GUARD],
        prepare: (app) =>
          app
            .setGlobalPrefix('api', { exclude: ['status'] })
            .enableVersioning({ type: VersioningType.URI, defaultVersion: '1' }),
      },
    );

    expect(limitedIn(document)).toEqual(await refusingIn(document, url));
    expect(limitedIn(document)).toEqual(
      expect.arrayContaining([
        'GET /status',
        'GET /api/purchases/{id}/lines',
        'GET /api/v1/admin/files/{path}',
      ]),
    );
    expect([limitedIn(document).length, operationsOf(document).length]).toEqual([10, 18]);
  });

  it("are found in the adapter's own route syntax", async () => {
    const paths = {
      Express: ['a{/:id}', 'b/*rest', 'c/:from-:to', 'd/:id\\:cancel', 'e/{*rest}'],
      Fastify: ['a/:id(^\\d+)', 'b/*', 'c/:from-:to', 'd/all::cancel'],
    }[platform];
    @Controller()
    @UseGuards(Throttle)
    class Odd {
      @Get(['/', ...paths]) @RateLimit(ONE) read() {}
    }
    const { document } = await documented({}, { platform, controllers: [Odd] });
    expect(limitedIn(document)).toHaveLength(paths.length + 1);
  });
});

describe('addRateLimits', () => {
  const limits = { login: { rate: '5/15min' }, site: { rate: '100/s', burst: 20, key: 'global' as const } };

  @Controller()
  class Shop {
    @Post('login')
    @UseGuards(Throttle)
    @RateLimit('login')
    @ApiOperation({ description: 'Signs in.' })
    login() {}

    @Get('unguarded') @RateLimit('login') @AssumeCovered() unguarded() {}

    @Get('own')
    @UseGuards(Throttle.for('login'))
    @ApiResponse({ status: 429, description: 'Slow down', headers: { 'X-Plan': { description: 'Yours' } } })
    own() {}

    @All('any') @UseGuards(Throttle) @RateLimit('login') any() {}
  }

  it('names the limits of every guard, after what the operation says itself', async () => {
    const { document } = await documented(
      { limits },
      { controllers: [Shop], providers: [{ ...GLOBAL_GUARD, useClass: Throttle.for('site') }] },
    );
    const site = '100 per second, in bursts of up to 20, for all clients together (`site`)';
    expect(document.paths['/login'].post.description).toBe(
      `Signs in.\n\nRate limits: ${site}; 5 per 15 minutes, for each IP address (\`login\`).`,
    );
    expect(document.paths['/unguarded'].get.description).toBe(`Rate limit: ${site}.`);
  });

  it.each([
    [{ maxConcurrent: 3 }, '3 at a time, for each IP address'],
    [{ rate: '1000/month', key: 'global' }, '1000 per calendar month in UTC, for all clients together'],
    [
      { rate: '9/day', timeZone: 'europe/berlin' },
      '9 per calendar day in Europe/Berlin, for each IP address',
    ],
    [{ rate: '9/day' }, '9 per day, for each IP address'],
    [
      { rate: '9/year', timeZone: 'Asia/Tokyo', anchor: '2026-04-01' },
      '9 per year from 2026-04-01 00:00 Asia/Tokyo, for each IP address',
    ],
    [
      { rate: '9/week', timeZone: 'Asia/Tokyo', anchor: '2026-04-01T09:30+02:00' },
      '9 per week from 2026-04-01 07:30 UTC, for each IP address',
    ],
    [
      { rate: '9/h', key: () => 'a', lookup: () => undefined },
      '9 per hour, for each client, unless the client has its own limit',
    ],
    [
      { rate: '9/1500ms', cost: 2, skipIf: () => false },
      '9 per 1500 milliseconds, for each IP address, at a cost of 2, with exceptions',
    ],
  ])('puts %j into words', async (login: any, words) => {
    const { document } = await documented({ limits: { login } }, { controllers: [Shop] });
    expect(document.paths['/login'].post.description).toBe(`Signs in.\n\nRate limit: ${words} (\`login\`).`);
  });

  it('lists a limit with `always` wherever it refuses, beside the others', async () => {
    @Controller()
    class Api {
      @Get('plain') plain() {}
      @Get('login') @RateLimit('login') login() {}
      @Get('free') @SkipRateLimit() free() {}
      @Get('unbilled') @SkipRateLimit('quota') unbilled() {}
    }
    const { document, url } = await documented(
      { limits: { ...limits, quota: { rate: '1/year', always: true } } },
      { controllers: [Api], providers: [GLOBAL_GUARD] },
    );
    expect(limitedIn(document)).toEqual(['GET /plain', 'GET /login']);
    expect(await refusingIn(document, url)).toEqual(limitedIn(document));
    expect(document.paths['/login'].get.description).toMatch(
      /^Rate limits: .*`login`.*; 1 per calendar year.*`quota`/,
    );
  });

  it('shows the declared limit while an override is in force', async () => {
    const { document, nest } = await documented({ limits }, { controllers: [Shop] });
    await nest.get(RateLimiters).get('login').override({ rate: '1/s', dryRun: true }, '1h');
    expect(addRateLimits(nest, createDocument(nest))).toEqual(document);
  });

  it('leaves alone a @RateLimit that no guard applies, and covers each method of @All', async () => {
    const { document } = await documented({ limits }, { controllers: [Shop] });
    expect(document.paths['/unguarded']).toEqual({
      get: expect.not.objectContaining({ description: expect.anything() }),
    });
    expect(limitedIn(document)).not.toContain('GET /unguarded');
    expect(limitedIn(document)).toEqual(expect.arrayContaining(['GET /any', 'DELETE /any']));
  });

  it.each([[['x-ratelimit']], [['draft-10']], [['draft-12']], [false]])(
    'describes the body and the headers of a real refusal, with the headers %j',
    async (headers: any) => {
      const { document, url } = await documented(
        { headers, limits: { login: ONE } },
        { controllers: [Shop] },
      );
      await fetch(`${url}/login`, { method: 'POST' });
      const refusal = await fetch(`${url}/login`, { method: 'POST' });
      const body: any = await refusal.json();

      const response = document.paths['/login'].post.responses[429];
      const { schema, example } = response.content['application/json'];
      const sent = [...refusal.headers.keys()].filter((name) => /ratelimit|retry/.test(name));
      expect(
        Object.keys(response.headers)
          .map((name) => name.toLowerCase())
          .sort(),
      ).toEqual(sent);
      expect(Object.keys(schema.properties)).toEqual(Object.keys(body));
      expect(example).toEqual({ ...body, retryAfter: 30 });
    },
  );

  it("keeps an operation's own 429, returns the document, and changes nothing a second time", async () => {
    const { document, nest } = await documented({ limits }, { controllers: [Shop] });
    expect(document.paths['/own'].get.responses[429]).toMatchObject({
      description: 'Slow down',
      headers: { 'X-Plan': { description: 'Yours' }, 'Retry-After': {} },
    });
    const before = JSON.stringify(document);
    expect(addRateLimits(nest, document)).toBe(document);
    expect(JSON.stringify(document)).toBe(before);
  });

  it("has none of the dashboard's routes", async () => {
    const imports = [LimitDashboardModule.register({ path: 'admin/limits', unprotected: true })];
    expect((await documented({}, { imports })).document.paths).toEqual({});
  });

  it('adds nothing to an app that is disabled', async () => {
    const { document, nest } = await documented({ limits, enabled: false }, { controllers: [Shop] });
    expect(document).toEqual(createDocument(nest));
  });

  it('follows a document that leaves out the prefix and has ids of its own', async () => {
    @Controller()
    class Twins {
      @Get('api/a') @SkipRateLimit() nested() {}
      @Get('a') plain() {}
    }
    const { document } = await documented(
      { limits: { default: ONE } },
      {
        controllers: [Twins],
        prepare: (app) => app.setGlobalPrefix('api').useGlobalGuards(app.get(Throttle)),
      },
      { ignoreGlobalPrefix: true, operationIdFactory: () => 'same' },
    );
    expect(limitedIn(document)).toEqual(['GET /a']);
  });

  it('tells apart versions that share a path, in a document for each', async () => {
    @Controller({ path: 'cats', version: '1' })
    class CatsController {
      @Get() @SkipRateLimit() list() {}
    }
    @Controller({ path: 'cats', version: '2' })
    class CatsV2Controller {
      @Get() list() {}
      @Get() @Version('3') @SkipRateLimit() @ApiExcludeEndpoint() listAll() {}
    }
    @Module({ controllers: [CatsController] })
    class V1 {}
    @Module({ controllers: [CatsV2Controller] })
    class V2 {}
    const { nest } = await documented(
      { limits: { default: ONE } },
      {
        imports: [V1, V2],
        providers: [GLOBAL_GUARD],
        prepare: (app) => app.enableVersioning({ type: VersioningType.HEADER, header: 'version' }),
      },
    );
    const limited = (...include) => limitedIn(addRateLimits(nest, createDocument(nest, { include })));
    expect([limited(V1), limited(V2), limited(V1, V2)]).toEqual([[], ['GET /cats'], ['GET /cats']]);
  });

  it.each(['app', 'class'])("sees a Throttle that the %s's own guard injects", async (level) => {
    @Injectable()
    class Gate {
      constructor(private readonly throttle: Throttle) {}
      canActivate(context) {
        return this.throttle.canActivate(context);
      }
    }
    @Controller()
    class Cats {
      @Get('cats') list() {}
      @Get('free') @SkipRateLimit() free() {}
    }
    if (level === 'class') UseGuards(Gate)(Cats);
    const providers = level === 'app' ? [{ provide: APP_GUARD, useClass: Gate }] : [];
    const { document, url } = await documented(
      { limits: { default: ONE } },
      { controllers: [Cats], providers },
    );
    expect([limitedIn(document), await refusingIn(document, url)]).toEqual([['GET /cats'], ['GET /cats']]);
  });

  it('says that a preview has no limits to read', async () => {
    const { AppModule, appOptions } = assemble({ limits }, { controllers: [Shop] });
    const app = await NestFactory.create(AppModule, { ...appOptions, preview: true });
    later(() => app.close());
    expect(() => addRateLimits(app, createDocument(app))).toThrow('without preview');
  });

  it('works on an app that never starts, and says what it needs in place of a factory', async () => {
    const { AppModule, appOptions } = assemble({ limits }, { controllers: [Shop] });
    const app = await NestFactory.create(AppModule, appOptions);
    later(() => app.close());
    expect(limitedIn(addRateLimits(app, createDocument(app)))).toContain('POST /login');
    expect(() => addRateLimits(app, (() => createDocument(app)) as any)).toThrow('createDocument() returns');
  });
});
