import { execFile } from 'node:child_process';
import { promisify } from 'node:util';

it('makes Redis send at most 3 MB a second for a dashboard on thirty replicas with 200 breakers', async () => {
  const { stdout } = await promisify(execFile)(process.execPath, ['apps/fleet/dashboard-traffic.js'], {
    timeout: 170_000,
  });
  const megabytesForEachView = parseFloat(stdout);
  expect(megabytesForEachView).toBeGreaterThan(0);
  expect(megabytesForEachView).toBeLessThanOrEqual(3);
}, 180_000);
