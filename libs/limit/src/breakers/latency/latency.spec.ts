import { afterEach, beforeEach, describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { Latency } from './latency.js';

const SETTINGS = { latencyWindow: 60_000, latencyBuckets: 6 };

// Not a spy, which would keep a record of a million calls.
const { random } = Math;
beforeEach(() => {
  let state = 1;
  Math.random = () => (state = (state * 48_271) % 0x7fffffff) / 0x7fffffff;
});
afterEach(() => void (Math.random = random));

function expectWithinOnePercent(latency: Latency, now: number, durations: number[]) {
  const sorted = Float64Array.from(durations).sort();
  const { p50, p95, p99 } = latency.percentiles(now, SETTINGS);
  for (const [given, percent] of [
    [p50, 50],
    [p95, 95],
    [p99, 99],
  ]) {
    const exact = sorted[Math.ceil((percent * sorted.length) / 100) - 1];
    expect(Math.abs(given / exact - 1)).toBeLessThan(0.01);
  }
}

describe('the percentiles', () => {
  it('are within 1% for any durations from a microsecond to a day', () => {
    const duration = fc.integer({ min: -3000, max: 8000 }).map((power) => 10 ** (power / 1000));
    const property = fc.property(
      fc.array(duration, { minLength: 1, maxLength: 300, size: 'max' }),
      (durations) => {
        const latency = new Latency();
        durations.forEach((ms, index) => latency.record(index * 200, ms, SETTINGS));
        expectWithinOnePercent(latency, 59_999, durations);
      },
    );
    fc.assert(property, { seed: 1, numRuns: 200 });
  });

  it('are exact for calls that all take as long, and above 0 for calls that take no time', () => {
    for (const [ms, expected] of [
      [250, 250],
      [0, 0.001],
      [-5, 0.001],
    ]) {
      const latency = new Latency();
      latency.record(0, ms, SETTINGS);
      expect(latency.percentiles(0, SETTINGS)).toEqual({ p50: expected, p95: expected, p99: expected });
    }
  });

  it('weigh a bucket whose counts overflowed against a quiet one', () => {
    const latency = new Latency();
    const flood = Array.from({ length: 150_000 }, (_, index) => (index % 50 ? 5 : 100 + index / 10_000));
    const quiet = Array<number>(6000).fill(40);
    for (const ms of flood) latency.record(0, ms, SETTINGS);
    for (const ms of quiet) latency.record(10_000, ms, SETTINGS);
    expectWithinOnePercent(latency, 10_000, [...flood, ...quiet]);
  });
});

describe('the recent successes', () => {
  it('are unknown at first, leave failures out, and outlast the window', () => {
    const latency = new Latency();
    const summary = () => [latency.successes.summary().median, latency.successes.summary().p95];
    latency.record(0, 30_000, SETTINGS, false);
    expect(summary()).toEqual([undefined, undefined]);
    for (let ms = 100; ms > 0; ms--) latency.record(0, ms, SETTINGS);
    latency.record(3_600_000, 30_000, SETTINGS, false);
    expect(summary()).toEqual([50, 95]);
  });

  it('follow a dependency that slows down', () => {
    const latency = new Latency();
    const after = (calls: number, ms: number) => {
      for (let call = 0; call < calls; call++) latency.record(0, ms, SETTINGS);
      return [latency.successes.summary().median, latency.successes.summary().p95];
    };
    expect([after(1, 5), after(5000, 10), after(21, 80), after(200, 80)]).toEqual([
      [5, 5],
      [10, 10],
      [10, 80],
      [80, 80],
    ]);
  });
});
