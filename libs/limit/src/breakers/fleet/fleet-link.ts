import type { BreakerSettings } from '../../config/breaker-schema.js';
import type { Runtime } from '../../runtime.js';
import {
  type FleetCircuits,
  type FleetMessage,
  type FleetRecord,
  type FleetReply,
  NO_RECORD,
} from '../../storage/fleet.js';

/** One circuit's way to the fleet, and the record that it last read there. */
export class FleetLink {
  constructor(
    readonly breaker: { readonly name: string; readonly settings: BreakerSettings },
    readonly key: string | undefined,
    readonly fleet: Omit<FleetCircuits, 'watch'>,
    readonly runtime: Runtime,
    public record?: FleetRecord,
  ) {}

  /** Whether the fleet wants healthy counts too. For a key it does only once that has failed somewhere. */
  get isWatched(): boolean {
    return this.key === undefined || this.record !== undefined;
  }

  /** How far a transition reaches that this replica brings about. */
  get scope(): 'fleet' | 'instance' {
    return this.fleet.reachable ? 'fleet' : 'instance';
  }

  now(): number {
    return this.runtime.clock.now();
  }

  /** Gives `undefined` if the message may not have arrived. */
  send(message: FleetMessage): Promise<FleetReply | undefined> {
    const { breaker, key, runtime } = this;
    const recordId = this.record?.id ?? NO_RECORD;
    return this.fleet.send(
      { breaker: breaker.name, key, replica: runtime.replica, recordId, rule: breaker.settings },
      message,
    );
  }
}
