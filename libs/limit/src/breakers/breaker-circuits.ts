import type { BreakerSettings } from '../config/breaker-schema.js';
import { parse } from '../config/problems.js';
import type { Duration } from '../config/value-types.js';
import { choice, positiveDuration } from '../config/values.js';
import type { CircuitState } from '../events.js';
import { StorageUnavailableException } from '../exceptions.js';
import { log, show } from '../log.js';
import type { Runtime } from '../runtime.js';
import type { ChangeInForce } from '../storage/live-changes.js';
import { Circuit, type Transition } from './circuit.js';
import type { Force, Gate } from './gate.js';
import { KeyedCircuits, type Usable } from './keyed-circuits.js';
import { SharedCircuit } from './shared-circuit.js';

const forcedState = choice('open', 'closed');
const command = choice('open', 'closed', 'reset');
/** How long a reset stays in the storage, for a replica that is slow to hear of it. */
const RESET_LINGERS_MS = 10_000;

/** The circuits of one breaker: its own and one for each key, each in a partition that the breaker makes. */
export class BreakerCircuits<Partition extends Usable> {
  /** The partition of calls without a key. */
  readonly own: Partition;
  /** The state that an operator holds for the whole breaker. */
  forced?: Force;
  readonly transitions: Record<CircuitState, number> = { closed: 0, open: 0, 'half-open': 0 };
  private readonly circuit: Circuit | SharedCircuit;
  private readonly keyed: KeyedCircuits<Partition>;

  /** A `passive` breaker shares nothing and takes no commands. */
  constructor(
    private readonly breaker: { readonly name: string; readonly settings: BreakerSettings },
    private readonly runtime: Runtime,
    partitionFor: (key: string | undefined, circuit: Gate) => Partition,
    passive: boolean,
  ) {
    this.keyed = new KeyedCircuits(breaker, (key) => {
      const circuit = this.newCircuit(key);
      return { key, circuit, partition: partitionFor(key, circuit) };
    });
    const local = this.newCircuit(undefined);
    const { fleet } = runtime.session.storage;
    const isShared = fleet && breaker.settings.shared && !passive;
    this.circuit = isShared ? new SharedCircuit(local, breaker, fleet, runtime) : local;
    this.own = partitionFor(undefined, this.circuit);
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
    return [...this.keyed.all.values()]
      .filter(({ circuit }) => circuit.state !== 'closed')
      .map(({ key }) => key);
  }

  async force(key: string | undefined, state: 'open' | 'closed', duration: Duration): Promise<void> {
    state = parse(forcedState, state, 'state');
    if (key !== undefined) return this.forceKey(key, state, parse(positiveDuration, duration, 'duration'));
    await this.runtime.change(this.breaker.name, this.commandId, state, duration);
    await this.closeFleetRecord('forced');
  }

  async reset(key: string | undefined): Promise<void> {
    if (key !== undefined) return this.keyed.all.get(key)?.circuit.reset();
    const closing = this.closeFleetRecord('reset');
    if (closing) await closing;
    await this.runtime.change(this.breaker.name, this.commandId, 'reset', RESET_LINGERS_MS);
  }

  private get commandId(): string {
    return `force:${this.breaker.name}`;
  }

  private newCircuit(key: string | undefined): Circuit {
    let isNew = true;
    const circuit = new Circuit(
      this.breaker,
      this.runtime.clock,
      (transition) => isNew || this.announce(key, transition),
    );
    // A key first seen under a forced state starts in it, which is no transition.
    circuit.force(this.forced);
    isNew = false;
    return circuit;
  }

  private announce(key: string | undefined, transition: Transition): void {
    const { name } = this.breaker;
    const { events, clock } = this.runtime;
    const { from, to, reason, scope } = transition;
    this.transitions[to]++;
    const circuit = key === undefined ? show(name) : `${show(name)} for ${show(key)}`;
    log[to === 'open' ? 'warn' : 'log'](
      `Circuit ${circuit} went from ${from} to ${to} (${reason}, ${scope})`,
    );
    if (!events.breakers.observed) return;
    events.breakers.next({ at: clock.now(), name, ...(key !== undefined && { key }), ...transition });
  }

  private applyCommand(change: ChangeInForce | undefined): void {
    const state = change && parse(command, change.value, this.breaker.name);
    // A reset lapses too, and that must not end a force that was put on one key since.
    if (!change && !this.forced) return;
    this.forced = state === 'open' || state === 'closed' ? { state, endsAt: change!.endsAt } : undefined;
    for (const circuit of [this.circuit, ...[...this.keyed.all.values()].map((keyed) => keyed.circuit)]) {
      if (state === 'reset') circuit.reset();
      else circuit.force(this.forced);
    }
  }

  private forceKey(key: string, state: 'open' | 'closed', durationMs: number): void {
    const { clock } = this.runtime;
    const { circuit } = this.keyed.get(key);
    const force = { state, endsAt: clock.now() + durationMs };
    clock.setTimer(force.endsAt, () => circuit.forced === force && circuit.force(this.forced));
    circuit.force(force);
  }

  private closeFleetRecord(reason: 'forced' | 'reset'): Promise<void> | undefined {
    if (!(this.circuit instanceof SharedCircuit)) return undefined;
    return this.circuit.closeRecord(reason).then((isClosed) => {
      if (!isClosed) throw new StorageUnavailableException(this.breaker.name);
    });
  }
}
