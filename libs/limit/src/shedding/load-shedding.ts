import type { SheddingOverride } from '../config/module-options.js';
import type { Duration } from '../config/value-types.js';
import type { PriorityLevel } from '../context/request-context.js';
import type { SheddingReason } from '../events.js';

/** What load shedding is doing in this process. */
export interface SheddingStats {
  /** Whether a request was refused within the last second. */
  shedding: boolean;
  /** What the app is short of, while it is shedding. */
  reason?: SheddingReason;
  /** The concurrency limit of each load group that has one now. */
  limits: Record<string, number>;
  /** The requests that are waiting now. */
  queued: Record<PriorityLevel, number>;
  /** The requests refused since the app started. */
  refused: Record<PriorityLevel, number>;
}

/** Shows and changes the app's load shedding. */
export abstract class LoadShedding {
  /** The state of this process. */
  abstract stats(): SheddingStats;
  /** Changes the settings on every replica for a while. A later override replaces an earlier one. */
  abstract override(fields: SheddingOverride, duration: Duration): Promise<void>;
  /** Ends an override on every replica. */
  abstract restore(): Promise<void>;
}
