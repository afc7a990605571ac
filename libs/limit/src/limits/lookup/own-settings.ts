import { keySettingsSchema } from '../../config/limit-schema.js';
import { asLiteral, isRecord } from '../../config/literal.js';
import { parse } from '../../config/problems.js';
import { isZeroRate, periodTextOf, rate as rateSchema } from '../../config/rate.js';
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
export const UNKNOWN = withoutFields('provisional');
const UNLIMITED = withoutFields('unlimited', false);

/** Throws if it is no answer. A database's `null` means not set. */
export function readOwnSettings(result: unknown): OwnSettings {
  if (result === undefined || result === null) return AS_DECLARED;
  if (result === false) return UNLIMITED;
  if (!isRecord(result)) parse(keySettingsSchema, result, 'lookup');

  // A copy of our own, as the text may be cut from something larger.
  const shown = structuredClone(
    Object.fromEntries(Object.entries(asLiteral(result as object)).filter(([, value]) => value !== null)),
  );
  const isSuspended = isZeroRate(shown.rate) || numberOf(shown.maxConcurrent) === 0;
  const fields = isSuspended ? periodsOf(shown) : shown;
  parse(keySettingsSchema, fields, 'lookup');
  return { fields, standing: isSuspended ? 'suspended' : 'ordinary', shown, id: JSON.stringify(shown) };
}

/** A suspended key keeps only what says where its usage is counted, so that no other field can undo the suspension. */
function periodsOf({ rate: given, timeZone, anchor }: Record<string, unknown>): object {
  const rate = isZeroRate(given) ? `1/${periodTextOf(given)}` : undefined;
  const { unit } = rateSchema.safeParse(rate).data ?? {};
  const isByCalendar = unit === 'month' || unit === 'year' || (unit && (timeZone ?? anchor) !== undefined);
  return { rate: isByCalendar ? rate : undefined, timeZone, anchor };
}
