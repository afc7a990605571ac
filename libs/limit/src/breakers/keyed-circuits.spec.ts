import { describe, expect, it } from '@jest/globals';
import { breakerRig, DOWN, KINDS, TOUCHY } from '../../../../test/breakers/rig.js';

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

describe('a key', () => {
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
