import type { Anchor, CalendarUnit } from '../config/calendar-values.js';
import { DAY_MS } from '../config/values.js';
import type { CalendarPeriod, Periods } from '../storage/rule.js';

// A wall time is what a zone's clocks show, held as the instant at which UTC's clocks show the same.

/** Midnight of a Monday that began a year. */
const DEFAULT_ANCHOR: Anchor = { time: Date.UTC(2001, 0, 1), isLocal: true };

/** A formatter takes a millisecond to make. There are some hundreds of zones. */
const formatters = new Map<string, Intl.DateTimeFormat>();

/** Milliseconds by which the zone's clocks are ahead of UTC's at that instant. */
function offsetAt(instant: number, timeZone: string): number {
  if (timeZone === 'UTC') return 0;
  const formatter =
    formatters.get(timeZone) ?? new Intl.DateTimeFormat('en', { timeZone, timeZoneName: 'longOffset' });
  formatters.set(timeZone, formatter);
  const [, sign, ...parts] = /([+-])(\d+):(\d+)(?::(\d+))?$/.exec(formatter.format(instant)) ?? [];
  const [hours = 0, minutes = 0, seconds = 0] = parts.map((part) => Number(part ?? 0));
  return (sign === '-' ? -1000 : 1000) * (3600 * hours + 60 * minutes + seconds);
}

/** Of a wall time that comes twice, the first. One that daylight saving skips is moved on by the gap. */
function instantOf(wallTime: number, timeZone: string): number {
  const candidates = [-DAY_MS, DAY_MS].map((away) => wallTime - offsetAt(wallTime + away, timeZone));
  return candidates.find((instant) => instant + offsetAt(instant, timeZone) === wallTime) ?? candidates[0];
}

/** The periods of one unit, in one zone, from one anchor. */
export class Calendar implements Periods {
  private readonly anchor: Date;
  private latest: CalendarPeriod = { priorStartsAt: 0, startsAt: 0, endsAt: 0 };

  constructor(
    private readonly unit: CalendarUnit,
    private readonly timeZone = 'UTC',
    { time, isLocal } = DEFAULT_ANCHOR,
  ) {
    this.anchor = new Date(isLocal ? time : time + offsetAt(time, timeZone));
  }

  at(instant: number): CalendarPeriod {
    const { latest } = this;
    return instant >= latest.startsAt && instant < latest.endsAt
      ? latest
      : (this.latest = this.find(instant));
  }

  private find(instant: number): CalendarPeriod {
    const days = { day: 1, week: 7, month: 30.436875, year: 365.2425 }[this.unit];
    let number = Math.floor((instant - this.anchor.getTime()) / (days * DAY_MS));
    while (this.turn(number) > instant) number--;
    while (this.turn(number + 1) <= instant) number++;
    return {
      priorStartsAt: this.turn(number - 1),
      startsAt: this.turn(number),
      endsAt: this.turn(number + 1),
    };
  }

  /** The instant of the turn that comes `number` periods after the anchor. */
  private turn(number: number): number {
    const { unit, anchor } = this;
    const date = new Date(anchor);
    if (unit === 'day' || unit === 'week') {
      date.setUTCDate(anchor.getUTCDate() + number * (unit === 'week' ? 7 : 1));
    } else {
      // Day 0 of the month after is the last day of this one.
      date.setUTCMonth(anchor.getUTCMonth() + number * (unit === 'year' ? 12 : 1) + 1, 0);
      date.setUTCDate(Math.min(anchor.getUTCDate(), date.getUTCDate()));
    }
    return instantOf(date.getTime(), this.timeZone);
  }
}
