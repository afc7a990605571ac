import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { startChild } from '../../harness/child.js';
import { freePort } from '../../harness/free-port.js';
import { prometheusProgram } from './programs.js';

export const manual = readFileSync('docs/monitoring.md', 'utf8');

/** A new folder with the manual's alerts in `alerts.yml`. */
export function folderWithAlerts() {
  const folder = mkdtempSync(join(tmpdir(), 'nestjs-limit-prometheus-'));
  writeFileSync(join(folder, 'alerts.yml'), /^```yaml\n(.*?)^```/ms.exec(manual)[1]);
  return folder;
}

/** A Prometheus on loopback that scrapes `targets` as the job `shop`, and evaluates the manual's alerts. */
export async function startPrometheus(targets) {
  const cwd = folderWithAlerts();
  const address = `127.0.0.1:${await freePort()}`;
  // JSON is YAML too.
  const config = {
    global: { scrape_interval: '1s', evaluation_interval: '250ms' },
    rule_files: ['alerts.yml'],
    scrape_configs: [{ job_name: 'shop', static_configs: [{ targets }] }],
  };
  writeFileSync(join(cwd, 'prometheus.yml'), JSON.stringify(config));
  const flags = [
    '--config.file=prometheus.yml',
    '--storage.tsdb.path=data',
    `--web.listen-address=${address}`,
  ];
  const child = await startChild(prometheusProgram('prometheus'), flags, {
    cwd,
    stdio: 'ignore',
    leftovers: [cwd],
  });

  async function api(path, parameters = {}) {
    const response = await fetch(`http://${address}/api/v1/${path}?${new URLSearchParams(parameters)}`);
    const { data, error } = await response.json();
    if (error) throw new Error(`${error}, in ${JSON.stringify(parameters)}`);
    return data;
  }

  return {
    api,
    /** The present value of each series, as `{ ...labels, value }`. */
    async query(query) {
      const { result } = await api('query', { query });
      return result.map(({ metric, value }) => ({ ...metric, value: Number(value[1]) }));
    },
    async stop() {
      await child.end();
      rmSync(cwd, { recursive: true });
    },
  };
}
