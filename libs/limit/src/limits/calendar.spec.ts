import { describe, expect, it, jest } from '@jest/globals';
import { limiterWith } from '../../../../test/support/limiters.js';
import { ManualClock } from '../testing/manual-clock.js';
import { Clock } from '../time/clock.js';

const startAt = (time: string, options) => limiterWith(options, { clock: new ManualClock(Date.parse(time)) });

describe('a calendar window', () => {
  // prettier-ignore
  it.each([
    [{ rate: '5/month' }, '2028-01-15', ['2028-02-01T00:00', '2028-03-01T00:00']],
    [{ rate: ' 5 PER Year' }, '2027-06-01', ['2028-01-01T00:00', '2029-01-01T00:00']],
    [{ rate: '5/week', algorithm: 'calendar-window' }, '2026-12-29', ['2027-01-04T00:00', '2027-01-11T00:00']],
    [{ rate: '5/24h', timeZone: 'asia/kathmandu' }, '2026-12-29', ['2026-12-29T18:15']],
    [{ rate: '5/day', timeZone: 'Europe/Berlin' }, '2026-03-28', ['2026-03-28T23:00', '2026-03-29T22:00']],
    [{ rate: '5/day', timeZone: 'America/New York' }, '2026-10-31T12:00Z', ['2026-11-01T04:00', '2026-11-02T05:00']],
    // Santiago has no midnight on 6 September 2026.
    [{ rate: '5/day', timeZone: 'America/Santiago' }, '2026-09-05T12:00Z', ['2026-09-06T04:00', '2026-09-07T03:00']],
    [{ rate: '5/month', anchor: '2025-01-31' }, '2027-02-01', ['2027-02-28T00:00', '2027-03-31T00:00', '2027-04-30T00:00']],
    [{ rate: '5/year', anchor: new Date('2024-02-29T09:00Z') }, '2026-12-29', ['2027-02-28T09:00', '2028-02-29T09:00']],
    [{ rate: '5/month', anchor: '2030-06-15 09:30', timeZone: 'Europe/London' }, '2026-03-01', ['2026-03-15T09:30', '2026-04-15T08:30']],
    [{ rate: '5/day', anchor: '2026-01-01T09:00+0530' }, '2026-12-29', ['2026-12-29T03:30']],
  ])('of %j turns after %s at %j', async (options, from, turns) => {
    const { limiter, clock } = startAt(from, options);
    for (const turn of turns) {
      const { resetAfterMs } = await limiter.peek('a');
      expect(new Date(clock.now() + resetAfterMs).toISOString().slice(0, 16)).toBe(turn);
      expect(await limiter.take('a', { cost: 5 })).toMatchObject({ allowed: true, used: 5, resetAfterMs });
      await clock.advance(resetAfterMs - 1);
      expect(await limiter.take('a')).toMatchObject({ allowed: false, retryAfterMs: 1 });
      await clock.advance(1);
    }
  });

  it('keeps the last period for the invoice, with what is settled late, and no earlier one', async () => {
    const { limiter, clock } = startAt('2026-01-31', { rate: '10/month' });
    const late = await limiter.take('a', { cost: 8 });
    await clock.advance('1d');
    await limiter.take('a');
    await late.settle(12);

    expect(await limiter.peek('a', { period: 'previous' })).toMatchObject({
      used: 12,
      limit: 10,
      remaining: 0,
    });
    expect(await limiter.peek('a')).toMatchObject({ used: 1 });
    await clock.advance('28d');
    expect(await limiter.peek('a', { period: 'previous' })).toMatchObject({ used: 1 });
    await clock.advance('31d');
    expect(await limiter.peek('a', { period: 'previous' })).toMatchObject({ used: 0 });
  });

  it('turns by the wall clock on a machine that has slept, as its monotonic clock has not run', async () => {
    const wall = jest.spyOn(Date, 'now').mockReturnValue(Date.parse('2027-03-31T23:00Z'));
    const { limiter } = limiterWith({ rate: '5/month' }, { clock: new Clock() as ManualClock });
    await limiter.take('a', { cost: 5 });
    wall.mockReturnValue(Date.parse('2027-04-01T07:00Z'));
    const decisions = [await limiter.take('a'), await limiter.peek('a', { period: 'previous' })];
    wall.mockRestore();
    expect(decisions).toMatchObject([{ allowed: true, used: 1 }, { used: 5 }]);
  });

  it('is the only kind with a previous period', async () => {
    await expect(limiterWith({ rate: '1/day' }).limiter.peek('a', { period: 'previous' })).rejects.toThrow(
      'only a calendar window',
    );
    await expect(
      limiterWith({ rate: '1/month' }).limiter.peek('a', { period: 'last' as any }),
    ).rejects.toThrow("one of 'current', 'previous'");
  });

  it.each([
    [{ rate: '5/day' }, 'token-bucket'],
    [{ rate: '5/m' }, 'token-bucket'],
    [{ rate: '5/mo' }, 'calendar-window'],
  ])('is not chosen by a rate that had a meaning: %j is a %s', (options, algorithm) => {
    expect(limiterWith(options).limiter.limit.settings.algorithm).toBe(algorithm);
  });

  it.each([
    [{ rate: '5/month', timeZone: 'Europe/Atlantis' }, 'an IANA time zone'],
    [{ rate: '5/month', timeZone: 'BST' }, 'an IANA time zone'],
    [{ rate: '5/month', anchor: '2026-02-30' }, 'no such day'],
    [{ rate: '5/month', anchor: '01/02/2026' }, 'ISO text'],
    [{ rate: '5/month', anchor: 1_767_225_600 }, 'ISO text'],
    [{ rate: '5/h', timeZone: 'UTC' }, 'one day, week, month or year'],
    [{ rate: '5/month', algorithm: 'fixed-window' }, "such as '5/30d'"],
    [{ rate: '5/day', algorithm: 'fixed-window', timeZone: 'UTC' }, "use 'calendar-window'"],
    [{ rate: '5/month', burst: 2 }, 'a calendar-window has no burst'],
    [{ rate: '0/month' }, 'a count above 0'],
  ])('cannot be declared as %j', (options, advice) => {
    expect(() => limiterWith(options as any)).toThrow(advice);
  });
});
