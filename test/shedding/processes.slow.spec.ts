// The benchmark's app and clients, in two processes. A busy machine changes the app's speed, so none of these asks for any.
import { describe, expect, it } from '@jest/globals';
import { spawn } from '../../apps/bench/measure.js';
import { surgeTraffic } from '../../apps/bench/surge-traffic.js';
import { startPostgres } from '../../harness/postgres-server.js';
import { later } from '../guard/rig.js';
import { eventually } from '../support/eventually.js';

async function start(protection: string, route: string, settings = {}) {
  const postgres = route === 'query' ? await startPostgres() : undefined;
  later(() => postgres?.stop());
  const load = { mix: [{ route, share: 1, work: 1 }], postgresUrl: postgres?.url, ...settings };
  const worker = spawn({ label: protection }, []);
  later(() => worker.kill());
  const { port } = await worker.ask('start', 'overload', protection, load);
  const traffic = surgeTraffic(port, load as any);
  later(() => traffic.close());
  return async (perSecond: number, ms: number): Promise<any[]> =>
    Promise.all(await traffic.offer(perSecond, ms));
}

const share = (requests: any[], outcome: string) =>
  requests.filter((request) => request.outcome === outcome).length / requests.length;

describe.each([
  ['the CPU', 'render', 40, {}],
  ['the CPU, on Express with new connections', 'render', 40, { onExpress: true, newConnections: true }],
  ['a pool', 'query', 95, {}],
])('an app that is short of %s', (_, route, capacity, load) => {
  it('answers in time, serves critical requests first, and stops refusing when the load ends', async () => {
    const offer = await start('nestjs-limit', route, load);
    await offer(capacity / 4, 1500);
    const surge = (await offer(2.5 * capacity, 4500)).filter(({ at }) => at > 2500);
    const [critical, normal] = ['critical', 'normal'].map((level) =>
      surge.filter(({ priority }) => priority === level),
    );

    expect(share(surge, 'late')).toBeLessThan(0.2);
    expect(share(normal, 'refused')).toBeGreaterThan(0.3);
    expect(share(critical, 'served')).toBeGreaterThan(share(normal, 'served'));
    await eventually(async () => share(await offer(capacity / 5, 1000), 'served') === 1);
  });
});

it('an app with no protection answers nobody in time', async () => {
  const offer = await start('no protection', 'query');
  const surge = (await offer(250, 3000)).filter(({ at }) => at > 2000);
  expect(share(surge, 'late')).toBe(1);
});
