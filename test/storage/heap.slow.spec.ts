import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { freePort, startRedis } from '../support/redis.js';

let redis;
beforeAll(async () => void (redis = await startRedis()));
afterAll(() => redis.stop());

test.each([
  ['in memory', async () => []],
  ['on Redis', async () => [redis.url]],
  ['during an outage', async () => [`redis://127.0.0.1:${await freePort()}`]],
])(
  'a key that is a slice of a large body keeps none of that body alive %s',
  async (_, args) => {
    const script = fileURLToPath(new URL('heap.js', import.meta.url));
    // A compiler at work on another thread holds on to whatever the function was last called with.
    const flags = ['--expose-gc', '--no-concurrent-recompilation'];
    const { stdout } = await promisify(execFile)(process.execPath, [...flags, script, ...(await args())]);

    const bytesPerKey = Object.entries<number>(JSON.parse(stdout));
    expect(bytesPerKey).toHaveLength(4);
    expect(bytesPerKey.filter(([, bytes]) => bytes > 5000)).toEqual([]);
  },
  120_000,
);
