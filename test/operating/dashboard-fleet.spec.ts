import { inflateSync } from 'node:zlib';
import { LimitEvents, LimitStorage, MemoryStorage } from 'nestjs-limit';
import { ManualClock } from 'nestjs-limit/testing';
import { eventually } from '../support/eventually.js';
import { act, type App, closeApps, startApp, startDashboard, watch } from './apps.js';

afterEach(closeApps);

function startFleet(size = 2) {
  const options = { storage: new MemoryStorage(), clock: new ManualClock() };
  return Promise.all(Array.from({ length: size }, () => startDashboard({ options })));
}

function heardBy(app: App, topic: string) {
  const messages: any[] = [];
  app.nest
    .get(LimitStorage)
    .bus.listen(topic)
    .subscribe((message) => messages.push(message));
  return messages;
}

describe('the dashboards of several replicas', () => {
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

  it('give the time to the first probe of any replica', async () => {
    const [here, there] = await startFleet();
    await there.fail(3);
    await here.clock.advance('4s');
    await here.fail(3);
    const viewer = await watch(here);
    await viewer.next();
    const [{ probeInMs }] = (await viewer.next()).breakers;
    expect(probeInMs).toBeLessThanOrEqual(6000);
  });

  it('list an override once, with its fields and duration, and how it ended', async () => {
    const [here, there] = await startFleet();
    const viewer = await watch(here);
    const latest = async () => (await viewer.next(), await viewer.next()).changes[0];

    await there.limiters.get('login').override({ rate: '9/min' }, '1h');
    expect(await latest()).toMatchObject({
      limit: 'login',
      to: 'overridden',
      fields: { rate: '9/min' },
      durationMs: 3_600_000,
      replicas: 2,
    });
    await there.limiters.get('login').restore();
    expect(await latest()).toMatchObject({ limit: 'login', to: 'restored', replicas: 2 });
    await there.breakers.get('payments').override({ openFor: '1s' }, 100);
    expect(await latest()).toMatchObject({ breaker: 'payments', to: 'override-ended', replicas: 2 });
  });

  it('say since when a replica has been silent, also on a page that opens later, for five minutes', async () => {
    const [here, there, third] = await startFleet(3);
    const viewer = await watch(here);
    expect(await viewer.next()).toMatchObject({ replicas: 3, silentForMs: [] });
    await there.close();
    for (let second = 0; second < 4; second++) await viewer.next();
    expect(await viewer.next()).toMatchObject({ replicas: 2, silentForMs: [4250] });

    const later = await watch(third);
    await here.clock.advance('1s');
    expect(await later.next()).toMatchObject({ replicas: 2, silentForMs: [7000] });
    await here.clock.advance('5 min');
    expect((await (await watch(here)).next()).silentForMs).toEqual([]);
  });

  it('take no replica for silent because nobody was watching', async () => {
    const [here] = await startFleet();
    (await watch(here)).response.destroy();
    await eventually(async () => (await here.clock.advance('1s'), here.clock.pendingTimers === 0));
    await here.clock.advance('1 min');
    expect(await (await watch(here)).next()).toMatchObject({ replicas: 2, silentForMs: [] });
  });

  it('show the whole fleet from the first view, to a page that moves to another replica', async () => {
    const [here, there] = await startFleet(3);
    await (await watch(here)).next();
    const moved = await watch(there);
    await here.clock.advance('1s');
    await moved.next();
    expect(moved.views[0].replicas).toBe(3);
  });

  it('tell each other no key', async () => {
    const [here, there] = await startFleet();
    const reports = heardBy(here, 'reports');
    const viewer = await watch(here);
    await there.take(5, 'login', 'secret-client');
    await there.fail(4, 'payments', 'secret-tenant');
    await viewer.next();
    const text = reports.map(({ report }) => inflateSync(Buffer.from(report, 'base64'))).join();
    expect(text).toContain('payments');
    expect(text).not.toContain('secret');
  });

  it('all fall silent after the last page has gone', async () => {
    const [here, there] = await startFleet();
    const viewer = await watch(here);
    await viewer.next();
    viewer.response.destroy();
    await eventually(async () => (await there.clock.advance('1s'), there.clock.pendingTimers === 0));
  });

  it.each([{ version: 2 }, { version: 1, replica: 'other', isWatched: false }])(
    'leave out the message %j, with a warning',
    async (message) => {
      const app = await startDashboard();
      const viewer = await watch(app);
      app.nest.get(LimitStorage).bus.send('broadcast', message);
      expect((await viewer.next()).replicas).toBe(1);
      expect(app.warnings).toEqual([expect.stringContaining('cannot read')]);
    },
  );
});

describe('through restarts, a page', () => {
  async function start(size: number) {
    const options = { storage: new MemoryStorage(), clock: new ManualClock() };
    const join = async () => (
      await options.clock.advance(1),
      startDashboard({ options, dashboard: { showKeys: true } })
    );
    // Memory storage lasts while an app uses it.
    await startApp({ options });
    const fleet: App[] = [];
    while (fleet.length < size) fleet.push(await join());
    return { fleet, join };
  }

  /** Each view of the next seconds, as the replicas that run and those that are missing. */
  async function countsOf(viewer, app: App, seconds: number) {
    const seen = viewer.views.length;
    await app.clock.advance((seconds - 1) * 1000);
    await viewer.next();
    await eventually(() => viewer.views.length >= seen + seconds - 1);
    return [
      ...new Set(
        viewer.views.slice(seen).map(({ replicas, silentForMs }) => `${replicas}+${silentForMs.length}`),
      ),
    ];
  }

  it('misses one that was killed before its own replica restarted', async () => {
    const { fleet, join } = await start(3);
    expect(await countsOf(await watch(fleet[0]), fleet[0], 2)).toEqual(['3+0']);
    await Promise.all([fleet[0].close(), fleet[1].close()]);
    const successor = await join();
    const viewer = await watch(successor);
    expect(await countsOf(viewer, successor, 9)).toEqual(['2+1']);
    await join();
    expect((await countsOf(viewer, successor, 4)).at(-1)).toBe('3+0');
  });

  it('takes one that is back at once for neither a fourth nor a missing one', async () => {
    const { fleet, join } = await start(3);
    const viewer = await watch(fleet[0]);
    await countsOf(viewer, fleet[0], 2);
    await fleet[2].close();
    await join();
    expect(await countsOf(viewer, fleet[0], 9)).toEqual(['3+0']);
  });

  it.each([
    ['an older one after two minutes', 1, 5],
    ['that one at once', 2, 1],
  ])('expects a replica that joins to stay, and so misses %s', async (_, leaving, streams) => {
    const { fleet, join } = await start(2);
    await countsOf(await watch(fleet[0]), fleet[0], 2);
    fleet.push(await join());
    // A stream lasts 50 seconds.
    for (let stream = 0; stream < streams; stream++) await countsOf(await watch(fleet[0]), fleet[0], 25);
    const viewer = await watch(fleet[0]);
    await fleet[leaving].close();
    expect((await countsOf(viewer, fleet[0], 8)).at(-1)).toBe('2+1');
  });

  it('keeps the length of a spell of shedding whose replica has gone', async () => {
    const { fleet } = await start(2);
    const viewer = await watch(fleet[0]);
    (fleet[1].nest.get(LimitEvents) as any).shedding.next({ at: fleet[1].clock.now(), shedding: true });
    await countsOf(viewer, fleet[0], 20);
    await fleet[1].close();
    await countsOf(viewer, fleet[0], 6);

    const [{ to, durationMs }] = (await viewer.next()).changes;
    expect([to, durationMs > 18_000]).toEqual(['stopped', true]);
  });

  it('lists a block whose replica has gone, though no page was open', async () => {
    const { fleet } = await start(2);
    await act(fleet[0], { kind: 'limit', name: 'login', action: 'block', key: 'alice', duration: '1h' });
    await fleet[0].close();
    expect((await (await watch(fleet[1])).next()).changes).toMatchObject([{ to: 'blocked-a-key' }]);
  });
});
