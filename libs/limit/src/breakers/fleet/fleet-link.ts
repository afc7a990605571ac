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
  record: FleetRecord | undefined = undefined;

  constructor(
    readonly breaker: { readonly name: string; readonly settings: BreakerSettings },
    readonly key: string | undefined,
    readonly fleet: Omit<FleetCircuits, 'watch'>,
    readonly runtime: Runtime,
  ) {}

  get recordId(): string {
    return this.record?.id ?? NO_RECORD;
  }

  /** Gives `undefined` if the message may not have arrived. */
  send(message: FleetMessage): Promise<FleetReply | undefined> {
    const { breaker, key, recordId, runtime } = this;
    return this.fleet.send(
      { breaker: breaker.name, key, replica: runtime.replica, recordId, rule: breaker.settings },
      message,
    );
  }
}
