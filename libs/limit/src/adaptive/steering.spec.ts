import { Steering } from './steering.js';
import { Workload } from './workload.js';

it('learns from calls that it has written off, so that it does not write off the next ones too', () => {
  const workload = new Workload();
  const slotsAt = (at: number) => Array.from({ length: 8 }, () => ({ workload, at, concurrency: 0 }));
  const first = slotsAt(0);
  const steering = new Steering(0, first, 100, 'presumed', 0, () => {});
  expect(steering.hasRoom(1500)).toBe(true);

  for (const slot of first)
    steering.answer({ slot, at: 2000, latencyMs: 2000, speed: 'slow', isLate: false });
  for (const slot of slotsAt(2000)) steering.add(slot);
  expect(steering.hasRoom(3500)).toBe(false);
});

function steeringOf(usualMs: number) {
  const workload = new Workload();
  workload.relearn(usualMs);
  const slotsAt = (at: number) => Array.from({ length: 8 }, () => ({ workload, at, concurrency: 0 }));
  const [first, scales] = [slotsAt(0), [] as number[]];
  const steering = new Steering(0, first, usualMs, 'presumed', 0, (factor) => scales.push(factor));
  function answer(slots, at: number, latencies: number[]) {
    slots.forEach((slot, i) => {
      steering.answer({
        slot,
        at,
        latencyMs: latencies[i % latencies.length],
        speed: 'prompt',
        isLate: false,
      });
      steering.remove(slot);
    });
  }
  return { steering, first, slotsAt, scales, answer };
}

it("does not write off a slow route's calls for its cache hits", () => {
  const { steering, first, slotsAt, answer } = steeringOf(1000);
  answer(first, 2000, [1, 2000]);
  for (const slot of [...slotsAt(2000), ...slotsAt(2000), ...slotsAt(2000)]) steering.add(slot);
  expect(steering.hasRoom(3500)).toBe(false);
});

it.each([
  [[500], 1],
  [[1, 1200], 0],
])('lowers the usual latency after a dip with answers of %j ms so many times: %i', (latencies, times) => {
  const { steering, first, slotsAt, scales, answer } = steeringOf(1000);
  answer(first, 1000, [1000]);
  // The first of these begins the dip, and the next eight measure it.
  for (const [i, slot] of [...slotsAt(5000), ...slotsAt(5000).slice(0, 1)].entries()) {
    steering.add(slot);
    answer([slot], 6000, [latencies[i % latencies.length]]);
  }
  expect(scales).toHaveLength(times);
});
