// The settings that the page shows and offers to override, written so that they could be typed back in.
import { types } from 'node:util';
import type { BreakerSettings } from '../config/breaker-schema.js';
import type { Anchor } from '../config/calendar-values.js';
import type { LimitSettings } from '../config/limit-schema.js';
import { isUnset } from '../config/literal.js';
import type { SheddingSettings } from '../config/module-schema.js';
import type { Rate } from '../config/rate.js';
import { MILLION } from '../config/values.js';

const UNITS = Object.entries({ d: 86_400_000, h: 3_600_000, min: 60_000, s: 1000 });
const OFF = 'false';

/** In the largest unit that leaves no remainder: `ms` would round 90 seconds to `'2m'`. */
function duration(ms: number | undefined): string {
  if (!ms) return OFF;
  const [unit, size] = UNITS.find(([, size]) => ms % size === 0) ?? ['ms', 1];
  return ms === Infinity ? 'Infinity' : `${ms / size}${unit}`;
}

const percentage = (partsPerMillion: number): string => `${partsPerMillion / (MILLION / 100)}%`;
const count = (number: number | 'auto' | undefined): string =>
  number === Infinity ? OFF : String(number ?? '');

function rateText({ count, periodMs, unit }: Rate): string {
  return `${count}/${unit ?? duration(periodMs).replace(/^1(?=[a-z])/, '')}`;
}

/** Without the `limit` that is in force, a burst that was left to its default is empty. */
export function limitText(
  settings: LimitSettings,
  limit = settings.burst ?? settings.maxConcurrent,
): Record<string, string> {
  const { algorithm, rate, queue, maxWait, warmUp, blockFor } = settings;
  return {
    ...(rate ? { rate: rateText(rate) } : { maxConcurrent: count(limit), maxWait: duration(maxWait) }),
    ...(algorithm.endsWith('bucket') && {
      burst: count(limit),
      ...(queue === undefined ? { maxWait: duration(maxWait) } : { queue: count(queue) }),
    }),
    ...(algorithm === 'leaky-bucket' && { warmUp: duration(warmUp) }),
    blockFor: duration(blockFor),
    dryRun: String(settings.dryRun ?? false),
  };
}

const anchorText = ({ time, isLocal }: Anchor): string =>
  new Date(time).toISOString().slice(0, 'yyyy-mm-ddThh:mm'.length) + (isLocal ? '' : 'Z');

/** The settings of a limit that no override changes, and that help to read its card. */
export function fixedText(settings: LimitSettings): Record<string, string> {
  const { algorithm, timeZone = 'UTC', anchor, lookup, localShare, always } = settings;
  return {
    ...(algorithm === 'calendar-window' && { timeZone }),
    ...(anchor && { anchor: anchorText(anchor) }),
    ...(lookup && { lookup: 'true' }),
    ...(localShare && { localShare: percentage(localShare) }),
    ...(always && { always: 'true' }),
  };
}

export const breakerText = (settings: BreakerSettings): Record<string, string> => ({
  failureRate: percentage(settings.failureRate),
  minimumCalls: count(settings.minimumCalls),
  window: duration(settings.window),
  openFor: duration(settings.openFor),
  maxRetryAfter: duration(settings.maxRetryAfter),
  // With none set, the timeout depends on how the breaker is called.
  timeout: settings.timeout === undefined ? '' : duration(settings.timeout),
  slowCall: duration(settings.slowCall),
  maxConcurrent: count(settings.maxConcurrent),
  maxQueued: count(settings.maxQueued),
});

export const sheddingText = ({ enabled, maxWait }: SheddingSettings): Record<string, string> => ({
  enabled: String(enabled),
  maxWait: duration(maxWait),
});

/** The fields that an override or a lookup sets, as they were given. */
export const fieldsText = (fields: unknown): Record<string, string> =>
  Object.fromEntries(
    Object.entries(fields as Record<string, unknown>)
      .filter(([, value]) => !isUnset(value))
      .map(([field, value]) => [field, types.isDate(value) ? value.toISOString() : String(value)]),
  );
