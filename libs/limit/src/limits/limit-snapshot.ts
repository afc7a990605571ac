import type { LimitSettings } from '../config/limit-schema.js';
import type { ChangeInForce } from '../storage/live-changes.js';

/** All that health, metrics and the dashboard know of a limit. */
export interface LimitSnapshot {
  readonly name: string;
  /** Absent where a selector makes the limit up for each request. */
  readonly settings: LimitSettings | undefined;
  /** The burst, or the window's count. */
  readonly limit: number | undefined;
  readonly override: ChangeInForce | undefined;
  /** Whether its callers get a 503 during an outage. */
  readonly needsStorage: boolean;
  /** Since start-up. */
  readonly decisions: Record<'allowed' | 'delayed' | 'refused' | 'dry_run_refused', number>;
}
