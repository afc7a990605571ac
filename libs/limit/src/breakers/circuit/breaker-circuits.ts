import { parse } from '../../config/problems.js';
import type { Duration } from '../../config/value-types.js';
import { choice, positiveDuration } from '../../config/values.js';
import type { CircuitState } from '../../events.js';
import { StorageUnavailableException } from '../../exceptions.js';
import { show } from '../../log.js';
import type { FleetRecord, KeyForce } from '../../storage/fleet.js';
import type { ChangeInForce } from '../../storage/live-changes.js';
import type { TimedBreaker } from '../failures/silence.js';
import { FleetLink, FleetRecords, forceIn } from '../fleet/fleet-link.js';
import { SharedCircuit } from '../fleet/shared-circuit.js';
import { Circuit, type CircuitOwner, type Transition } from './circuit.js';
import { KeyedCircuits } from './keyed-circuits.js';
import { Partition } from './partition.js';
import type { Force } from './permit.js';
import { TransitionLog } from './transition-log.js';

const forcedState = choice('open', 'closed');
const command = choice('open', 'closed', 'reset');
/** How long a reset stays in the storage, for a replica that is slow to hear of it. */
const RESET_LINGERS_MS = 10_000;
/** Records are closed this many at a time, so that neither the process nor the storage stalls. */
const RECORDS_AT_ONCE = 100;

/** The circuits of one breaker, its own and one for each key, and the operator's commands on them. */
export class BreakerCircuits {
  /** The partition of calls without a key. */
  readonly own: Partition;
  /** The state that an operator holds for the whole breaker. */
  forced?: Force;
  readonly transitions: Record<CircuitState, number> = { closed: 0, open: 0, 'half-open': 0 };
  private readonly keyed: KeyedCircuits;
  private readonly ownRecord: FleetRecords | undefined;
  private readonly keyRecords: FleetRecords | undefined;
  private readonly log: TransitionLog;
  /** A key first seen starts in the state that is forced or that the fleet holds, which is no transition. */
  private isCreating = false;

  /** A `passive` breaker shares nothing and takes no commands. */
  constructor(private readonly breaker: CircuitOwner & TimedBreaker & { readonly passive: boolean }) {
    const { name, settings, runtime, passive } = breaker;
    const { fleet, kind } = runtime.session.storage;
    this.log = new TransitionLog(breaker);
    this.keyed = new KeyedCircuits(breaker, (key) => this.create(key));
    if (fleet && !passive) {
      if (settings.shared) this.ownRecord = new FleetRecords(breaker, fleet);
      if (settings.sharedKeys) this.keyRecords = new FleetRecords(breaker, fleet.byKey);
    } else if (settings.sharedKeys && !passive && kind !== 'memory') {
      throw new Error(
        `The breaker ${show(name)} has sharedKeys, but on ${kind} storage each replica has its own circuits. ` +
          'Remove sharedKeys, or use a RedisStorage',
      );
    }
    this.own = this.create(undefined);
    if (passive) return;
    this.ownRecord?.watch((record) => this.own.shared!.follow(record));
    this.keyRecords?.watch((record, key, isNew) => this.followKey(record, key!, isNew));
    runtime.onStop(() => this.partitions().forEach(({ shared }) => shared?.stop()));
    runtime.changes.watch(`force:${name}`, (change) => this.applyCommand(change));
  }

  /** How many keyed circuits are kept. */
  get keyCount(): number {
    return this.keyed.all.size;
  }

  /** The partition for a call. The key is one that `readCircuitKey` gave. */
  get(key: string | undefined): Partition {
    return key === undefined ? this.own : this.keyed.get(key);
  }

  /** The partition to read from. Merely looking at a key must not push another one out. */
  peek(key: string | undefined): Partition {
    return key === undefined ? this.own : (this.keyed.all.get(key) ?? this.create(key));
  }

  partitions(): Partition[] {
    return [this.own, ...this.keyed.all.values()];
  }

  /** The keys whose circuits are not closed. */
  openKeys(): string[] {
    return this.keyed.held.items.filter(({ local }) => local.state !== 'closed').map(({ key }) => key!);
  }

  async force(key: string | undefined, state: 'open' | 'closed', duration: Duration): Promise<void> {
    const { name, runtime } = this.breaker;
    state = parse(forcedState, state, 'state');
    if (key === undefined) {
      await runtime.change(name, `force:${name}`, state, duration);
      return this.closeRecords('forced');
    }
    const force = { state, durationMs: parse(positiveDuration, duration, 'duration') };
    if (this.keyRecords) return this.closeRecords('forced', key, force);
    this.commandKey(this.keyed.get(key), force);
  }

  async reset(key: string | undefined): Promise<void> {
    const { name, runtime } = this.breaker;
    if (key === undefined) {
      if (this.ownRecord || this.keyRecords) await this.closeRecords('reset');
      return runtime.change(name, `force:${name}`, 'reset', RESET_LINGERS_MS);
    }
    if (this.keyRecords) return this.closeRecords('reset', key);
    if (this.keyed.all.has(key)) this.commandKey(this.keyed.get(key), 'reset');
  }

  private create(key: string | undefined): Partition {
    this.isCreating = true;
    const local = new Circuit(this.breaker, key, this.announce);
    local.force(this.forced);
    const records = key === undefined ? this.ownRecord : this.keyRecords;
    const link = records && new FleetLink(records, key);
    const partition = new Partition(this.breaker, local, link && new SharedCircuit(local, link));
    const force = forceIn(link?.record);
    if (force) this.commandKey(partition, force);
    this.isCreating = false;
    return partition;
  }

  /** A key that the fleet holds open or forced gets a circuit in every replica. Any other concerns only its callers. */
  private followKey(record: FleetRecord | undefined, key: string, isNew: boolean): void {
    const force = forceIn(record);
    const isHeld = force !== undefined || (record?.state ?? 'closed') !== 'closed';
    const partition = isHeld ? this.keyed.get(key) : this.keyed.all.get(key);
    if (!partition) return;
    if (isNew) this.commandKey(partition, force ?? (record!.reason === 'reset' ? 'reset' : 'release'));
    partition.shared!.follow(record);
  }

  private readonly announce = ({ key, lastFailure }: Circuit, transition: Transition): void => {
    if (this.isCreating) return;
    if (key !== undefined) this.keyed.refile(key);
    if (transition.from === transition.to) return;
    const { name, runtime } = this.breaker;
    this.transitions[transition.to]++;
    this.log.write(key, transition, lastFailure);
    const event = { at: runtime.clock.now(), name, ...(key !== undefined && { key }), ...transition };
    runtime.events.breakers.next(event);
  };

  private applyCommand(change: ChangeInForce | undefined): void {
    const state = change && parse(command, change.value, this.breaker.name);
    // A reset lapses too, and that must not end a force that was put on one key since.
    if (!change && !this.forced) return;
    this.forced = state === 'open' || state === 'closed' ? { state, endsAt: change!.endsAt } : undefined;
    for (const partition of this.partitions()) {
      // A new command ends a key's own force. For a shared key it does so by replacing the key's record.
      if (change && !partition.shared) this.clearForceEnd(partition);
      if (partition.forceEnd) continue;
      if (state === 'reset') partition.circuit.reset();
      else partition.circuit.force(this.forced);
    }
  }

  /** To release a key is to return it from its own force to that of the whole breaker, if there is one. */
  private commandKey(partition: Partition, order: KeyForce | 'reset' | 'release'): void {
    if (order === 'release' && !partition.forceEnd) return;
    this.clearForceEnd(partition);
    const scope = partition.shared ? 'fleet' : 'instance';
    if (order === 'reset') return partition.local.reset(scope);
    if (order === 'release') return partition.local.force(this.forced, scope);
    const { clock } = this.breaker.runtime;
    const endsAt = clock.now() + order.durationMs;
    partition.forceEnd = clock.setTimer(endsAt, () => this.commandKey(partition, 'release'));
    partition.local.force({ state: order.state, endsAt }, scope);
  }

  private clearForceEnd(partition: Partition): void {
    this.breaker.runtime.clock.clearTimer(partition.forceEnd);
    partition.forceEnd = undefined;
  }

  /** Closes the fleet's record of one key, or else all that it has of this breaker. */
  private async closeRecords(reason: 'forced' | 'reset', key?: string, force?: KeyForce): Promise<void> {
    const { breaker, ownRecord, keyRecords } = this;
    const close = async (records: FleetRecords, keys: (string | undefined)[]): Promise<void> => {
      const replies = keys.map((each) => new FleetLink(records, each).send({ type: 'close', reason, force }));
      if ((await Promise.all(replies)).includes(undefined))
        throw new StorageUnavailableException(breaker.name);
    };
    await breaker.runtime.session.start();
    if (ownRecord && key === undefined) await close(ownRecord, [undefined]);
    const keys = key === undefined ? [...(keyRecords?.byKey.keys() ?? [])] : [key];
    while (keys.length > 0) await close(keyRecords!, keys.splice(-RECORDS_AT_ONCE));
  }
}
