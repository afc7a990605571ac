// Two replicas on Redis, scraped by a real Prometheus. The tests run in order, as the replicas go from well to ill.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { after, before, describe, it } from 'node:test';
import { eventually } from '../../harness/eventually.js';
import { startRedis } from '../../harness/redis-server.js';
import { prometheusProgram } from './programs.js';
import { manual, startPrometheus } from './server.js';
import { startShop } from './shop.js';

const dashboard = JSON.parse(readFileSync('docs/grafana.json', 'utf8'));
const panels = dashboard.panels.filter(({ targets }) => targets);
const soon = (check) => eventually(check, { timeout: 30_000, interval: 200 });
const metricsIn = (text) =>
  [...new Set(text.match(/\blimit_[a-z_]+/g))].toSorted((a, b) => a.localeCompare(b));

/** As Grafana fills a query in, with "All" chosen for each variable. */
function filledIn(query) {
  const values = Object.fromEntries(dashboard.templating.list.map(({ name, allValue }) => [name, allValue]));
  return query.replace(/\$(\w+)/g, (_, name) => ({ ...values, __rate_interval: '5m' })[name]);
}

void describe('a real Prometheus', () => {
  let redis, shops, prometheus, otel;
  const alerts = async () => (await prometheus.api('alerts')).alerts;
  const panel = (title, target = 0) =>
    prometheus.query(filledIn(panels.find((each) => each.title === title).targets[target].expr));
  const valueOf = async (title, labels = {}, target = 0) =>
    (await panel(title, target)).find((series) =>
      Object.keys(labels).every((name) => series[name] === labels[name]),
    )?.value;

  before(async () => {
    redis = await startRedis();
    shops = [await startShop(redis.url), await startShop(redis.url)];
    prometheus = await startPrometheus(shops.map(({ target }) => target));
    otel = await startPrometheus(shops.map(({ otelTarget }) => otelTarget));
  });

  after(async () => {
    await prometheus?.stop();
    await otel?.stop();
    for (const shop of shops ?? []) await shop.close();
    await redis?.stop();
  });

  void it('shows no trouble and raises no alert while all is well', async () => {
    for (const shop of shops) await shop.serveWell();
    await soon(
      async () => (await prometheus.query('count_over_time(limit_storage_up[5m]) > 2')).length === 2,
    );
    for (const title of ['Circuits not closed', 'Replicas shedding load', 'Replicas without Redis']) {
      assert.equal(await valueOf(title), 0, title);
    }
    assert.deepEqual(await alerts(), []);
  });

  void it("has values for each of the dashboard's variables", async () => {
    const values = {};
    for (const { name, query } of dashboard.templating.list.filter(({ type }) => type === 'query')) {
      const [, selector, label] = /^label_values\((.*), (\w+)\)$/.exec(filledIn(query));
      values[name] = await prometheus.api(`label/${label}/values`, { 'match[]': selector });
    }
    assert.deepEqual(values, {
      job: ['shop'],
      limit: ['login', 'quota', 'streams', 'trial'],
      breaker: ['payments', 'search', 'webhooks'],
    });
  });

  void it('shows the trouble in the panels', async () => {
    for (const shop of shops) await shop.getIntoTrouble();
    await soon(async () => {
      assert.equal(await valueOf('Circuits not closed'), 1);
      assert.equal(await valueOf('Replicas with the circuit not closed', { breaker: 'payments' }), 2);
      assert.equal(await valueOf('Share failed', { breaker: 'payments' }), 1);
      assert.equal(await valueOf('Keyed circuits not closed', { breaker: 'webhooks' }), 1);
      assert.equal(await valueOf('Slots in use', { limit: 'streams' }), 4);
      assert.equal(await valueOf('Running and queued', { breaker: 'search' }, 0), 2);
      assert.equal(await valueOf('Running and queued', { breaker: 'search' }, 1), 4);
      assert.ok((await valueOf('Share refused', { limit: 'login' })) > 0.99);
      assert.ok((await valueOf('Refused', { limit: 'trial' }, 1)) > 0);
      assert.ok((await valueOf('Failed lookups', { limit: 'quota' })) > 0);
      assert.ok((await valueOf('Shed', { priority: 'normal' })) > 0);
    });

    await redis.stop();
    await soon(async () => assert.equal(await valueOf('Replicas without Redis'), 2));
  });

  void it('has the metrics that the manual lists and the Grafana dashboard graphs, and no others', async () => {
    assert.deepEqual(metricsIn(JSON.stringify(panels)), metricsIn(manual));
    await soon(async () =>
      assert.deepEqual(metricsIn((await prometheus.api('label/__name__/values')).join()), metricsIn(manual)),
    );
  });

  void it("has numbers for each of the dashboard's queries from either exporter, with the labels of its legend", async () => {
    for (const server of [prometheus, otel]) {
      for (const { expr, legendFormat } of panels.flatMap(({ targets }) => targets)) {
        await server.query(filledIn(expr));
        await soon(async () => {
          // A closing `> 0` only hides the series that are idle.
          const all = await server.query(filledIn(expr).replace(/ > 0$/, ''));
          assert.ok(all.length > 0 && all.every(({ value }) => value >= 0), expr);
          for (const [, label] of legendFormat.matchAll(/{{(\w+)}}/g))
            assert.ok(all[0][label], `${label} in ${expr}`);
        });
      }
    }
  });

  void it("gets from either exporter what passes promtool's check", async () => {
    for (const target of [shops[0].target, shops[0].otelTarget]) {
      const input = await (await fetch(`http://${target}/metrics`)).text();
      assert.match(input, /^limit_breaker_latency/m);
      const { status, stdout, stderr } = spawnSync(prometheusProgram('promtool'), ['check', 'metrics'], {
        input,
        encoding: 'utf8',
      });
      assert.deepEqual([status, stdout + stderr], [0, '']);
    }
  });

  void it("raises each of the manual's alerts, for what is in trouble alone", async () => {
    await soon(async () => {
      const summaries = (await alerts()).map(({ labels, annotations }) => [
        labels.alertname,
        annotations.summary.replace(/[\d.]+m?/, 'N'),
      ]);
      assert.equal(summaries.length, manual.match(/- alert:/g).length);
      assert.deepEqual(Object.fromEntries(summaries), {
        CircuitStaysOpen: 'payments has not closed for two minutes, on at least one replica',
        LimitRefusesMuch: 'login refuses N% of its calls',
        LimitStorageDown: 'A replica has lost its storage, and its limits follow onStorageError',
        LoadIsShed: 'N requests a second are refused for overload',
        LookupsFail: 'The lookup of quota keeps failing',
      });
    });
  });
});
