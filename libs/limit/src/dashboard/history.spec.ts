import { describe, expect, it } from '@jest/globals';
import { linesOf } from './history.js';

/** Starts and stops in turn, at these seconds ago, oldest first. */
const shedding = (...ages: number[]) =>
  ages
    .map((age, index) => ({ isShedding: true, to: index % 2 ? 'stopped' : 'started', agoMs: age * 1000 }))
    .reverse();
const opened = (agoMs: number) => ({ breaker: 'payments', to: 'open', reason: 'failure-rate', agoMs });

describe('a spell of shedding', () => {
  it('is one line, however often it stops for a moment and on however many replicas', () => {
    expect(linesOf([shedding(90, 85, 70, 60, 40, 30), shedding(80, 75, 50, 20)])).toEqual([
      { isShedding: true, to: 'stopped', agoMs: 90_000, durationMs: 70_000, replicas: 2 },
    ]);
  });

  it('lasts while any replica sheds, and ends after a quiet minute', () => {
    expect(linesOf([shedding(500, 400, 300), shedding(200, 190)])).toMatchObject([
      { to: 'started', durationMs: 300_000, replicas: 2 },
      { to: 'stopped', durationMs: 100_000, replicas: 1 },
    ]);
  });

  it('ends with the replica that shed', () => {
    expect(linesOf([[]], linesOf([shedding(9)]))).toMatchObject([{ to: 'stopped' }]);
  });
});

describe('a stored line', () => {
  it('keeps its count of replicas, and is not listed again for those that are left', () => {
    const stored = linesOf([[opened(9000)], [opened(9100)], [opened(8900)]]);
    expect(linesOf([[opened(9000)], []], stored)).toEqual([{ ...opened(9100), replicas: 3 }]);
  });

  it('gives way to the next probe, as any other does', () => {
    const failed = (agoMs: number) => ({ ...opened(agoMs), reason: 'probe-failed' });
    const stored = linesOf([[failed(9000), opened(20_000)]]);
    expect(linesOf([[failed(1000)]], stored).map(({ agoMs }) => agoMs)).toEqual([1000, 20_000]);
  });
});
