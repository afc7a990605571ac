import {
  type CanActivate,
  Controller,
  type ExecutionContext,
  Get,
  Injectable,
  Module,
  VersioningType,
} from '@nestjs/common';
import { APP_GUARD, APP_INTERCEPTOR } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { CircuitBreakerInterceptor, Throttle } from 'nestjs-limit';
import { LimitDashboardModule } from 'nestjs-limit/dashboard';
import { map } from 'rxjs';
import { PAGE_FILES } from '../../libs/limit/src/dashboard/page-files.js';
import { act, closeApps, startDashboard, watch } from './apps.js';

afterEach(closeApps);

@Injectable()
class Staff {
  has = (name) => name === 'ada';
}

@Module({ providers: [Staff], exports: [Staff] })
class StaffModule {}

@Injectable()
class StaffGuard implements CanActivate {
  constructor(private readonly staff: Staff) {}

  canActivate(context: ExecutionContext) {
    return this.staff.has(context.switchToHttp().getRequest().headers.user);
  }
}

@Controller('orders')
class OrdersController {
  @Get()
  list() {}
}

const SIGN_IN: CanActivate = {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    request.user = request.headers.user;
    return true;
  },
};

const FORCE_OPEN = { kind: 'breaker', name: 'payments', action: 'force-open', duration: '1 min' };

async function statusOf(url: string, init?: RequestInit) {
  const { status, body } = await fetch(url, init);
  await body?.cancel();
  return status;
}

describe.each([
  ['Express', () => new ExpressAdapter()],
  ['Fastify', () => new FastifyAdapter({ routerOptions: { ignoreTrailingSlash: true } })],
])('the dashboard on %s', (_name, adapter) => {
  const start = (settings = {}) => startDashboard({ adapter: adapter(), ...settings });

  it.each([
    ['its guards', '', { guards: [StaffGuard], imports: [StaffModule], authorize: () => true }],
    ['authorize', 'api/', { guards: [SIGN_IN], authorize: async ({ user }) => user === 'ada' || user }],
  ])('keeps every route behind %s, with the global prefix %p', async (_, prefix, access) => {
    const app = await start({
      dashboard: { ...access, unprotected: false },
      prepare: (nest) => nest.setGlobalPrefix(prefix),
    });
    const path = `${prefix}limits`;
    const routes = ['', '/events', ...Object.keys(PAGE_FILES).map((name) => `/_page/${name}`)];
    const statuses = async (init) =>
      new Set(await Promise.all(routes.map((route) => statusOf(`${app.url}/${path}${route}`, init))));

    expect(await statuses({ headers: { user: 'eve' } })).toEqual(new Set([403]));
    expect(await statuses({ method: 'HEAD' })).toEqual(new Set([403]));
    expect((await act(app, FORCE_OPEN, { user: 'eve' }, path)).status).toBe(403);
    expect(app.breakers.get('payments').state).toBe('closed');

    expect(await statuses({ headers: { user: 'ada' } })).toEqual(new Set([200]));
    expect(await statuses({ headers: { user: 'ada' }, method: 'HEAD' })).toEqual(new Set([200]));
    expect((await act(app, FORCE_OPEN, { user: 'ada' }, path)).status).toBe(200);
    expect(app.breakers.get('payments').state).toBe('open');
  });

  it('admits nobody while authorize throws, though unprotected is set', async () => {
    const app = await start({ dashboard: { authorize: ({ user }) => user.isAdmin } });
    expect((await act(app, FORCE_OPEN)).status).toBe(500);
    expect(app.breakers.get('payments').state).toBe('closed');
  });

  it('links its files from any form of its address, and serves nothing else', async () => {
    const { url } = await start({ prepare: (nest) => nest.setGlobalPrefix('api') });
    for (const address of ['', '/', '?from=/a/b'].map((end) => `${url}/api/limits${end}`)) {
      const response = await fetch(address);
      const links = [...(await response.text()).matchAll(/(?:href|src)="(.*?)"/g)];
      expect(links.map(([, link]) => new URL(link, address).href)).toContain(
        `${url}/api/limits/_page/main.js`,
      );
      expect(response.headers.get('content-security-policy')).toMatch(/^default-src 'none'; (?!.*unsafe)/);
    }
    for (const name of ['constructor', '..%2Fpage-files.js'])
      expect(await statusOf(`${url}/api/limits/_page/${name}`)).toBe(404);
  });

  it('leaves the paths below its own to the app, and to a second page', async () => {
    @Controller('limits/users')
    class Users {
      @Get() list() {}
    }
    @Module({ controllers: [Users] })
    class Later {}
    const second = LimitDashboardModule.register({ path: 'limits/admin', unprotected: true });
    const { url } = await start({ imports: [second, Later] });
    expect([await statusOf(`${url}/limits/admin`), await statusOf(`${url}/limits/users`)]).toEqual([
      200, 200,
    ]);
  });

  it('takes an action only as JSON from its own origin', async () => {
    const app = await start();
    const statusWith = async (headers) => (await act(app, FORCE_OPEN, headers)).status;

    expect(await statusWith({ origin: 'https://shop.example' })).toBe(403);
    expect(await statusWith({ origin: 'null' })).toBe(403);
    expect(await statusWith({ 'sec-fetch-site': 'same-site', origin: app.url })).toBe(403);
    for (const type of ['text/plain', 'text/plain; application/json', 'application/x-www-form-urlencoded'])
      expect(await statusWith({ 'content-type': type })).toBe(415);
    expect(app.breakers.get('payments').state).toBe('closed');

    expect(await statusWith({ origin: app.url })).toBe(200);
    // Behind a proxy that rewrites Host.
    expect(await statusWith({ 'sec-fetch-site': 'same-origin', origin: 'https://shop.example' })).toBe(200);
  });

  it('refuses actions where it is read-only, and takes them at a second path that is not', async () => {
    const app = await start({
      dashboard: { readOnly: 'true' },
      imports: [LimitDashboardModule.register({ path: 'on-call', unprotected: true })],
    });
    expect(await act(app, FORCE_OPEN)).toEqual({ status: 403, message: 'This dashboard is read-only' });
    expect(await (await watch(app)).next()).toMatchObject({
      readOnly: true,
      breakers: [{ states: { closed: 1 } }],
    });

    expect((await act(app, FORCE_OPEN, {}, 'on-call')).status).toBe(200);
    expect(await (await watch(app, 'on-call')).next()).toMatchObject({ readOnly: false, replicas: 1 });
  });

  it('answers while a global Throttle refuses everything else, and gets no breaker of its own', async () => {
    const app = await start({
      options: { limits: { default: { rate: '1/h' } } },
      controllers: [OrdersController],
      providers: [
        { provide: APP_GUARD, useClass: Throttle },
        { provide: APP_INTERCEPTOR, useClass: CircuitBreakerInterceptor },
      ],
    });
    expect([await statusOf(`${app.url}/orders`), await statusOf(`${app.url}/orders`)]).toEqual([200, 429]);

    expect(await statusOf(`${app.url}/limits`)).toBe(200);
    expect(await statusOf(`${app.url}/limits/_page/main.js`)).toBe(200);
    expect((await act(app, FORCE_OPEN)).status).toBe(200);
    const { breakers } = await (await watch(app)).next();
    expect(breakers.map(({ name }) => name).sort()).toEqual(['OrdersController.list', 'payments']);
  });

  it("is untouched by the app's versions, pipes and interceptors", async () => {
    const app = await start({
      prepare: (nest) =>
        nest
          .enableVersioning({ type: VersioningType.URI, defaultVersion: '1' })
          .useGlobalPipes({ transform: () => undefined })
          .useGlobalInterceptors({ intercept: (_, next) => next.handle().pipe(map((data) => ({ data }))) }),
    });
    expect(await (await fetch(`${app.url}/limits`)).text()).toMatch(/^<!doctype html>/);
    expect(await act(app, FORCE_OPEN)).toEqual({ status: 200, message: 'Done' });
    expect(await (await watch(app)).next()).toMatchObject({ replicas: 1 });
  });

  it('lets the app close while a page is open', async () => {
    const app = await start();
    const viewer = await watch(app);
    await viewer.next();
    const ended = new Promise((resolve) => viewer.response.once('close', resolve));
    await Promise.all([app.close(), ended]);
    expect(app.clock.pendingTimers).toBe(0);
  });
});

describe("the dashboard's options", () => {
  it.each([
    [{ path: 'limits' }, /authorize is missing: .*or unprotected: true/],
    [{ path: 'limits', guards: [StaffGuard], unprotected: 'false' }, /add authorize/],
    [{ path: 'limits', authorize: true }, /authorize is true: expected a function/],
    // Nest would take these, and run nothing.
    [{ path: 'limits', guards: [Staff] }, /guards\.0 is .*canActivate/],
    [{ path: 'limits', guards: [StaffGuard, () => false] }, /guards\.1 is .*canActivate/],
    [{ path: 'limits', guards: StaffGuard }, /expected a list of guards/],
    [{ path: '/', guards: [StaffGuard] }, /path is '\/': expected a path below the root/],
    [{ path: 'limits', guards: [StaffGuard], readonly: true }, /readonly is true: no such field/],
  ])('refuse %p', (options: any, message) => {
    expect(() => LimitDashboardModule.register(options)).toThrow(message);
  });
});

it("ships uPlot's licence in each of uPlot's files", () => {
  for (const name of ['uplot.js', 'uplot.css'])
    expect(PAGE_FILES[name]).toMatch(/MIT License[^]*Leon Sorokin/);
});
