import { BATCH, EXACT_CALLS, MOST_KEYS, Sketch } from './sketch.js';

/** Like `Math.random`, but seeded. */
function seeded(seed: number) {
  let state = seed * 7919;
  return () => (state = (state * 48_271) % 2_147_483_647) / 2_147_483_647;
}

function countsOf(sketch: Sketch) {
  const counts = new Map<string, number>();
  sketch.forEach((key, count) => counts.set(key, count));
  return counts;
}

describe('Sketch', () => {
  it('is exact for a batch of keys', () => {
    const sketch = new Sketch();
    const rounds = Math.floor(EXACT_CALLS / BATCH);
    for (let i = 0; i < rounds * BATCH; i++) sketch.add(`key ${i % BATCH}`);
    expect([...countsOf(sketch).values()]).toEqual(Array(BATCH).fill(rounds));
  });

  it.each([60_000, 400_000])(
    'is within 0.5%% of the calls for keys that come after a flood of %d',
    (flood) => {
      const sketch = new Sketch(seeded(1));
      const [keys, each] = [40, 1000];
      for (let i = 0; i < flood; i++) sketch.add(`once ${i}`);
      for (let i = 0; i < keys * each; i++) sketch.add(`heavy ${i % keys}`);

      sketch.shrink();
      const counts = countsOf(sketch);
      const errors = Array.from({ length: keys }, (_, i) => Math.abs(each - (counts.get(`heavy ${i}`) ?? 0)));
      expect(counts.size).toBe(BATCH);
      expect(errors.filter((error) => error > 0.005 * (flood + keys * each))).toEqual([]);
    },
  );

  it.each([2, 8, 15, 16])('favours none of %d clients that take turns', (clients) => {
    const sketch = new Sketch(seeded(clients));
    const calls = 480_000;
    const keys = Array.from({ length: clients }, (_, i) => `client ${i}`);
    for (let i = 0; i < calls; i++) sketch.add(keys[i % clients]);
    const errors = [...countsOf(sketch).values()].map((count) => Math.abs(count - calls / clients));
    expect(errors).toHaveLength(clients);
    expect(Math.max(...errors)).toBeLessThan(0.01 * calls);
  });

  it('holds few keys of a flood, and no more than its bound however the dice fall', () => {
    const [usual, unlucky] = [new Sketch(seeded(1)), new Sketch(() => 0)];
    for (let i = 0; i < 50_000; i++) for (const sketch of [usual, unlucky]) sketch.add(String(i));
    expect(countsOf(usual).size).toBeLessThan(6 * BATCH);
    expect(countsOf(unlucky).size).toBe(MOST_KEYS);
  });
});
