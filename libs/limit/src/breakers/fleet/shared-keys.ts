import { show } from '../../log.js';
import type { Runtime } from '../../runtime.js';
import {
  type FleetCircuits,
  type FleetMessage,
  type FleetRecord,
  type FleetReply,
  type FleetSender,
  type KeyForce,
  NO_RECORD,
} from '../../storage/fleet.js';
import { FleetLink } from './fleet-link.js';

/** What is left of the force that a key's record carries. */
export function forceIn(record: FleetRecord | undefined): KeyForce | undefined {
  const durationMs = record?.force?.remainingMs() ?? 0;
  return durationMs > 0 ? { state: record!.force!.state, durationMs } : undefined;
}

/** The fleet's records of one breaker's keys, of which it adds no more than `maxKeys`. */
export class SharedKeys {
  private readonly records = new Map<string, FleetRecord>();
  /** Messages under way that may each add a record. */
  private additions = 0;

  constructor(
    private readonly breaker: FleetLink['breaker'],
    private readonly fleet: FleetCircuits,
    private readonly runtime: Runtime,
  ) {}

  get reachable(): boolean {
    return this.fleet.reachable;
  }

  get heartbeat(): boolean {
    return this.fleet.heartbeat;
  }

  /** `listener` hears first, so that a circuit which it makes starts from the record before. Gives the way to stop. */
  watch(listener: (key: string, record: FleetRecord | undefined, isNew: boolean) => void): () => void {
    return this.fleet.watch(this.breaker.name, (record, key) => {
      const previous = this.records.get(key!);
      const id = record?.id ?? NO_RECORD;
      const force = id === NO_RECORD && forceIn(previous);
      if (force) void this.linkFor(key!).send({ type: 'close', reason: 'forced', force, isLost: true });
      listener(key!, record, id !== NO_RECORD && id !== previous?.id);
      if (record) this.records.set(key!, record);
      else this.records.delete(key!);
    });
  }

  /** The keys that have a record. */
  keys(): string[] {
    return [...this.records.keys()];
  }

  linkFor(key: string): FleetLink {
    return new FleetLink(this.breaker, key, this, this.runtime, this.records.get(key));
  }

  async send(sender: FleetSender, message: FleetMessage): Promise<FleetReply | undefined> {
    const mayAdd = !this.records.has(sender.key!) && ['report', 'counts', 'pause'].includes(message.type);
    if (!mayAdd) return this.fleet.send(sender, message);
    if (this.records.size + this.additions >= this.breaker.settings.maxKeys) {
      this.runtime.warnings.once(
        `More keys of ${show(this.breaker.name)} are failing than its maxKeys; each replica decides alone on the rest`,
      );
      return undefined;
    }
    this.additions++;
    return this.fleet.send(sender, message).finally(() => this.additions--);
  }
}
