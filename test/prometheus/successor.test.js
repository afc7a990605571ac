// The built package with @prometheus-io/client, in a folder from which prom-client cannot be found.
import assert from 'node:assert/strict';
import { execFileSync, spawnSync } from 'node:child_process';
import { cpSync, mkdtempSync, readFileSync, realpathSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, before, describe, it } from 'node:test';
import { recentNode } from './programs.js';

const cwd = mkdtempSync(join(tmpdir(), 'nestjs-limit-successor-'));
const { dependencies } = JSON.parse(readFileSync('package.json', 'utf8'));

void describe('a registry of @prometheus-io/client', () => {
  let result;

  before(() => {
    for (const file of ['dist', 'package.json']) {
      cpSync(file, join(cwd, 'node_modules/nestjs-limit', file), { recursive: true });
    }
    const link = (from, name) => symlinkSync(realpathSync(join(from, name)), join(cwd, 'node_modules', name));
    for (const name of ['@nestjs', '@types', 'rxjs', ...Object.keys(dependencies)])
      link('node_modules', name);
    link('test/prometheus/node_modules', '@prometheus-io');
    cpSync('test/prometheus/successor-app.js', join(cwd, 'app.mjs'));
    result = JSON.parse(execFileSync(recentNode(), ['app.mjs'], { cwd, encoding: 'utf8', timeout: 60_000 }));
  });

  after(() => rmSync(cwd, { recursive: true }));

  void it('has the metrics while the app runs', () => {
    assert.match(result.own, /^# TYPE limit_decisions_total counter$/m);
    assert.match(result.own, /^limit_decisions_total{limit="login",outcome="refused"} 3$/m);
    assert.deepEqual(result.afterClose, []);
  });

  void it("adds up a Node cluster's calls, and gives its worst latency", () => {
    assert.match(result.aggregate, /^limit_decisions_total{limit="login",outcome="refused"} 6$/m);
    assert.match(result.aggregate, /^limit_breaker_in_flight{breaker="search"} 2$/m);
    const [, latency] = /^limit_breaker_latency_seconds{breaker="search",quantile="0.99"} (.*)/m.exec(
      result.aggregate,
    );
    assert.ok(Math.abs(latency - 3) <= 0.03, latency);
  });

  void it('is asked for by name when it is left out', () => {
    assert.match(result.withoutRegistry, /cannot load prom-client.*register\({ registry }\)/);
  });

  void it("fits the option's type", () => {
    writeFileSync(
      join(cwd, 'types.mts'),
      `import { register } from '@prometheus-io/client';
       import { LimitPrometheusModule } from 'nestjs-limit/prometheus';
       LimitPrometheusModule.register({ registry: register });
       // @ts-expect-error
       LimitPrometheusModule.register({ registry: {} });`,
    );
    const tsc = realpathSync('node_modules/typescript/bin/tsc');
    const flags = '--noEmit --strict --skipLibCheck --module nodenext --types node'.split(' ');
    const { stdout, status } = spawnSync(process.execPath, [tsc, ...flags, 'types.mts'], {
      cwd,
      encoding: 'utf8',
    });
    assert.deepEqual({ stdout, status }, { stdout: '', status: 0 });
  });
});
