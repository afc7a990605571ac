import { anchor as anchorSchema, timeZone as timeZoneSchema } from '../../config/calendar-values.js';
import { keySettingsSchema } from '../../config/limit-schema.js';
import { asLiteral, isRecord, isUnset } from '../../config/literal.js';
import { parse } from '../../config/problems.js';
import { isZeroRate, periodTextOf, unitOf } from '../../config/rate.js';
import { numberOf } from '../../config/values.js';
import type { Standing } from '../plan.js';

/** What a lookup said of one key. */
export interface OwnSettings {
  /** To lay over the limit's. */
  readonly fields: object;
  readonly standing: Standing;
  /** As the lookup gave it, for an operator to see. */
  readonly shown: object | false | undefined;
  /** The same for all keys that have the same settings. */
  readonly id: string;
}

const withoutFields = (standing: Standing, shown?: false): OwnSettings => ({
  fields: {},
  standing,
  shown,
  id: standing,
});

const AS_DECLARED = withoutFields('ordinary');
export const UNKNOWN = withoutFields('unknown');
const UNLIMITED = withoutFields('unlimited', false);

/** Throws if it is no answer. A database's `null` means not set. */
export function readOwnSettings(result: unknown): OwnSettings {
  if (result === undefined || result === null) return AS_DECLARED;
  if (result === false) return UNLIMITED;
  if (!isRecord(result)) parse(keySettingsSchema, result, 'lookup');

  const given = Object.entries(asLiteral(result as object)).filter(
    ([, value]) => value !== null && !isUnset(value),
  );
  if (given.length === 0) return AS_DECLARED;
  const fields = Object.fromEntries(given);
  if (isZeroRate(fields.rate) || numberOf(fields.maxConcurrent) === 0) return suspensionOf(fields);
  parse(keySettingsSchema, fields, 'lookup');
  return withFields(fields, 'ordinary', fields);
}

/** Keeps copies, as the text may be cut from something larger. */
function withFields(fields: object, standing: Standing, shown: object): OwnSettings {
  return structuredClone({ fields, standing, shown, id: JSON.stringify(shown) });
}

/** A suspended key keeps only what says where its usage is counted, if that is good, so that no other field can undo it. */
function suspensionOf({ rate: zero, maxConcurrent, timeZone, anchor }: Record<string, unknown>): OwnSettings {
  const isGood =
    timeZoneSchema.optional().safeParse(timeZone).success &&
    anchorSchema.optional().safeParse(anchor).success;
  const dates = Object.entries(isGood ? { timeZone, anchor } : {}).filter(([, value]) => value !== undefined);
  const periods = Object.fromEntries(dates);
  const rate = isZeroRate(zero) ? `1/${periodTextOf(zero)}` : undefined;
  const unit = unitOf(rate);
  const isByCalendar = unit === 'month' || unit === 'year' || (unit && dates.length > 0);
  return withFields(
    { ...periods, rate: isByCalendar ? rate : undefined },
    periods.anchor ? 'suspended' : 'suspended-undated',
    { ...(rate ? { rate: zero } : { maxConcurrent }), ...periods },
  );
}
