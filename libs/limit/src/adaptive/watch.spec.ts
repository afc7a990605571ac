import { Traffic } from './watch.js';

/** Whether any moment of three seconds looks like a surge, after ten calm ones at 300 calls a second. */
function surges(timeOf: (call: number) => number): boolean {
  const traffic = new Traffic();
  for (let call = 0; call < 3000; call++) traffic.count(call / 0.3);
  return Array.from({ length: 900 }).some((_, call) => {
    traffic.count(10_000 + timeOf(call));
    return traffic.hasSurged;
  });
}

it('takes three times the calm rate for a surge', () => {
  expect(surges((call) => call / 0.9)).toBe(true);
});

it('takes no surge from the calm rate in bunches, as under a CPU quota', () => {
  expect(surges((call) => 100 * Math.floor(call / 30))).toBe(false);
});
