import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Injectable, Module, Scope, UnauthorizedException, UseGuards } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { MemoryStorage, RateLimit, SkipRateLimit, Throttle } from 'nestjs-limit';
import { GLOBAL_GUARD, HOST, PLATFORMS, serve } from './rig.js';

const limits = { default: { rate: '3/min' }, one: { rate: '1/min' }, two: { rate: '2/min' } };

@Injectable()
class AuthGuard {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    if (!request.headers.user) throw new UnauthorizedException();
    request.user = { id: request.headers.user };
    return true;
  }
}
const aroundAuth = { ip: { rate: '5/min' }, user: { rate: '2/min', key: ({ user }) => user.id } };

describe.each(PLATFORMS)('the limits that Throttle applies on %s', (platform) => {
  it("are the handler's, else the class's, else the default", async () => {
    @Controller()
    @RateLimit('two')
    class Limited {
      @Get('own') @RateLimit('one') own() {}
      @Get('class') ofClass() {}
    }
    @Controller()
    class Plain {
      @Get('plain') plain() {}
    }
    const app = await serve(
      { limits },
      { platform, controllers: [Limited, Plain], providers: [GLOBAL_GUARD] },
    );

    expect(await app.statuses(2, '/own')).toEqual([200, 429]);
    expect(await app.statuses(3, '/class')).toEqual([200, 200, 429]);
    expect(await app.statuses(4, '/plain')).toEqual([200, 200, 200, 429]);
    expect(await app.statuses(2, '/no-such-route')).toEqual([404, 404]);
    expect([...app.warnings, ...app.errors]).toEqual([]);
  });

  it('are charged once, though the guard is bound globally, on the class and on the method', async () => {
    @Controller()
    @UseGuards(Throttle)
    class Routes {
      @Get() @UseGuards(Throttle, Throttle.for('one')) @RateLimit('one', 'one') named() {}
      @Get('inline') @UseGuards(Throttle) @RateLimit({ rate: '1/min' }) inline() {}
      @Get('chosen') @UseGuards(Throttle) @RateLimit(() => ({ rate: '1/min' })) chosen() {}
    }
    const app = await serve({ limits }, { platform, controllers: [Routes], providers: [GLOBAL_GUARD] });

    for (const path of ['/', '/inline', '/chosen']) expect(await app.statuses(2, path)).toEqual([200, 429]);
  });

  it('are all charged or none is, in either order', async () => {
    @Controller()
    @UseGuards(Throttle)
    class Routes {
      @Get('a') @RateLimit('second', 'day') a() {}
      @Get('b') @RateLimit('day', 'second') b() {}
    }
    for (const path of ['/a', '/b']) {
      const stacked = { second: { rate: '2/s' }, day: { rate: '10/day' } };
      const app = await serve({ limits: stacked }, { platform, controllers: [Routes] });

      expect(await app.statuses(10, path)).toEqual([200, 200, ...Array(8).fill(429)]);
      expect(await app.remaining('day')).toBe(8);
    }
  });

  it('can stand before and after authentication', async () => {
    @Controller()
    @UseGuards(Throttle.for('ip'), AuthGuard, Throttle.for('user'))
    class Routes {
      @Get() get() {}
    }
    const app = await serve({ limits: aroundAuth }, { platform, controllers: [Routes] });

    expect(await app.statuses(6)).toEqual([401, 401, 401, 401, 401, 429]);
    await app.clock.advance('1 min');
    expect(await app.statuses(2, '/', { user: 'ann' })).toEqual([200, 200]);
    expect(await app.statuses(3, '/', { user: 'bob' })).toEqual([200, 200, 429]);
    expect(await app.remaining('user', 'ann')).toBe(0);
  });

  it('leave the storage alone on a skipped route', async () => {
    @Controller()
    @UseGuards(Throttle, Throttle.for('default'))
    @RateLimit('one', 'two')
    class Routes {
      @Get() @SkipRateLimit() skipped() {}
      @Get('limited') limited() {}
    }
    const storage = new MemoryStorage();
    const app = await serve({ limits, storage }, { platform, controllers: [Routes] });

    expect(await app.statuses(4)).toEqual([200, 200, 200, 200]);
    expect(storage.size).toBe(0);
    await app.get('/limited');
    expect(storage.size).toBe(3);
  });
});

describe('a bare Throttle', () => {
  it('leaves a limit to the Throttle.for that names it', async () => {
    @Controller()
    class Routes {
      @Get() @RateLimit('ip', 'user') @UseGuards(AuthGuard, Throttle.for('user')) get() {}
    }
    const app = await serve({ limits: aroundAuth }, { controllers: [Routes], providers: [GLOBAL_GUARD] });

    expect(await app.statuses(3, '/', { user: 'ann' })).toEqual([200, 200, 429]);
    expect(await app.remaining('ip')).toBe(2);
  });

  it('does so too where both are global', async () => {
    @Controller()
    class Routes {
      @Get() @RateLimit('ip', 'user') get() {}
    }
    const guards = [Throttle, AuthGuard, Throttle.for('user')];
    const providers = guards.map((useClass) => ({ provide: APP_GUARD, useClass }));
    const app = await serve({ limits: aroundAuth }, { controllers: [Routes], providers });

    expect(await app.statuses(3, '/', { user: 'ann' })).toEqual([200, 200, 429]);
  });

  it('can be bound with useGlobalGuards, and says how if it is made by hand', async () => {
    @Controller({ scope: Scope.REQUEST })
    class Routes {
      @Get() @RateLimit('one') get() {}
    }
    const prepare = (app) => app.useGlobalGuards(app.get(Throttle));
    const app = await serve({ limits }, { controllers: [Routes], prepare });

    expect(await app.statuses(2)).toEqual([200, 429]);
    expect(app.warnings).toEqual([]);
    expect(() => Reflect.construct(Throttle, [])).toThrow('app.get(Throttle)');
  });

  it('admits everything, with no headers, while the module is disabled', async () => {
    @Controller()
    class Routes {
      @Get() @RateLimit('one') get() {}
    }
    const app = await serve({ limits, enabled: false }, { controllers: [Routes], providers: [GLOBAL_GUARD] });

    expect(await app.statuses(2)).toEqual([200, 200]);
    expect((await app.get()).headers).not.toHaveProperty('x-ratelimit-limit');
  });
});

describe('skips and inheritance', () => {
  it('skips the named limits only', async () => {
    @Controller()
    @UseGuards(Throttle)
    @RateLimit('one', 'two')
    class Routes {
      @Get() @SkipRateLimit('one') get() {}
    }
    const app = await serve({ limits }, { controllers: [Routes] });

    expect(await app.statuses(3)).toEqual([200, 200, 429]);
    expect(await app.remaining('one')).toBe(1);
  });

  it("lets a handler's limit beat its class's skip", async () => {
    @Controller()
    @UseGuards(Throttle)
    @SkipRateLimit()
    class Routes {
      @Get('free') free() {}
      @Get('limited') @RateLimit('one') limited() {}
    }
    const app = await serve({ limits }, { controllers: [Routes] });

    expect(await app.statuses(4, '/free')).not.toContain(429);
    expect(await app.statuses(2, '/limited')).toEqual([200, 429]);
  });

  it("gives a subclass its parent's limits and skips, unless it has its own", async () => {
    @UseGuards(Throttle)
    @RateLimit('two')
    class Base {
      @Get() list() {}
      @Get('free') @SkipRateLimit() free() {}
    }
    @Controller('heir')
    class Heir extends Base {}
    @Controller('own')
    @RateLimit('one')
    class Own extends Base {}
    const app = await serve({ limits }, { controllers: [Heir, Own] });

    expect(await app.statuses(3, '/heir')).toEqual([200, 200, 429]);
    expect(await app.statuses(2, '/own')).toEqual([200, 429]);
    expect(await app.statuses(1, '/own/free')).toEqual([200]);
  });
});

describe('allowances', () => {
  it('are one for a named limit, across modules, unless it is perHandler', async () => {
    @Controller('a')
    class A {
      @Get() @UseGuards(Throttle) @RateLimit('one') shared() {}
      @Get('each') @UseGuards(Throttle) @RateLimit('each') each() {}
    }
    @Controller('b')
    class B extends A {}
    @Module({ controllers: [B] })
    class Other {}
    const each = { rate: '1/min', perHandler: true };
    const app = await serve({ limits: { ...limits, each } }, { controllers: [A], imports: [Other] });

    expect([...(await app.statuses(1, '/a')), ...(await app.statuses(1, '/b'))]).toEqual([200, 429]);
    expect(await app.statuses(2, '/a/each')).toEqual([200, 429]);
    expect(await app.statuses(2, '/b/each')).toEqual([200, 429]);
    await app.limiter('each').reset(`B.each:${HOST}`);
    expect(await app.statuses(1, '/b/each')).toEqual([200]);
  });

  it('are named after their place if inline, whichever is asked for first', async () => {
    const twin = (path: string, rate: string) => {
      @Controller(path)
      @RateLimit({ rate })
      class Twin {
        @Get() list() {}
        @Get('other') other() {}
        @Get('stacked') @RateLimit({ rate: '7/min' }) @RateLimit({ rate: '8/min' }) stacked() {}
      }
      return Twin;
    };
    const controllers = [twin('a', '5/min'), twin('b', '6/min')];
    const app = await serve({}, { controllers, providers: [GLOBAL_GUARD] });
    for (const path of ['/b', '/b/other', '/a/stacked']) await app.get(path);

    const names = ['Twin', 'Twin#2', 'Twin.stacked', 'Twin.stacked#2', 'Twin.stacked#3'];
    expect(await Promise.all(names.map((name) => app.remaining(name)))).toEqual([5, 4, 6, 7, 7]);
  });
});
