import { jest } from '@jest/globals';
import { log } from '../log.js';
import { ManualClock } from '../testing/index.js';
import { LiveChanges } from './live-changes.js';
import { MemoryStorage } from './memory-storage.js';

/** A reader of the change `a` that cannot read `'bad'`, and what it has been given. */
function setUp() {
  const clock = new ManualClock();
  const storage = new MemoryStorage();
  storage.open(clock);
  const changes = new LiveChanges(storage.changes, clock);
  const given: unknown[] = [];
  const watch = () =>
    changes.watch('a', (change) => {
      if (change?.value === 'bad') throw new Error('No such field');
      given.push(change);
    });
  return { clock, storage, changes, given, watch };
}

afterEach(() => jest.restoreAllMocks());

describe('a live change', () => {
  it('is given once, to its own reader, and taken back when it ends', async () => {
    const { clock, storage, given, watch } = setUp();
    watch();
    void storage.changes.publish('a', 1, 1000);
    void storage.changes.publish('b', 2, 1000);
    await clock.advance(999);
    expect(given).toEqual([{ value: 1, endsAt: 1000 }]);
    await clock.advance(1);
    void storage.changes.publish('b', 3, 1000);
    expect(given).toEqual([{ value: 1, endsAt: 1000 }, undefined]);
  });

  it('reaches a reader that comes later, with the same end', async () => {
    const { clock, storage, given, watch } = setUp();
    void storage.changes.publish('a', 1, 1000);
    await clock.advance(400);
    watch();
    expect(given).toEqual([{ value: 1, endsAt: 1000 }]);
  });

  it('is not ended by the time of the one that it replaced', async () => {
    const { clock, storage, given, watch } = setUp();
    watch();
    void storage.changes.publish('a', 1, 1000);
    void storage.changes.publish('a', 1, 5000);
    await clock.advance(4999);
    expect(given.at(-1)).toEqual({ value: 1, endsAt: 5000 });
  });

  it('that cannot be read ends the one before it, with one warning', () => {
    const warn = jest.spyOn(log, 'warn').mockImplementation(() => {});
    const { storage, given, watch } = setUp();
    watch();
    void storage.changes.publish('a', 1, 1000);
    void storage.changes.publish('a', 'bad', 1000);
    void storage.changes.publish('b', 2, 1000);
    expect(given).toEqual([{ value: 1, endsAt: 1000 }, undefined]);
    expect(warn.mock.calls).toEqual([[expect.stringMatching(/'a'.*No such field/)]]);
  });

  it('is not heard of after the stop', async () => {
    const { clock, storage, changes, given, watch } = setUp();
    watch();
    void storage.changes.publish('a', 1, 1000);
    changes.stop();
    await clock.advance(1000);
    void storage.changes.publish('a', 2, 1000);
    expect(given).toHaveLength(1);
  });
});
