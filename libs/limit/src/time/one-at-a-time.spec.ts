import { expect, it } from '@jest/globals';
import { oneAtATime } from './one-at-a-time.js';

it('gives all who call during a run the result of the next, even if that run fails', async () => {
  let runs = 0;
  const run = oneAtATime(async () => {
    if (++runs === 1) throw new Error('the first');
    return runs;
  });

  const [first, ...others] = [run(), run(), run()];
  expect(runs).toBe(1);

  await expect(first).rejects.toThrow('the first');
  expect(await Promise.all(others)).toEqual([2, 2]);
  expect(await run()).toBe(3);
});
