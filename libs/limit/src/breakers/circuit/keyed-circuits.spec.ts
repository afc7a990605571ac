import { describe, expect, it } from '@jest/globals';
import { breakerRig, DOWN, KINDS, TOUCHY } from '../../../../../test/breakers/rig.js';

describe.each(KINDS)('keyed circuits (%s)', (kind) => {
  it('open one by one, and name their key in events', async () => {
    const { registry, breaker, transitions, events, succeed, fail } = breakerRig(kind, TOUCHY);
    await fail(3, DOWN, { key: 'a' });
    expect(await succeed(1, { key: 'a' })).toEqual(['CIRCUIT_OPEN']);
    expect([await succeed(1, { key: 'b' }), await succeed()]).toEqual([['ok'], ['ok']]);
    expect([registry.get('api', 'a').state, breaker.state]).toEqual(['open', 'closed']);
    expect(transitions).toMatchObject([{ name: 'api', key: 'a', to: 'open' }]);
    expect(events.map(({ key }) => key)).toEqual(['a', 'a', 'a', 'a', 'b', undefined]);
  });

  it('each have a bulkhead', async () => {
    const { registry, breaker, call, succeed } = breakerRig(kind, { maxConcurrent: 1 });
    call({ key: 'a' });
    call({ key: 'b' });
    expect(await succeed(1, { key: 'a' })).toEqual(['BULKHEAD_FULL']);
    expect([registry.get('api', 'b').stats().inFlight, breaker.stats().inFlight]).toEqual([1, 2]);
  });

  it('stay within maxKeys under a flood, which spares those that are open or in use', async () => {
    const { registry, core, call, succeed, fail } = breakerRig(kind, { ...TOUCHY, maxKeys: 10 });
    await fail(3, DOWN, { key: 'open' });
    call({ key: 'busy' });
    for (let key = 0; key < 200; key++) await succeed(1, { key: `flood ${key}` });
    expect(core.circuits.keyCount).toBe(10);
    expect(registry.get('api', 'open').state).toBe('open');
    expect(registry.get('api', 'busy').stats().inFlight).toBe(1);
  });

  it('stay within maxKeys when all are open', async () => {
    const { core, fail } = breakerRig(kind, { minimumCalls: 1, maxKeys: 3 });
    for (let key = 0; key < 20; key++) await fail(1, DOWN, { key: `host ${key}` });
    expect(core.circuits.keyCount).toBe(3);
  });

  it('are dropped once idle, as new keys come, unless a run of failures is under way', async () => {
    const { clock, core, succeed, fail } = breakerRig(kind);
    await fail(1, DOWN, { key: 'failing' });
    for (let key = 0; key < 20; key++) await succeed(1, { key: `old ${key}` });
    await clock.advance('10s');
    for (const key of ['a', 'b', 'c', 'd']) await succeed(1, { key });
    expect([...core.circuits.partitions()].slice(1).map(({ key }) => key)).toEqual([
      'failing',
      'a',
      'b',
      'c',
      'd',
    ]);
    expect(clock.pendingTimers).toBe(0);
  });
});

describe('open keyed circuits', () => {
  const keysOf = (name: string, count: number) =>
    Array.from({ length: count }, (_, index) => `${name} ${index}`);
  const failOn = (registry, key: string) =>
    registry
      .get('api', key)
      .execute(() => Promise.reject(DOWN))
      .catch(() => {});

  it('all outlast twenty times as many healthy keys', async () => {
    const { registry, breaker, core } = breakerRig('promise', { minimumCalls: 1, maxKeys: 1100 });
    for (const key of keysOf('dead', 1000)) await failOn(registry, key);
    for (const key of keysOf('healthy', 20_000)) await registry.get('api', key).execute(() => 0);
    expect((await breaker.openKeys()).sort()).toEqual(keysOf('dead', 1000).sort());
    expect(core.circuits.keyCount).toBe(1100);
  });

  it('make room for new keys once nobody has probed them for an hour', async () => {
    const { registry, breaker, clock } = breakerRig('promise', { minimumCalls: 2, maxKeys: 10 });
    for (const key of keysOf('old', 10)) for (let calls = 0; calls < 2; calls++) await failOn(registry, key);
    await clock.advance('61 min');
    for (let calls = 0; calls < 2; calls++) for (const key of keysOf('new', 5)) await failOn(registry, key);
    expect(await breaker.openKeys()).toEqual(expect.arrayContaining(keysOf('new', 5)));
  });

  it('are listed while open, half-open or forced open, and not once closed', async () => {
    const { registry, breaker, clock, call, succeed, fail } = breakerRig('promise', TOUCHY);
    for (const key of ['open', 'probing', 'mended']) await fail(3, DOWN, { key });
    await clock.advance('10s');
    call({ key: 'probing' });
    await succeed(1, { key: 'mended' });
    await registry.get('api', 7).force('open', '1h');
    await registry.get('api', 'spared').force('closed', '1h');
    expect((await breaker.openKeys()).sort()).toEqual(['7', 'open', 'probing']);
  });
});

describe('a key', () => {
  it('of 20 kB is kept as a hash, which finds its circuit too', async () => {
    const { registry, breaker } = breakerRig('promise');
    const [key, sibling] = ['a', 'b'].map((end) => 'x'.repeat(20_000) + end);
    await registry.get('api', key).force('open', '1h');
    const [kept] = await breaker.openKeys();
    expect(kept).toMatch(/^#[\da-f]{64}$/);
    expect([key, kept, sibling].map((each) => registry.get('api', each).state)).toEqual([
      'open',
      'open',
      'closed',
    ]);
  });

  it('is the same as a number and as text, and when empty means the breaker itself', async () => {
    const { registry } = breakerRig('promise');
    await registry.get('api', 7).force('open', '1s');
    expect([registry.get('api', '7').state, registry.get('api', '').state]).toEqual(['open', 'closed']);
  });

  it('of another type is refused', () => {
    expect(() => breakerRig('promise').registry.get('api', {} as never)).toThrow('a string or a number');
  });

  it('takes no room when it is only looked at', () => {
    const { registry, core } = breakerRig('promise');
    expect(registry.get('api', 'new').stats()).toMatchObject({ state: 'closed', calls: 0 });
    expect(core.circuits.keyCount).toBe(0);
  });
});
