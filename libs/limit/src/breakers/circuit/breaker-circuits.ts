import { parse } from '../../config/problems.js';
import type { Duration } from '../../config/value-types.js';
import { choice, positiveDuration } from '../../config/values.js';
import type { CircuitState } from '../../events.js';
import { StorageUnavailableException } from '../../exceptions.js';
import { show } from '../../log.js';
import type { Runtime } from '../../runtime.js';
import type { Fleet, KeyForce } from '../../storage/fleet.js';
import type { ChangeInForce } from '../../storage/live-changes.js';
import { Circuit, type Scope, type Transition } from './circuit.js';
import { summarize } from '../failures/failure-summary.js';
import { FleetLink } from '../fleet/fleet-link.js';
import type { Force, PermitSource } from './permit.js';
import { type Keyed, KeyedCircuits, type Usable } from './keyed-circuits.js';
import { SharedCircuit } from '../fleet/shared-circuit.js';
import { forceIn, SharedKeys } from '../fleet/shared-keys.js';
import { TransitionLog } from './transition-log.js';

const forcedState = choice('open', 'closed');
const command = choice('open', 'closed', 'reset');
/** How long a reset stays in the storage, for a replica that is slow to hear of it. */
const RESET_LINGERS_MS = 10_000;
/** Records are closed this many at a time, so that neither the process nor the storage stalls. */
const RECORDS_AT_ONCE = 100;

const whole = (failure: unknown): unknown => failure;

/** The circuits of one breaker: its own and one for each key, each in a partition that the breaker makes. */
export class BreakerCircuits<Partition extends Usable> {
  /** The partition of calls without a key. */
  readonly own: Partition;
  /** The state that an operator holds for the whole breaker. */
  forced?: Force;
  readonly transitions: Record<CircuitState, number> = { closed: 0, open: 0, 'half-open': 0 };
  private readonly circuit: Circuit | SharedCircuit;
  private readonly keyed: KeyedCircuits<Partition>;
  private readonly link: FleetLink | undefined;
  private readonly sharedKeys: SharedKeys | undefined;
  private readonly log: TransitionLog;
  /** A key first seen starts in the state that is forced or that the fleet holds, which is no transition. */
  private isMakingKey = false;

  /** A `passive` breaker shares nothing and takes no commands. */
  constructor(
    private readonly breaker: FleetLink['breaker'],
    private readonly runtime: Runtime,
    private readonly partitionFor: (key: string | undefined, circuit: PermitSource) => Partition,
    passive: boolean,
  ) {
    const { storage } = runtime.session;
    const fleet = passive ? undefined : storage.fleet;
    const { shared, sharedKeys } = breaker.settings;
    if (sharedKeys && !passive && !fleet && storage.kind !== 'memory') {
      throw new Error(
        `The breaker ${show(breaker.name)} has sharedKeys, but on ${storage.kind} storage each replica has its own ` +
          'circuits. Remove sharedKeys, or use a RedisStorage',
      );
    }
    this.log = new TransitionLog(breaker.name, runtime);
    this.link = fleet && shared ? new FleetLink(breaker, undefined, fleet, runtime) : undefined;
    this.sharedKeys = fleet && sharedKeys ? new SharedKeys(breaker, fleet.byKey, runtime) : undefined;
    this.keyed = new KeyedCircuits(breaker, runtime.clock, (key) => this.newKeyed(key));
    const local = this.newCircuit(undefined);
    this.circuit = fleet && this.link ? this.share(local, this.link, fleet) : local;
    this.own = partitionFor(undefined, this.circuit);
    if (this.sharedKeys) this.followKeys(this.sharedKeys);
    if (!passive) runtime.changes.watch(this.commandId, (change) => this.applyCommand(change));
  }

  /** How many keyed circuits are kept. */
  get keyCount(): number {
    return this.keyed.all.size;
  }

  /** The partition for a call. The key is one that `readCircuitKey` gave. */
  get(key: string | undefined): Partition {
    return key === undefined ? this.own : this.keyed.get(key).partition;
  }

  /** The partition to read from. Merely looking at a key must not push another one out. */
  peek(key: string | undefined): Partition {
    return key === undefined ? this.own : (this.keyed.all.get(key) ?? this.keyed.create(key)).partition;
  }

  *partitions(): Iterable<Partition> {
    yield this.own;
    for (const { partition } of this.keyed.all.values()) yield partition;
  }

  /** The keys whose circuits are not closed. */
  openKeys(): string[] {
    return this.keyed.held.items.filter(({ local }) => local.state !== 'closed').map(({ key }) => key);
  }

  async force(key: string | undefined, state: 'open' | 'closed', duration: Duration): Promise<void> {
    state = parse(forcedState, state, 'state');
    if (key !== undefined) {
      const force = { state, durationMs: parse(positiveDuration, duration, 'duration') };
      return this.sharedKeys
        ? this.closeRecords('forced', key, force)
        : this.forceKey(this.keyed.get(key), force);
    }
    await this.runtime.change(this.breaker.name, this.commandId, state, duration);
    if (this.link || this.sharedKeys) await this.closeRecords('forced');
  }

  async reset(key: string | undefined): Promise<void> {
    if (key !== undefined) {
      if (this.sharedKeys) return this.closeRecords('reset', key);
      const keyed = this.keyed.all.get(key);
      return keyed && this.resetKey(keyed);
    }
    if (this.link || this.sharedKeys) await this.closeRecords('reset');
    await this.runtime.change(this.breaker.name, this.commandId, 'reset', RESET_LINGERS_MS);
  }

  private get commandId(): string {
    return `force:${this.breaker.name}`;
  }

  private get keyScope(): Scope {
    return this.sharedKeys ? 'fleet' : 'instance';
  }

  private newCircuit(key: string | undefined): Circuit {
    const circuit: Circuit = new Circuit(this.breaker, this.runtime.clock, {
      entered: (transition) => this.announce(key, circuit, transition),
      keep: key === undefined ? whole : summarize,
    });
    return circuit;
  }

  private newKeyed(key: string): Keyed<Partition> {
    this.isMakingKey = true;
    const local = this.newCircuit(key);
    local.force(this.forced);
    const link = this.sharedKeys?.linkFor(key);
    const shared = link && new SharedCircuit(local, link);
    const keyed = { key, local, shared, partition: this.partitionFor(key, shared ?? local) };
    const force = forceIn(link?.record);
    if (force) this.forceKey(keyed, force);
    this.isMakingKey = false;
    return keyed;
  }

  private share(local: Circuit, link: FleetLink, fleet: Fleet): SharedCircuit {
    const circuit = new SharedCircuit(local, link);
    this.runtime.onStop(fleet.watch(this.breaker.name, (record) => circuit.follow(record)));
    this.runtime.onStop(() => circuit.stop());
    return circuit;
  }

  /** A key that the fleet holds open or forced gets a circuit in every replica. Any other concerns only its callers. */
  private followKeys(sharedKeys: SharedKeys): void {
    const stop = sharedKeys.watch((key, record, isNew) => {
      const force = forceIn(record);
      const isHeld = force !== undefined || (record?.state ?? 'closed') !== 'closed';
      const keyed = isHeld ? this.keyed.get(key) : this.keyed.all.get(key);
      if (!keyed) return;
      if (isNew && force) this.forceKey(keyed, force);
      else if (isNew && record!.reason === 'reset') this.resetKey(keyed);
      else if (isNew) this.releaseKey(keyed);
      keyed.shared!.follow(record);
    });
    this.runtime.onStop(stop);
    this.runtime.onStop(() => this.keyed.all.forEach(({ shared }) => shared!.stop()));
  }

  private announce(key: string | undefined, { lastFailure }: Circuit, transition: Transition): void {
    if (this.isMakingKey) return;
    if (key !== undefined) this.keyed.refile(key);
    if (transition.from === transition.to) return;
    const { name } = this.breaker;
    const { events, clock } = this.runtime;
    this.transitions[transition.to]++;
    this.log.write(key, transition, lastFailure);
    if (!events.breakers.observed) return;
    events.breakers.next({ at: clock.now(), name, ...(key !== undefined && { key }), ...transition });
  }

  private applyCommand(change: ChangeInForce | undefined): void {
    const state = change && parse(command, change.value, this.breaker.name);
    // A reset lapses too, and that must not end a force that was put on one key since.
    if (!change && !this.forced) return;
    this.forced = state === 'open' || state === 'closed' ? { state, endsAt: change!.endsAt } : undefined;
    const obey = (circuit: Circuit | SharedCircuit): void =>
      state === 'reset' ? circuit.reset() : circuit.force(this.forced);
    obey(this.circuit);
    for (const keyed of this.keyed.all.values()) {
      // A new command ends a key's own force. For a shared key it does so by replacing the key's record.
      if (change && !keyed.shared) this.keyed.clearForceEnd(keyed);
      if (!keyed.forceEnd) obey(keyed.shared ?? keyed.local);
    }
  }

  private forceKey(keyed: Keyed, { state, durationMs }: KeyForce): void {
    const { clock } = this.runtime;
    const endsAt = clock.now() + durationMs;
    this.keyed.clearForceEnd(keyed);
    keyed.forceEnd = clock.setTimer(endsAt, () => this.releaseKey(keyed));
    keyed.local.force({ state, endsAt }, this.keyScope);
  }

  /** Returns a key from its own force to that of the whole breaker, if there is one. */
  private releaseKey(keyed: Keyed): void {
    if (this.keyed.clearForceEnd(keyed)) keyed.local.force(this.forced, this.keyScope);
  }

  private resetKey(keyed: Keyed): void {
    this.keyed.clearForceEnd(keyed);
    keyed.local.reset(this.keyScope);
  }

  /** Closes the fleet's record of one key, or else all that it has of this breaker. */
  private async closeRecords(reason: 'forced' | 'reset', key?: string, force?: KeyForce): Promise<void> {
    const { link, sharedKeys } = this;
    await this.runtime.session.start();
    const close = async (links: FleetLink[]): Promise<void> => {
      const replies = await Promise.all(links.map((each) => each.send({ type: 'close', reason, force })));
      if (replies.includes(undefined)) throw new StorageUnavailableException(this.breaker.name);
    };
    if (link && key === undefined) await close([link]);
    const keys = key === undefined ? (sharedKeys?.keys() ?? []) : [key];
    while (keys.length > 0)
      await close(keys.splice(-RECORDS_AT_ONCE).map((each) => sharedKeys!.linkFor(each)));
  }
}
