import { types } from 'node:util';
import { Advice, textOf, value } from './values.js';

export type CalendarUnit = 'day' | 'week' | 'month' | 'year';

/** A moment at which a calendar window turns. */
export interface Anchor {
  /** Epoch milliseconds or, if `isLocal`, what the zone's clocks show, written as if they were UTC's. */
  readonly time: number;
  readonly isLocal: boolean;
}

/** `Intl` also takes abbreviations that are no IANA names, and reads BST as Dhaka. */
const ABBREVIATION = /^(?!utc|uct|gmt|[cemw]et|[ehm]st|pr[ck]|ro[ck])[a-z]{3}$/;
const ISO_TIME = /^(\d{4}-\d\d-\d\d)(?:[t ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(z|[+-]\d\d(?::?\d\d)?)?)?$/;

/** Only real zones get in, of which there are some hundreds. To check one is slow. */
const knownZones = new Map<string, string>();

export const timeZone = value("an IANA time zone, such as 'Europe/Berlin' or 'UTC'", (input) => {
  const name = textOf(input).replaceAll(' ', '_');
  if (!name || ABBREVIATION.test(name)) return undefined;
  try {
    if (!knownZones.has(name))
      knownZones.set(name, new Intl.DateTimeFormat('en', { timeZone: name }).resolvedOptions().timeZone);
    return knownZones.get(name);
  } catch {
    return undefined;
  }
});

export const anchor = value<Anchor>(
  "a Date, or ISO text such as '2026-01-31' or '2026-01-31T09:00+01:00'",
  (input) => {
    if (types.isDate(input)) return Number.isNaN(+input) ? undefined : { time: +input, isLocal: false };
    const [, day, clock = '00:00', offset] = ISO_TIME.exec(textOf(input)) ?? [];
    const zone = (offset ?? 'z')
      .toUpperCase()
      .replace(/^([+-]\d\d):?(\d\d)?$/, (_, h, m = '00') => `${h}:${m}`);
    const time = Date.parse(`${day}T${clock}${zone}`);
    if (Number.isNaN(time)) return undefined;
    // `Date` would carry 30 February over into March.
    const exists = new Date(`${day}T00:00Z`).toISOString().startsWith(day);
    return exists ? { time, isLocal: offset === undefined } : new Advice('there is no such day');
  },
);
