import { ManualClock } from '../testing/manual-clock.js';
import { Wakeup } from './wakeup.js';

function setUp(job = (_wakeup: Wakeup) => {}) {
  const clock = new ManualClock(0);
  const runs: number[] = [];
  const wakeup: Wakeup = new Wakeup(clock, () => (runs.push(clock.now()), job(wakeup)));
  return { clock, runs, wakeup };
}

it('runs once, at the earliest time that was asked', async () => {
  const { clock, runs, wakeup } = setUp();
  for (const dueAt of [30, 10, 20]) wakeup.by(dueAt);
  expect(wakeup.isSet).toBe(true);
  await clock.advance(100);
  expect([runs, wakeup.isSet]).toEqual([[10], false]);
});

it('lets the job ask for its next run', async () => {
  const { clock, runs, wakeup } = setUp((own) => own.within(40));
  wakeup.within(10);
  await clock.advance(100);
  expect(runs).toEqual([10, 50, 90]);
});

it.each([
  ['cancel', [20]],
  ['stop', []],
])('after %s, and being asked again, runs at %j', async (method, expected) => {
  const { clock, runs, wakeup } = setUp();
  wakeup.by(10);
  wakeup[method]();
  wakeup.by(20);
  await clock.advance(100);
  expect(runs).toEqual(expected);
});
