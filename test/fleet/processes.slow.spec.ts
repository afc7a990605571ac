import { eventually } from '../support/eventually.js';
import { askAll, callsToOpen, rush, startProcesses, untilAll } from './processes.js';
import { namespace, recordIn, settle, skipAhead, useRedis } from './replicas.js';

const HOUR = 3_600_000;
const redis = useRedis();
let pool;

beforeAll(async () => {
  pool = await startProcesses(8);
  await askAll(pool, 'now');
}, 120_000);
afterAll(() => Promise.all(pool.map((child) => child.end())));

async function fleetOf(count: number, settings = {}) {
  const processes = pool.slice(0, count);
  await askAll(processes, 'start', redis.url, namespace, settings);
  return processes;
}

/** Three replicas whose circuit is open. One probes, with a lease of a second. Its own time stands still, so it never gives up. */
async function whileProbing() {
  const prober = pool.findLast(({ connected }) => connected);
  const others = await fleetOf(2, { openFor: '1h' });
  await prober.ask('start', redis.url, namespace, { timeout: 1 }, { isStill: true });
  await callsToOpen(others);
  await skipAhead(redis, [prober], HOUR);
  expect(await prober.ask('hold', 1)).toBe(1);
  return { prober, others };
}

describe('replicas in processes of their own', () => {
  it.each([3, 8])(
    'give a dead dependency 20 to 23 calls from all %i, and then one probe at a time',
    async (count) => {
      const processes = await fleetOf(count);
      // On a busy machine 10 ms can pass with no turn for Redis or for a replica, so each gets one between calls.
      const calls = await callsToOpen(processes, () =>
        redis.call('PING').then(() => askAll(processes, 'now')),
      );
      expect(calls).toBeGreaterThanOrEqual(20);
      expect(calls).toBeLessThanOrEqual(23);

      for (const isGood of [false, false, true]) {
        await skipAhead(redis, processes, 10_000);
        expect(await rush(processes)).toBe(1);
        expect(await rush(processes)).toBe(0);
        await askAll(processes, 'answer', isGood);
        await untilAll(processes, isGood ? 'closed' : 'open');
        if (!isGood) await eventually(async () => (await recordIn(redis)).hasVolunteer === true);
      }
      expect(await rush(processes)).toBe(50);
    },
  );

  it('go on probing when the lease of a killed one has run out', async () => {
    const { prober, others } = await whileProbing();
    await prober.end();
    await eventually(async () => (await rush(others)) === 1);
    await askAll(others, 'answer', true);
    await untilAll(others, 'closed');
  });

  it('ignore the result of one that was frozen past its lease', async () => {
    const { prober, others } = await whileProbing();
    prober.kill('SIGSTOP');
    await eventually(async () => (await rush(others)) === 1);
    const { id } = await recordIn(redis);

    prober.kill('SIGCONT');
    await prober.ask('answer', true);
    await settle([prober]);
    expect(await recordIn(redis)).toMatchObject({ id, state: 'half-open' });
    await askAll(others, 'answer', true);
    await untilAll([prober, ...others], 'closed');
  });
});
