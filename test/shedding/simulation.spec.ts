// One run of each short workload. The slow suite has them all, with more seeds and sizes.
import { beforeAll, describe, expect, it } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { simulate } from './simulation.js';
import { HARMLESS, missesOf, OVERLOADS, resultOf } from './workloads.js';

beforeAll(() => Logger.overrideLogger(false));

describe.each([
  ['it helps with', OVERLOADS],
  ['it does no harm to', HARMLESS],
])('%s', (_, workloads) => {
  const short = Object.entries(workloads).filter(([, workload]) => workload(1).seconds < 40);
  it.each(short)('%s', (_, workload) => expect(missesOf(workload(1), 1)).toEqual([]));
});

it.each(['a pool', 'CPU-bound handlers'])('%s collapses without it', (name) => {
  const { goodput } = OVERLOADS[name](1).judge(resultOf({ ...OVERLOADS[name](1), protection: 'none' }, 1));
  expect(goodput[0]).toBeLessThan(0.25);
});

it('shows its limit while it sheds, and lifts it when the load has ended', () => {
  const statsAfter = (seconds: number) =>
    simulate({ ...OVERLOADS['a pool'](1), seconds, patienceMs: 500 }).stats;
  expect(statsAfter(20)).toMatchObject({
    shedding: true,
    reason: 'latency',
    limits: { default: expect.any(Number) },
  });
  expect(statsAfter(30)).toEqual(expect.objectContaining({ shedding: false, limits: {} }));
});
