import { once } from 'node:events';
import { get } from 'node:http';
import { connect } from 'node:http2';
import { text } from 'node:stream/consumers';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { eventually } from '../support/eventually.js';
import { type App, closeApps, openStream, startDashboard, watch } from './apps.js';

afterEach(closeApps);

const changesIn = ({ changes }) => changes.map(({ breaker, to, reason }) => `${breaker} ${to} ${reason}`);

describe("the dashboard's stream", () => {
  it('gives settings, states, and the rates of the last second', async () => {
    const app = await startDashboard();
    await app.take(9, 'login', 'before anyone looked');
    const viewer = await watch(app);
    expect((await viewer.next()).limits[0].perSecond).toMatchObject({ allowed: 0, refused: 0 });

    await app.take(5);
    await app.succeed(1);
    await app.fail(4);
    expect(await viewer.next()).toMatchObject({
      storage: { kind: 'memory', isUp: true },
      limits: [
        { name: 'login', settings: { rate: '2/min', burst: '2' }, perSecond: { allowed: 2, refused: 3 } },
      ],
      breakers: [
        {
          name: 'payments',
          settings: { failureRate: '50%', openFor: '10s' },
          states: { open: 1, closed: 0 },
          probeInMs: 9750,
          window: { calls: 3, failures: 2 },
          perSecond: { success: 1, failure: 2, rejected: 2 },
        },
      ],
      changes: [{ breaker: 'payments', to: 'open', reason: 'failure-rate', agoMs: 250 }],
    });
  });

  it("names no client's key and no circuit's key", async () => {
    const app = await startDashboard();
    const viewer = await watch(app);
    await app.take(5, 'login', 'secret-client');
    await app.fail(4, 'payments', 'secret-tenant');

    expect(await viewer.next()).toMatchObject({
      breakers: [{ keyed: { all: 1, open: 1 } }],
      changes: [{ isKeyed: true, to: 'open' }],
    });
    expect(JSON.stringify(viewer.views)).not.toContain('secret');
  });

  it('keeps the start of an incident in sight through any number of probes and keyed circuits', async () => {
    const app = await startDashboard({ options: { breakers: { tenants: { minimumCalls: 1 } } } });
    await app.fail(3);
    for (let i = 0; i < 25; i++) {
      await app.clock.advance('10s');
      await app.fail(1);
      await app.fail(1, 'tenants', `tenant ${i}`);
    }
    expect(changesIn(await (await watch(app)).next())).toEqual([
      'tenants open failure-rate',
      'payments open probe-failed',
      'payments open failure-rate',
    ]);
  });

  it('shows each probe and its result, though no report saw the circuit half-open', async () => {
    const app = await startDashboard();
    await app.fail(3);
    for (const probe of [app.fail, app.fail, app.succeed]) {
      await app.clock.advance('10s');
      await probe(1);
    }
    const view = await (await watch(app)).next();
    expect(view.breakers[0].probes).toEqual([
      { agoMs: 250, hasPassed: true },
      { agoMs: 10_250, hasPassed: false },
      { agoMs: 20_250, hasPassed: false },
    ]);
    expect(changesIn(view)).toEqual([
      'payments closed probe-succeeded',
      'payments open probe-failed',
      'payments open failure-rate',
    ]);
  });

  it('ends within a minute, and asks the page to connect again', async () => {
    const app = await startDashboard();
    const response = await openStream(app);
    const body = text(response);
    for (let second = 0; second < 59; second++) await app.clock.advance('1s');
    expect(await body).toMatch(/\ndata: \{.*\n\nevent: renew\ndata:\n\n$/);
  });

  it('runs nothing before a page opens, or after the last one has gone', async () => {
    const app = await startDashboard();
    expect(app.clock.pendingTimers).toBe(0);
    const viewer = await watch(app);
    await viewer.next();
    expect(app.clock.pendingTimers).toBe(1);

    viewer.response.destroy();
    await eventually(async () => (await app.clock.advance('1s'), app.clock.pendingTimers === 0));
  });

  it('forgets a viewer who left while the guards ran', async () => {
    let hasPassed = false;
    async function canActivate(context) {
      request.destroy();
      await once(context.switchToHttp().getResponse(), 'close');
      return (hasPassed = true);
    }
    const app = await startDashboard({ dashboard: { guards: [{ canActivate }] } });
    const request = get(`${app.url}/limits/events`).on('error', () => {});
    await eventually(() => hasPassed);
    await app.clock.advance('2s');
    expect(app.clock.pendingTimers).toBe(0);
  });

  describe('for a viewer who reads nothing', () => {
    // Views of a megabyte soon fill the system's own buffers.
    const options = { breakers: { ['long '.repeat(200_000)]: {} } };

    async function expectCutOff(app: App, buffered: () => number) {
      for (let second = 0; app.clock.pendingTimers > 0; second++) {
        expect(second).toBeLessThan(100);
        expect(buffered()).toBeLessThan(1_500_000);
        await app.clock.advance('1s');
      }
    }

    it('holds one view at most, and then cuts the viewer off', async () => {
      const app = await startDashboard({ options });
      const [[, response], unread] = await Promise.all([
        once(app.nest.getHttpServer(), 'request'),
        openStream(app),
      ]);
      // A socket that is not read never hears that its peer has closed.
      await expectCutOff(app, () => response.writableLength).finally(() => unread.destroy());
    });

    it('does the same over HTTP/2', async () => {
      const app = await startDashboard({ options, adapter: new FastifyAdapter({ http2: true }) });
      const client = connect(app.url);
      const stream = client.request({ ':path': '/limits/events' }).on('error', () => {});
      const [[, response]] = await Promise.all([
        once(app.nest.getHttpServer(), 'request'),
        once(stream, 'response'),
      ]);
      await expectCutOff(app, () => response.writableLength).finally(() => client.destroy());
    });

    it('goes on once the viewer reads again', async () => {
      const app = await startDashboard({ options });
      const viewer = await watch(app);
      viewer.response.pause();
      await app.clock.advance('20s');
      await app.fail(3);
      viewer.response.resume();
      await eventually(
        async () => (await app.clock.advance('1s'), viewer.views.at(-1)?.changes.length === 1),
        {
          interval: 100,
        },
      );
    });
  });
});
