import type { LimitSettings } from '../config/limit-schema.js';
import type { ChangeInForce } from '../storage/live-changes.js';
import type { Decision } from './rate-limiter.js';

/** All that health, metrics and the dashboard know of a limit. */
export interface LimitSnapshot {
  readonly name: string;
  /** Absent where a selector makes the limit up for each request. */
  readonly settings: LimitSettings | undefined;
  /** The settings before any override. */
  readonly declared: LimitSettings | undefined;
  /** The burst, the window's count or the number of slots. */
  readonly limit: number | undefined;
  readonly override: ChangeInForce | undefined;
  /** Whether its callers get a 503 during an outage. */
  readonly needsStorage: boolean;
  /** Since start-up. */
  readonly decisions: Record<'allowed' | 'delayed' | 'refused' | 'dry_run_refused', number>;
  /** Since start-up. Absent without a `lookup`. */
  readonly lookupFailures: number | undefined;
  /** Held by this process. Absent without `maxConcurrent`. */
  readonly slotsInUse: number | undefined;
}

/** What an operator is shown of one key. */
export interface KeySnapshot extends Pick<
  Decision,
  'limit' | 'remaining' | 'used' | 'resetAfterMs' | 'degraded'
> {
  readonly blockedForMs: number;
  /** What `lookup` gave for it. */
  readonly own: object | false | undefined;
}
