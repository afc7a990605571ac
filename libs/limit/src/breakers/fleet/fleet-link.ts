import { show } from '../../log.js';
import {
  type FleetCircuits,
  type FleetMessage,
  type FleetRecord,
  type FleetReply,
  type KeyForce,
  NO_RECORD,
} from '../../storage/fleet.js';
import type { CircuitOwner } from '../circuit/circuit.js';

/** What is left of the force that a key's record carries. */
export function forceIn(record: FleetRecord | undefined): KeyForce | undefined {
  const durationMs = record?.force?.remainingMs() ?? 0;
  return durationMs > 0 ? { state: record!.force!.state, durationMs } : undefined;
}

/** What the fleet holds of one breaker: its own record, under no key, or those of its keys. */
export class FleetRecords {
  readonly byKey = new Map<string | undefined, FleetRecord>();
  /** Messages under way that may each add a record. */
  private additions = 0;

  constructor(
    readonly breaker: CircuitOwner,
    readonly fleet: FleetCircuits,
  ) {}

  /** Until the app stops. `listener` hears first, so that a circuit which it makes starts from the record before. */
  watch(listener: (record: FleetRecord | undefined, key: string | undefined, isNew: boolean) => void): void {
    const stop = this.fleet.watch(this.breaker.name, (record, key) => {
      const previous = this.byKey.get(key);
      const id = record?.id ?? NO_RECORD;
      const force = id === NO_RECORD && forceIn(previous);
      if (force) void new FleetLink(this, key).send({ type: 'close', reason: 'forced', force, isLost: true });
      listener(record, key, id !== NO_RECORD && id !== previous?.id);
      if (record) this.byKey.set(key, record);
      else this.byKey.delete(key);
    });
    this.breaker.runtime.onStop(stop);
  }

  /** Sends a message that may add a key's record, unless there would be more than `maxKeys`. */
  async add(send: () => Promise<FleetReply | undefined>): Promise<FleetReply | undefined> {
    const { name, settings, runtime } = this.breaker;
    if (this.byKey.size + this.additions < settings.maxKeys) {
      this.additions++;
      return send().finally(() => this.additions--);
    }
    runtime.warnings.once(
      `More keys of ${show(name)} are failing than its maxKeys; each replica decides alone on the rest`,
    );
    return undefined;
  }
}

/** One circuit's way to the fleet, and the record that it last took from there. */
export class FleetLink {
  readonly fleet: FleetCircuits;
  record: FleetRecord | undefined;

  constructor(
    private readonly records: FleetRecords,
    private readonly key: string | undefined,
  ) {
    this.fleet = records.fleet;
    this.record = records.byKey.get(key);
  }

  /** Whether the fleet wants healthy counts too. For a key it does only once that has failed somewhere. */
  get isWatched(): boolean {
    return this.key === undefined || this.record !== undefined;
  }

  /** Gives `undefined` if the message may not have arrived. */
  send(message: FleetMessage): Promise<FleetReply | undefined> {
    const { records, key } = this;
    const { name, settings, runtime } = records.breaker;
    const recordId = this.record?.id ?? NO_RECORD;
    const sender = { breaker: name, key, replica: runtime.replica, recordId, rule: settings };
    const isNewKey = key !== undefined && !records.byKey.has(key);
    return isNewKey && ['report', 'counts', 'pause'].includes(message.type)
      ? records.add(() => this.fleet.send(sender, message))
      : this.fleet.send(sender, message);
  }
}
