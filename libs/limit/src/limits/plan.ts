import type { CalendarUnit } from '../config/calendar-values.js';
import type { StorageErrorPolicy } from '../config/limit-options.js';
import type { LimitSettings } from '../config/limit-schema.js';
import { MILLION } from '../config/values.js';
import type { Rule } from '../storage/rule.js';
import { wellFormed } from '../storage/stored-key.js';
import { ALGORITHMS } from './algorithms/index.js';
import { Calendar } from './calendar.js';

const DEFAULT_LEASE_MS = 15_000;
/** The most by which daylight saving lengthens a period. */
const LONGEST_SHIFT_MS = 2 * 3_600_000;

/**
 * What a lookup can say of a key besides its settings. A suspension is `undated` if it does not name the key's anchor.
 * An `unknown` key's lookup has never succeeded.
 */
export type Standing = 'ordinary' | 'unlimited' | 'suspended' | 'suspended-undated' | 'unknown';

export const isSuspension = (standing: Standing): boolean => standing.startsWith('suspended');

/** How a limit treats a key: its declared settings, under the key's own, under any live override. */
export interface Plan {
  readonly settings: LimitSettings;
  readonly rule: Rule;
  readonly isEnforced: boolean;
  readonly isUnlimited: boolean;
  /** The declared settings stand in for the key's own, which its lookup has failed to give. */
  readonly isUnknown: boolean;
  /** A calendar window never guesses: with a key's periods unknown, a call would land on the wrong invoice. */
  readonly isUnbillable: boolean;
  /** The declared rule, if it has other stored keys than `rule`. Blocks are kept there too, and so outlast the plan. */
  readonly home: Rule | undefined;
  /** Whether a take is one operation on a rate, and nothing more. */
  readonly isPlain: boolean;
}

export function planOf(
  name: string,
  settings: LimitSettings,
  defaultPolicy: StorageErrorPolicy,
  declared?: Rule,
  standing: Standing = 'ordinary',
): Plan {
  const isEnforced = !settings.dryRun;
  const isUnlimited = standing === 'unlimited';
  const isUnknown = standing === 'unknown';
  const isProvisional = isUnknown || standing === 'suspended-undated';
  let rule = { ...ruleOf(name, settings, defaultPolicy), isProvisional };
  // The very same string is quicker to compare.
  if (declared?.id === rule.id) rule.id = declared.id;
  if (isSuspension(standing)) rule = { ...rule, limit: 0, tolerance: 0, blockForMs: 0 };
  if (isUnlimited) rule = { ...rule, limit: Number.MAX_SAFE_INTEGER, blockForMs: 0, onStorageError: 'local' };
  // A dry run must leave no block for the day when it is enforced, and fail no request in an outage.
  if (!isEnforced) rule.blockForMs = 0;
  if (!isEnforced && rule.onStorageError === 'deny') rule.onStorageError = 'local';
  const home =
    declared && declared.id !== rule.id
      ? { ...declared, isProvisional: true, onStorageError: rule.onStorageError }
      : undefined;
  const isPlain = isEnforced && !isUnlimited && !isUnknown && !home && !rule.algorithm.isHeld;
  const isUnbillable = isUnknown && rule.algorithm.isBilled === true;
  return { settings, rule, isEnforced, isUnlimited, isUnknown, isUnbillable, home, isPlain };
}

export function ruleOf(name: string, settings: LimitSettings, defaultPolicy: StorageErrorPolicy): Rule {
  const { rate, burst, timeZone, anchor } = settings;
  const algorithm = ALGORITHMS[settings.algorithm];
  const isByCalendar = settings.algorithm === 'calendar-window';
  const count = rate?.count ?? settings.maxConcurrent!;
  const periodMs = rate
    ? rate.periodMs + (isByCalendar ? LONGEST_SHIFT_MS : 0)
    : (settings.lease ?? DEFAULT_LEASE_MS);
  const limit = burst ?? (settings.algorithm === 'leaky-bucket' ? 1 : Math.max(count, 1));
  return {
    // The encoded name has no colon, so no name and key can be taken for another pair.
    id: `${algorithm.tag(periodMs)}:${encodeURIComponent(wellFormed(name))}`,
    algorithm,
    count,
    periodMs,
    limit,
    // Some 4,000 times a double's rounding error at this size, and never a noticeable part of a permit.
    tolerance: Math.min(limit * 2 ** -40, 0.001),
    warmUpMs: settings.warmUp ?? 0,
    blockForMs: settings.blockFor ?? 0,
    periods: isByCalendar ? new Calendar(rate!.unit as CalendarUnit, timeZone, anchor) : undefined,
    isProvisional: false,
    isJustSet: false,
    onStorageError: settings.onStorageError ?? defaultPolicy,
    localShare: (settings.localShare ?? MILLION) / MILLION,
  };
}
