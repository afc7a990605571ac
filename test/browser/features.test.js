// Each feature's place on the page.
import assert from 'node:assert/strict';
import { it } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Get } from '@nestjs/common';
import { LoadGroup, LoadShedding, Priority } from 'nestjs-limit';
import { PostgresStorage } from 'nestjs-limit/postgres';
import { eventually } from '../../harness/eventually.js';
import { startPostgres } from '../../harness/postgres-server.js';
import { open, payments, startFleet, startReplica, until } from './rig.js';

const MARKUP = '<img src=x onerror=alert(1)>';

void it("lists the open keys of every replica's breaker, as text", async (test) => {
  const [here, there] = await startFleet(test, 2, {}, { showKeys: true });
  await Promise.all([here.fail(4, 'payments', 'acme'), there.fail(4, 'payments', MARKUP)]);
  await there.fail(1, 'payments', 'still closed');
  const { page, complaints, card, sees, shows } = await open(test, here);

  await sees('Open for 2 keys', card('payments'));
  await shows('payments', 'Keyed circuits', '2 of 3 open');
  const keys = card('payments').getByRole('list', { name: 'Open keys' }).getByRole('listitem');
  await eventually(async () => assert.deepEqual(await keys.allInnerTexts(), [MARKUP, 'acme']));
  assert.equal(await page.locator('img[src=x]').count(), 0);
  assert.deepEqual(complaints, []);
});

void it("shows a dependency's pause, hedges and the adaptive limit", async (test) => {
  const breakers = { model: { maxRetryAfter: '1h' }, search: { ...payments, maxConcurrent: 'auto' } };
  const app = await startReplica(test, { breakers });
  const { page, banner, card, sees, shows } = await open(test, app);

  const busy = Object.assign(new Error('busy'), { status: 429, headers: { 'retry-after': '600' } });
  await assert.rejects(app.breakers.get('model').execute(() => Promise.reject(busy)));
  await sees('1 circuit paused', banner);
  await sees('The dependency asked for a pause. Next probe in 10 min.', card('model'));
  await sees('open · retry after', page.locator('#changes'));

  await shows('search', 'Adaptive limit', 'none needed');
  await until(card('search').getByText('Hedges'), () =>
    app.breakers.get('search').execute(() => sleep(30), { hedge: { after: 1 } }),
  );
});

void it('counts a shared key once, however many replicas have it open', async (test) => {
  const breakers = { webhooks: { ...payments, sharedKeys: true } };
  const replicas = await startFleet(test, 2, { breakers });
  const { page, card, sees, shows } = await open(test, replicas[0]);
  await eventually(async () => {
    await Promise.all(replicas.map((replica) => replica.fail(1, 'webhooks', 'dead.example')));
    return replicas.every((replica) => replica.breakers.get('webhooks', 'dead.example').state === 'open');
  });
  // The change and the count come in the same report, so the page now has both replicas' counts.
  await sees(/one key · 2 replicas$/, page.locator('#changes'));
  await sees('Open for 1 key', card('webhooks'));
  await shows('webhooks', 'Keyed circuits, shared', '1 of 1 open');
  assert.doesNotMatch(await page.content(), /dead\.example/);
});

void it('shows load shedding, and switches it off for a while', async (test) => {
  class Reports {
    render() {
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20);
    }
  }
  Get()(Reports.prototype, 'render', Object.getOwnPropertyDescriptor(Reports.prototype, 'render'));
  Reflect.decorate([Controller('reports'), LoadGroup('reports'), Priority('low')], Reports);
  const app = await startReplica(test, { loadShedding: { maxWait: '50ms' } }, { controllers: [Reports] });
  const { page, complaints, banner, card, sees, shows, act } = await open(test, app);
  await sees('Standing by', card('Load shedding'));

  const request = async () => (await fetch(`${app.url.href}api/reports`)).text();
  await until(banner.getByText('Shedding load'), () => Promise.all(Array.from({ length: 20 }, request)));
  await shows('Load shedding', 'Group reports', /^\d+ running/);
  await sees(/^(started|stopped) · /, page.locator('#changes'));

  await act('Load shedding', 'Override', { enabled: 'false' });
  await sees('Overridden', card('Load shedding'));
  assert.match(await page.title(), /^Load shedding is switched off/);
  await sees('overridden · enabled false · for 5 min', page.locator('#changes'));
  assert.equal(app.nest.get(LoadShedding).stats().shedding, false);
  await act('Load shedding', 'Restore');
  await sees('All clear', banner);
  assert.deepEqual(complaints, []);
});

void it('says that a circuit opened for slow calls, also after a probe has failed', async (test) => {
  const app = await startReplica(test, { breakers: { search: { ...payments, slowCall: 1, openFor: 20 } } });
  const { card, sees } = await open(test, app);
  await until(card('search').getByText('Probes'), () =>
    app.breakers
      .get('search')
      .execute(() => sleep(5))
      .catch(() => {}),
  );
  await sees(/^Opened for slow calls\./, card('search'));
});

void it('shows what an overridden field is configured as', async (test) => {
  const app = await startReplica(test);
  await app.login.override({ rate: '9/h', burst: 4 }, '1h');
  const { card, sees, click, dialog } = await open(test, app);
  await sees('Configured: rate 2/h, burst default', card('login'));
  await click('Override', card('login'));
  await sees('Configured: 2/h', dialog);
});

void it('counts merged calls and stale answers', async (test) => {
  const app = await startReplica(test, { breakers: { prices: { minimumCalls: 1e6 } } });
  const { card } = await open(test, app);
  const get = (work) =>
    app.breakers.get('prices').execute(work, { resultKey: 'all', merge: true, lastGood: '1h' });
  await until(card('prices').getByText('Merged calls'), () =>
    Promise.all([1, 2].map(() => get(() => sleep(1, 'cheap')))),
  );
  await until(card('prices').getByText('Stale answers'), () => get(() => Promise.reject(new Error('down'))));
});

void it("says so where the figures are one replica's own", async (test) => {
  const postgres = await startPostgres();
  const start = () =>
    startReplica(test, { storage: new PostgresStorage(postgres.url, { namespace: 'shop', timeout: '10s' }) });
  const [here, there] = await Promise.all([start(), start()]).finally(() =>
    test.after(() => postgres.stop()),
  );
  const { page, banner, sees, act } = await open(test, here);
  await act('payments', 'Force open');
  await eventually(() => there.breakers.get('payments').state === 'open');
  await sees('forced open · for 5 min', page.locator('#changes'));
  await sees('PostgreSQL up');
  await sees('This replica only');
  await sees(/circuits, top keys and figures are each replica's own/, banner);
});
