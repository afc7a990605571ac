import type { SheddingSettings } from '../config/module-schema.js';
import type { ChangeInForce } from '../storage/live-changes.js';
import type { SheddingStats } from './load-shedding.js';

export interface GroupSnapshot {
  readonly name: string;
  /** Absent while the group needs none. */
  readonly limit: number | undefined;
  /** Its running requests, including those of routes that the limit does not hold. */
  readonly inFlight: number;
  readonly queued: number;
}

/** What metrics and the dashboard read. */
export interface SheddingSnapshot extends SheddingStats {
  /** Whether the module's options switch load shedding on. If not, no override can. */
  readonly configured: boolean;
  /** With the override, if there is one. */
  readonly settings: SheddingSettings;
  readonly override: ChangeInForce | undefined;
  readonly groups: readonly GroupSnapshot[];
}
