import { once } from 'node:events';
import { get } from 'node:http';
import { connect } from 'node:http2';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { LimitStorage, MemoryStorage } from 'nestjs-limit';
import { ManualClock } from 'nestjs-limit/testing';
import { eventually } from '../support/eventually.js';
import { type App, closeApps, openStream, startDashboard, watch } from './apps.js';

afterEach(closeApps);

function broadcastsOf(app: App) {
  const messages: unknown[] = [];
  app.nest.get(LimitStorage).bus.messages$.subscribe((message) => messages.push(message));
  return messages;
}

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

  it("names no client's key and no circuit's key, nor tells them to other replicas", async () => {
    const app = await startDashboard();
    const broadcasts = broadcastsOf(app);
    const viewer = await watch(app);
    await app.take(5, 'login', 'secret-client');
    await app.fail(4, 'payments', 'secret-tenant');

    expect(await viewer.next()).toMatchObject({
      breakers: [{ keyed: { all: 1, open: 1 } }],
      changes: [{ isKeyed: true, to: 'open' }],
    });
    expect(JSON.stringify(broadcasts)).toContain('payments');
    expect(JSON.stringify([viewer.views, broadcasts])).not.toContain('secret');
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
      const [[, response]] = await Promise.all([once(app.nest.getHttpServer(), 'request'), openStream(app)]);
      await expectCutOff(app, () => response.writableLength);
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

describe('the dashboards of several replicas', () => {
  async function startFleet() {
    const options = { storage: new MemoryStorage(), clock: new ManualClock() };
    return [await startDashboard({ options }), await startDashboard({ options })];
  }

  it('add up, with each state counted and a common change shown once', async () => {
    const [here, there] = await startFleet();
    const viewer = await watch(here);
    await here.take(1);
    await there.take(3);
    await there.fail(3);
    await viewer.next();
    const view = await viewer.next();
    expect(view).toMatchObject({ replicas: 2, breakers: [{ states: { open: 1, closed: 1 } }] });
    expect(view.limits[0].perSecond).toMatchObject({ allowed: 1, refused: 2 });

    await there.breakers.get('payments').reset();
    await there.breakers.get('payments').force('open', '1 min');
    await viewer.next();
    const { changes } = await viewer.next();
    expect(changes.filter(({ reason }) => reason === 'forced')).toMatchObject([{ replicas: 2 }]);
  });

  it('drop a replica that has stopped', async () => {
    const [here, there] = await startFleet();
    const viewer = await watch(here);
    expect((await viewer.next()).replicas).toBe(2);
    await there.close();
    for (let second = 0; second < 4; second++) await viewer.next();
    expect((await viewer.next()).replicas).toBe(1);
  });

  it('all fall silent after the last page has gone', async () => {
    const [here, there] = await startFleet();
    const viewer = await watch(here);
    await viewer.next();
    viewer.response.destroy();
    await eventually(async () => (await there.clock.advance('1s'), there.clock.pendingTimers === 0));
  });

  it.each([{ version: 2 }, { version: 1, replica: 'other', isWatched: false, report: { limits: 7 } }])(
    'leave out the message %j, with a warning',
    async (message) => {
      const app = await startDashboard();
      const viewer = await watch(app);
      app.nest.get(LimitStorage).bus.send(message);
      expect((await viewer.next()).replicas).toBe(1);
      expect(app.warnings).toEqual([expect.stringContaining('cannot read')]);
    },
  );
});
