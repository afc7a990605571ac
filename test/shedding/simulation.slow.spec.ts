import { afterEach, beforeAll, describe, expect, it } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { TUNING } from '../../libs/limit/src/adaptive/tuning.js';
import { HARMLESS, missesOf, OVERLOADS } from './workloads.js';

const WORKLOADS = { ...OVERLOADS, ...HARMLESS };
const SEEDS = [1, 2, 3];
const SIZES = [1, 2];

const missesIn = (name: string, sizes: number[]): string[] =>
  sizes.flatMap((size) => SEEDS.flatMap((seed) => missesOf(WORKLOADS[name](size), seed)));

beforeAll(() => Logger.overrideLogger(false));

it.each(Object.keys(WORKLOADS))('with several seeds and sizes: %s', (name) => {
  expect(missesIn(name, SIZES)).toEqual([]);
});

describe('a workload fails without', () => {
  const tuned = { ...TUNING };
  afterEach(() => void Object.assign(TUNING, tuned));

  // prettier-ignore
  it.each<[string, Partial<typeof TUNING>, string]>([
    ['a usual latency that follows slowly', { usualMs: 1 }, 'clients who never hang up, at 1.1 times capacity'],
    ['a least delay', { leastDelayMs: 0 }, 'a pool beside quiet routes that do not use it'],
    ['clearing routes that answer promptly', { promptWeight: 0 }, 'a pool beside uneven routes that do not use it'],
    ['more weight for a slow answer', { slowWeight: 1 }, 'five queries a handler, under a CPU quota'],
    ['a surge as a reason', { surgeFactor: Infinity }, 'a pool at 1.3 times capacity'],
    ['a young process as a reason', { youngMs: 0 }, 'a pool whose queries slow down during a surge'],
    ['a steep climb as a reason', { steepSlope: Infinity }, 'a pool whose queries slow down'],
    ['late answers as a reason', { lateShare: Infinity }, 'a pool that traffic outgrows slowly'],
    ['a bound on latency as a reason', { boundMs: Infinity }, 'clients who never hang up, at 1.1 times capacity'],
    ['the need for a reason', { steepSlope: 0 }, 'a dependency that slows from 0.1 to 2 s'],
    ['taking level latency for usual', { settleMs: Infinity }, 'a dependency that has slowed, and then gets a surge'],
    ['scouts', { scoutsPerSlot: 0 }, 'a young app with a guard and 100 routes of four kinds'],
    ['spare slots', { spareSlots: 0 }, 'a pool whose queries slow down during a surge'],
    ['lifting a limit that does not help', { tellingShare: 0 }, 'the same, within a second'],
    ['time for a cut to show', { doubtMs: 0 }, 'eight replicas with 100 routes'],
    ['dips', { dipEveryMs: 1e15 }, 'a replica that joins a long overload'],
    ['writing off calls that hang', { writeOffMs: Infinity }, 'a pool that hangs for a while during a surge'],
    ['a low quantile for the write-off', { writeOffQuantile: 1 }, 'an overload from the start beside long polls'],
    ['serving the newest of a growing backlog', { growthMs: -Infinity }, 'a pool'],
    ['heeding clients who leave', { tellingDepartures: Infinity }, 'clients who hang up, and are refused before they do'],
    ['refusing at once in an overload', { overloadMs: 0 }, 'clients who never hang up'],
    ['keeping a few waiters', { fewestKept: 0 }, 'CPU-bound handlers, with a connection for each request'],
    ['keeping more for a busy queue', { keptMs: 1e-9 }, 'a greedy client beside modest ones whose requests come in batches'],
    ['the gate', { sliceMs: Infinity }, 'CPU-bound handlers'],
    ['a slice about as long as the time given way', { sliceMs: 10 }, 'costly middleware and handlers, with a connection for each request'],
    ['giving way to new connections', { giveWayMs: 0 }, 'CPU-bound handlers, with a connection for each request'],
    ['a bound on giving way', { giveWayMs: Infinity }, 'costly middleware and handlers, with a connection for each request'],
  ])('%s', (_, switchedOff, name) => {
    Object.assign(TUNING, switchedOff);
    expect(SIZES.some((size) => missesIn(name, [size]).length > 0)).toBe(true);
  });
});
