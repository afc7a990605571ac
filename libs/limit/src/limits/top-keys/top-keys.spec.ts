import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { Runtime } from '../../runtime.js';
import { MemoryStorage } from '../../storage/memory-storage.js';
import { ManualClock } from '../../testing/manual-clock.js';
import { TopKeys } from './top-keys.js';

const running: Runtime[] = [];
afterEach(() => Promise.all(running.splice(0).map((runtime) => runtime.stop())));

function start({ storage = new MemoryStorage(), name = 'login' } = {}) {
  const clock = new ManualClock();
  const runtime = new Runtime(true, clock, storage);
  running.push(runtime);
  const keys = new TopKeys(runtime, name);
  function record(key: string, allowed: number, refused = 0) {
    for (let i = 0; i < allowed + refused; i++) keys.record(key, i >= allowed);
  }
  return { keys, record, clock, runtime };
}

describe('TopKeys', () => {
  it('ranks by refusals, or by calls', async () => {
    const { keys, record } = start();
    record('busy', 50);
    record('greedy', 5, 20);
    record('__proto__', 30, 1);

    expect(await keys.top()).toEqual([
      { key: 'greedy', calls: 25, refused: 20 },
      { key: '__proto__', calls: 31, refused: 1 },
    ]);
    expect(await keys.top({ by: ' Calls' as any, count: '2' as any })).toEqual([
      { key: 'busy', calls: 50, refused: 0 },
      { key: '__proto__', calls: 31, refused: 1 },
    ]);
  });

  it('names a bad option', async () => {
    const { keys } = start();
    await expect(keys.top({ by: 'cost' as any })).rejects.toThrow("top.by is 'cost': expected one of");
    await expect(keys.top({ count: 1001 })).rejects.toThrow('from 1 to 1000');
  });

  it('counts a few refusals exactly among a flood of allowed calls', async () => {
    const { keys, record } = start();
    for (let i = 0; i < 150_000; i++) record(String(i), 1);
    record('victim', 0, 3);
    expect(await keys.top()).toEqual([{ key: 'victim', calls: 3, refused: 3 }]);
  });

  it('remembers a call for four minutes at least, and five at most', async () => {
    const { keys, record, clock } = start();
    record('early', 0, 1);
    await clock.advance('59s');
    record('early', 0, 1);
    await clock.advance('2s');
    record('early', 0, 1);
    await clock.advance('238s');
    expect(await keys.top()).toEqual([{ key: 'early', calls: 3, refused: 3 }]);
    await clock.advance('1s');
    expect(await keys.top()).toEqual([{ key: 'early', calls: 1, refused: 1 }]);
    await clock.advance('61s');
    expect(await keys.top()).toEqual([]);
  });

  it('adds up the running apps of a storage, for its own limit, and finds a key that leads in none', async () => {
    const storage = new MemoryStorage();
    const apps = [start({ storage }), start({ storage }), start({ storage })];
    start({ storage, name: 'search' }).record('elsewhere', 0, 100);
    for (const [index, { record }] of apps.entries()) {
      record(`local ${index}`, 0, 10);
      record('spread', 1, 6);
    }
    expect(await apps[0].keys.top({ count: 1 })).toEqual([{ key: 'spread', calls: 21, refused: 18 }]);
    await apps[2].runtime.stop();
    expect(await apps[0].keys.top({ count: 1 })).toEqual([{ key: 'spread', calls: 14, refused: 12 }]);
  });

  it.each([10, 900])(
    'counts the calls of a key on an app that never refused it, and has %d busier keys',
    async (others) => {
      const storage = new MemoryStorage();
      const [strict, lenient] = [start({ storage }), start({ storage })];
      strict.record('alice', 1, 2);
      lenient.record('alice', 4);
      for (let i = 0; i < others; i++) lenient.record(`other ${i}`, 5);
      expect(await strict.keys.top()).toEqual([{ key: 'alice', calls: 7, refused: 2 }]);
    },
  );

  it('gives a long key as its hash', async () => {
    const { keys, record } = start();
    record('x'.repeat(20_000), 0, 2);
    expect(await keys.top()).toEqual([{ key: expect.stringMatching(/^#\w{64}$/), calls: 2, refused: 2 }]);
  });

  it('does not keep alive the text that a key was cut from', async () => {
    setFlagsFromString('--expose-gc');
    const heapUsed = () => (runInNewContext('gc')(), process.memoryUsage().heapUsed);
    const { keys, record } = start();
    const before = heapUsed();
    for (let i = 0; i < 500; i++) record(`client-${i}@example.com${' '.repeat(95_000)}`.trim(), 0, 1);
    expect((heapUsed() - before) / 500).toBeLessThan(5000);
    expect(await keys.top({ count: 1000 })).toHaveLength(500);
  });
});
