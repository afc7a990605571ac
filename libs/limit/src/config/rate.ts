import type { CalendarUnit } from './calendar-values.js';
import { Advice, CENTURY_MS, DAY_MS, millisecondsOf, numberOf, textOf, value, within } from './values.js';

export interface Rate {
  readonly count: number;
  /** For a month or a year, the most days that it has. */
  readonly periodMs: number;
  /** Set if the period is exactly one of these. */
  readonly unit?: CalendarUnit;
}

const UNITS_BY_LENGTH = new Map<number, CalendarUnit>([
  [DAY_MS, 'day'],
  [7 * DAY_MS, 'week'],
]);

const partsOf = (input: unknown): string[] =>
  /^(.+?) ?(?:\/|per) ?([\d.]*) ?([a-z]+)$/.exec(textOf(input))?.slice(1) ?? [];

function periodOf(length: string, unitText: string): Omit<Rate, 'count'> | Advice | undefined {
  const isMonth = /^(mo|mon|mth|month)s?$/.test(unitText);
  if (isMonth || /^(y|yr|year)s?$/.test(unitText)) {
    if (Number(length || 1) !== 1)
      return new Advice('a calendar window is one month or one year; write a longer period in days');
    return isMonth ? { periodMs: 31 * DAY_MS, unit: 'month' } : { periodMs: 366 * DAY_MS, unit: 'year' };
  }
  const periodMs = within(millisecondsOf(`${length || 1}${unitText}`), 1e-3, CENTURY_MS);
  if (!periodMs) return undefined;
  const unit = UNITS_BY_LENGTH.get(periodMs);
  return unit ? { periodMs, unit } : { periodMs };
}

export const RATE = "a count above 0 per period, such as '100/s', '10/15min' or '1000 per day'";

export const rate = value<Rate>(RATE, (input) => {
  if (numberOf(input) > 0) return new Advice(`a rate needs a period, such as '${numberOf(input)}/s'`);
  const [countText, length, unitText] = partsOf(input);
  const count = within(numberOf(countText), 1e-9, Number.MAX_SAFE_INTEGER);
  const period = count ? periodOf(length, unitText) : undefined;
  return !period || period instanceof Advice ? period : { count: count!, ...period };
});

/** Whether this is a rate but for its count of 0, which only a lookup may give. */
export function isZeroRate(input: unknown): boolean {
  const [countText, length, unitText] = partsOf(input);
  return numberOf(countText) === 0 && periodOf(length, unitText) !== undefined;
}

export const periodTextOf = (input: unknown): string => partsOf(input).slice(1).join('');

/** The day, week, month or year that this is a rate for, if it is one. */
export const unitOf = (input: unknown): CalendarUnit | undefined => rate.safeParse(input).data?.unit;
