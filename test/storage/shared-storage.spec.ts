import { LimitStorage } from 'nestjs-limit';
import { SharedStorage } from 'nestjs-limit/storage';
import { logged, startApp } from '../redis/apps.js';
import { eventually } from '../support/eventually.js';
import { mapBackend } from './map-backend.js';

const LIMITS = { limit: { rate: '5/day' } };
const start = async (backend, timeout = '20s') =>
  startApp(undefined, LIMITS, { storage: new SharedStorage(backend, { namespace: 'orders', timeout }) });

test('a backend with only `update` shares limits and overrides', async () => {
  const backend = mapBackend();
  const [first, second] = [await start(backend), await start(backend)];

  await first.take();
  await first.limiter().override({ rate: '9/day' }, '1h');

  await eventually(async () =>
    expect(await second.limiter().peek('key')).toMatchObject({ limit: 9, remaining: 8 }),
  );
});

test.each([
  ['nothing', {}, /lacks a `kind`.*and the method `update/],
  ['an update that does nothing', { kind: 'a', async update() {} }, 'must call change()'],
  [
    'no time',
    { kind: 'a', update: async (keys, change) => change(keys.map(() => null)) },
    'epoch milliseconds',
  ],
  ['only the rows that it found', { kind: 'a', update: async (_, change) => change([], 1) }, 'for each key'],
  [
    'an open that rejects',
    { ...mapBackend(), open: () => Promise.reject(new Error('no entry')) },
    'no entry',
  ],
])('a backend with %s stops start-up', async (_, backend, cause) => {
  await expect(start(backend)).rejects.toThrow(cause);
});

test('a subclass of LimitStorage stops start-up, and is pointed to SharedStorage', async () => {
  const storage = new (class extends (LimitStorage as any) {
    kind = 'own';
  })();

  await expect(startApp(undefined, LIMITS, { storage })).rejects.toThrow(
    /new SharedStorage\(backend.*update/,
  );
});

test.each([
  ['ignores its signal', () => new Promise(() => {}), 'no answer for 100 ms'],
  ['rejects', () => Promise.reject(new RangeError('the key hunter2 is bad')), 'RangeError'],
])('a backend that %s is an outage, whose log line has no words of the backend', async (_, update, cause) => {
  const backend = mapBackend();
  const working = backend.update.bind(backend);
  const app = await start(backend, '100ms');

  backend.update = update as any;
  expect(await app.take()).toMatchObject({ allowed: true, degraded: true });
  backend.update = working;

  await app.until('down', 'up');
  expect(logged).toContainEqual(expect.stringMatching(new RegExp(`^error: .*The map storage: ${cause}$`)));
});
