// When the manual's alerts fire. promtool runs Prometheus's own rule engine over minutes of made-up samples.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { after, describe, it } from 'node:test';
import { prometheusProgram } from './programs.js';
import { folderWithAlerts } from './server.js';

const cwd = folderWithAlerts();
after(() => rmSync(cwd, { recursive: true }));

/** `series` has a sample a minute, in promtool's notation. `firing` says whether the alert fires at each time. */
function check(alert, series, firing) {
  const expr = `count(ALERTS{alertname="${alert}", alertstate="firing"}) or vector(0)`;
  const test = {
    interval: '1m',
    input_series: Object.entries(series).map(([name, values]) => ({ series: name, values })),
    promql_expr_test: Object.entries(firing).map(([time, isFiring]) => ({
      expr,
      eval_time: time,
      exp_samples: [{ labels: '{}', value: Number(isFiring) }],
    })),
  };
  writeFileSync(join(cwd, 'test.yml'), JSON.stringify({ rule_files: ['alerts.yml'], tests: [test] }));
  const options = { cwd, encoding: 'utf8' };
  const { status, stdout, stderr } = spawnSync(
    prometheusProgram('promtool'),
    ['test', 'rules', 'test.yml'],
    options,
  );
  assert.equal(status, 0, stdout + stderr);
}

const state = (name) => `limit_breaker_state{breaker="payments", state="${name}"}`;
const decisions = (outcome) => `limit_decisions_total{limit="login", outcome="${outcome}"}`;
const shed = (priority) => `limit_shedding_refused_total{priority="${priority}"}`;

void describe('the alert', () => {
  void it('CircuitStaysOpen lasts through probes, and ends when the circuit closes', () => {
    const series = {
      [state('closed')]: '1 0 0 0 0 1',
      [state('open')]: '0 1 0 1 0 0',
      [state('half-open')]: '0 0 1 0 1 0',
    };
    check('CircuitStaysOpen', series, { '2m': false, '3m': true, '4m': true, '5m': false });
  });

  void it('CircuitStaysOpen fires for one worker of an aggregated Node cluster', () => {
    check('CircuitStaysOpen', { [state('closed')]: '3x5', [state('open')]: '1x5' }, { '2m': true });
  });

  void it('LimitRefusesMuch needs both a large share and more than one a second', () => {
    const perMinute = (allowed, refused) => ({
      [decisions('allowed')]: `0+${allowed}x20`,
      [decisions('refused')]: `0+${refused}x20`,
    });
    check('LimitRefusesMuch', perMinute(600, 600), { '9m': false, '15m': true });
    check('LimitRefusesMuch', perMinute(60_000, 600), { '20m': false });
    check('LimitRefusesMuch', perMinute(10, 10), { '20m': false });
  });

  void it('LimitStorageDown fires for one replica, but not for one bad scrape', () => {
    const series = {
      'limit_storage_up{instance="a"}': '1x5',
      'limit_storage_up{instance="b"}': '1 0 1 0 0 1',
    };
    check('LimitStorageDown', series, { '1m': false, '2m': false, '4m': true, '5m': false });
  });

  void it('LoadIsShed passes over a short spell, and over low priority', () => {
    check('LoadIsShed', { [shed('normal')]: '0+100x10' }, { '5m': false, '7m': true });
    check(
      'LoadIsShed',
      { [shed('normal')]: '0 500x10', [shed('low')]: '0+100x10' },
      { '6m': false, '10m': false },
    );
  });

  void it('LookupsFail passes over one failure', () => {
    check('LookupsFail', { limit_lookup_failures_total: '0+1x20' }, { '10m': false, '12m': true });
    check('LookupsFail', { limit_lookup_failures_total: '0 1x20' }, { '5m': false, '12m': false });
  });
});
