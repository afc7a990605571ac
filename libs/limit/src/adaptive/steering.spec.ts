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
