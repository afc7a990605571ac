import { z } from 'zod';
import type {
  FleetCircuits,
  FleetMessage,
  FleetRecord,
  FleetReply,
  FleetSender,
  RecordWatcher,
} from '../../storage/fleet.js';
import { fromJson } from '../../storage/message-bus.js';
import { ANY_RECORD, CIRCUIT_STEP } from './circuit-scripts.js';
import { CIRCUIT, recordSchema } from './entries.js';
import { EntryBatch } from './entry-batch.js';
import type { SharedState } from './shared-state.js';

const EMPTY_REPLY: FleetReply = {
  granted: false,
  isEarly: false,
  calls: 0,
  failures: 0,
  slowCalls: 0,
  replicas: 1,
};
/** A replica says every half window that it refuses calls, so this covers a whole window after the last refusal. */
const REFUSALS_LAST_WINDOWS = 1.5;

/** What is off, and so `Infinity`, is left out: JSON has no such number, and Lua 5.4 reads none from text. */
const forLua = (value: object): string =>
  JSON.stringify(value, (_, field) => (field === Infinity ? undefined : field));

const keyedName = z.tuple([z.string(), z.string()]);

/** The circuits in one shared hash. */
abstract class RedisCircuits implements FleetCircuits {
  /** By breaker. They outlast a connection, as an app watches before its storage starts. */
  protected readonly watchers = new Map<string, Set<RecordWatcher>>();
  // Private in earnest, so that logging the storage shows no password.
  #state?: SharedState;
  #batch?: EntryBatch;

  get reachable(): boolean {
    return this.#state?.isCurrent ?? false;
  }

  get heartbeat(): boolean {
    return this.#state?.reads.polls ?? true;
  }

  /** Works on this state from now on, or on none. */
  use(state: SharedState | undefined): void {
    this.#batch?.flush();
    this.#state = state;
    this.#batch = state && new EntryBatch(state);
  }

  watch(breaker: string, watcher: RecordWatcher): () => void {
    const watchers = this.watchers.get(breaker) ?? new Set();
    this.watchers.set(breaker, watchers.add(watcher));
    for (const field of this.#state?.fields() ?? []) {
      const [name, key] = this.circuitAt(field) ?? [];
      if (name === breaker) watcher(this.recordAt(field), key);
    }
    return () => watchers.delete(watcher);
  }

  async send(sender: FleetSender, message: FleetMessage): Promise<FleetReply | undefined> {
    const [state, batch] = [this.#state, this.#batch];
    if (!state || !batch) return undefined;
    state.reads.ifStale();
    return this.exchange(state, batch, sender, message).then(
      (answer) => (typeof answer === 'string' ? { ...EMPTY_REPLY, ...JSON.parse(answer) } : EMPTY_REPLY),
      () => undefined,
    );
  }

  /** Tells the watchers of these fields. */
  announce(fields: string[], isAfterOutage: boolean): void {
    for (const field of new Set(isAfterOutage ? [...fields, ...this.allFields(this.#state!)] : fields)) {
      const circuit = this.circuitAt(field);
      if (circuit)
        this.watchers.get(circuit[0])?.forEach((watcher) => watcher(this.recordAt(field), circuit[1]));
    }
  }

  protected abstract circuitAt(field: string): [breaker: string, key?: string] | undefined;

  protected abstract allFields(state: SharedState): Iterable<string>;

  private exchange(state: SharedState, batch: EntryBatch, sender: FleetSender, message: FleetMessage) {
    const { breaker, key, replica, recordId, rule } = sender;
    const name = key === undefined ? breaker : JSON.stringify([breaker, key]);
    const field = CIRCUIT + name;
    const [counts, refusing] = [`${state.key}:counts:${name}`, `${state.key}:refusing:${name}`];
    if (message.type === 'counts') {
      const value = message.report.calls > 0 ? message.report : undefined;
      return batch.add({ key: counts, replica, field, recordId, value, lastsMs: rule.window });
    }
    if (message.type === 'refusing') {
      const lastsMs = REFUSALS_LAST_WINDOWS * rule.window;
      return batch.add({ key: refusing, replica, field, recordId: ANY_RECORD, value: {}, lastsMs });
    }
    // Messages keep their order.
    batch.flush();
    const args = [{ replica, recordId, rule, isKeyed: key !== undefined }, message].map(forLua);
    return state.write(CIRCUIT_STEP, field, [counts, refusing], args);
  }

  private recordAt(field: string): FleetRecord | undefined {
    const state = this.#state!;
    const entry = state.entry(field, recordSchema);
    if (!entry) return undefined;
    const { force } = entry;
    return {
      ...entry,
      force: force && { state: force.state, remainingMs: () => force.endsAt - state.now() },
      // As in the script, a record from the future means that Redis's time has stepped back.
      probeInMs: () => (state.readAt < entry.at ? 0 : entry.probeAt - state.now()),
      hasExpired: () => entry.expiresAt <= state.now(),
    };
  }
}

/** One circuit for each breaker. */
export class PlainCircuits extends RedisCircuits {
  protected circuitAt(field: string): [string] | undefined {
    return field.startsWith(CIRCUIT) ? [field.slice(CIRCUIT.length)] : undefined;
  }

  protected allFields(): string[] {
    return [...this.watchers.keys()].map((breaker) => CIRCUIT + breaker);
  }
}

/** One circuit for each key of a breaker that has failed. */
export class CircuitsByKey extends RedisCircuits {
  constructor(private readonly onWatched: () => void) {
    super();
  }

  get isWatched(): boolean {
    return this.watchers.size > 0;
  }

  override watch(breaker: string, watcher: RecordWatcher): () => void {
    const stop = super.watch(breaker, watcher);
    this.onWatched();
    return stop;
  }

  protected circuitAt(field: string): [string, string] | undefined {
    return keyedName.safeParse(fromJson(field.slice(CIRCUIT.length))).data;
  }

  protected allFields(state: SharedState): Iterable<string> {
    return state.fields();
  }
}
