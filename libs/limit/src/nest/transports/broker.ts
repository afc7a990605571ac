import type { Custody } from '../../backlog/step.js';

/** One message of a broker that waits to hear what became of it. */
export interface Brokered extends Custody {
  /** Leaves an event that was recalled to its next consumer. */
  handBack(): void;
  /** Is done with a message that was refused for good, which would otherwise hold up those behind it. */
  discard(isEvent: boolean): void;
}
