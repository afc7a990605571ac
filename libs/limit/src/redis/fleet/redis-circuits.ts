import { z } from 'zod';
import type { TransitionReason } from '../../events.js';
import type {
  FleetCircuits,
  FleetMessage,
  FleetRecord,
  FleetReply,
  FleetSender,
  RecordWatcher,
} from '../../storage/fleet.js';
import { fromJson } from '../../storage/message-bus.js';
import type { Connection } from '../connection/connection.js';
import { ANY_RECORD, CIRCUIT_STEP, STORE_ENTRIES } from './circuit-scripts.js';
import { type Args, CIRCUIT, SharedState, type StateListener } from './shared-state.js';

/** One hash tag keeps every key of a script on one master. An app with no shared keys never reads their hash. */
const NAMES = {
  breakers: { key: '{board}', channel: 'board' },
  keys: { key: '{board}:keys', channel: 'keys' },
};
const NO_ANSWER = { granted: false, isEarly: false, calls: 0, failures: 0, slowCalls: 0, replicas: 1 };
/** A replica says every half window that it refuses calls, so this covers a whole window after the last refusal. */
const REFUSALS_LAST_WINDOWS = 1.5;
/** Keeps one script from holding Redis for long. */
const MOST_ENTRIES = 200;

const keyedName = z.tuple([z.string(), z.string()]);
const anyRecord = z.object({
  id: z.string(),
  state: z.enum(['closed', 'open']),
  reason: z.string().transform((reason) => reason as TransitionReason),
  at: z.number(),
  openForMs: z.number(),
  probeAt: z.number(),
  failedBy: z.string().optional().catch(undefined),
  hasVolunteer: z.boolean().catch(false),
  yielding: z.array(z.string()).optional().catch(undefined),
  force: z
    .object({ state: z.enum(['open', 'closed']), endsAt: z.number() })
    .optional()
    .catch(undefined),
  expiresAt: z.number().catch(Infinity),
});
const probing = { probes: z.number(), passed: z.number(), leases: z.looseObject({}) };
/** It must accept the same records as the circuit's script, or the two would disagree on the state. */
const recordSchema = anyRecord.or(anyRecord.extend({ state: z.literal('half-open'), ...probing }));

/** What is off, and so `Infinity`, is left out: JSON has no such number, and Lua 5.4 reads none from text. */
const forLua = (value: object): string =>
  JSON.stringify(value, (_, field) => (field === Infinity ? undefined : field));

/** The circuits in one shared hash: one for each breaker, or one for each key that has failed. */
export class RedisCircuits implements FleetCircuits {
  /** By breaker. They outlast a connection, as an app watches before its storage starts. */
  private readonly watchers = new Map<string, Set<RecordWatcher>>();
  /** The replica's entries of this turn of the event loop, which go in one script. */
  private readonly batch: { key: string; args: Args; settle(stored: Promise<unknown>): void }[] = [];
  // Private in earnest, so that logging the storage shows no password.
  #connection?: Connection;
  #state?: SharedState;

  constructor(private readonly kind: keyof typeof NAMES) {}

  get reachable(): boolean {
    return this.#state?.isCurrent ?? false;
  }

  get heartbeat(): boolean {
    return this.#connection?.heartbeat ?? true;
  }

  /** Follows the hash: that of keys only once it is watched. `before` hears its news ahead of the watchers. */
  open(connection: Connection, before?: StateListener): SharedState | undefined {
    this.#connection = connection;
    if (this.kind === 'keys' && this.watchers.size === 0) return undefined;
    return (this.#state ??= new SharedState(connection, NAMES[this.kind], (fields, isAfterOutage) => {
      before?.(fields, isAfterOutage);
      for (const field of isAfterOutage ? new Set([...fields, ...this.allFields()]) : fields) {
        const [breaker, key] = this.circuitAt(field);
        this.watchers.get(breaker!)?.forEach((watcher) => watcher(this.recordAt(field), key));
      }
    }));
  }

  /** Resolves once the hash has been read, or has failed to be. */
  async read(): Promise<void> {
    await this.#state?.reads.now();
  }

  close(): void {
    this.flush();
    this.#state?.close();
    this.#state = this.#connection = undefined;
  }

  watch(breaker: string, watcher: RecordWatcher): () => void {
    const watchers = this.watchers.get(breaker) ?? new Set();
    this.watchers.set(breaker, watchers.add(watcher));
    if (this.#connection) this.open(this.#connection);
    for (const field of this.#state?.fields() ?? []) {
      const [name, key] = this.circuitAt(field);
      if (name === breaker) watcher(this.recordAt(field), key);
    }
    return () => watchers.delete(watcher);
  }

  async send(sender: FleetSender, message: FleetMessage): Promise<FleetReply | undefined> {
    if (!this.#state) return undefined;
    this.#state.reads.ifStale();
    return this.exchange(this.#state, sender, message).then(
      (answer) => (typeof answer === 'string' ? { ...NO_ANSWER, ...JSON.parse(answer) } : NO_ANSWER),
      () => undefined,
    );
  }

  private exchange(state: SharedState, sender: FleetSender, message: FleetMessage): Promise<unknown> {
    const { breaker, key, replica, recordId, rule } = sender;
    const name = key === undefined ? breaker : JSON.stringify([breaker, key]);
    const field = CIRCUIT + name;
    const [counts, refusing] = [`${state.key}:counts:${name}`, `${state.key}:refusing:${name}`];
    if (message.type === 'counts') {
      const head = message.report.calls > 0 ? `${JSON.stringify(message.report).slice(0, -1)},` : '';
      return this.store(counts, [replica, field, recordId, head, rule.window]);
    }
    if (message.type === 'refusing') {
      const lastsMs = REFUSALS_LAST_WINDOWS * rule.window;
      return this.store(refusing, [replica, field, ANY_RECORD, '{', lastsMs]);
    }
    // Messages keep their order.
    this.flush();
    const args = [{ replica, recordId, rule, isKeyed: key !== undefined }, message].map(forLua);
    return state.write(CIRCUIT_STEP, field, [counts, refusing], args);
  }

  /** Adds an entry to the batch, with the arguments that `STORE_ENTRIES` takes for it. */
  private store(key: string, args: Args): Promise<unknown> {
    return new Promise((settle) => {
      const size = this.batch.push({ key, args, settle });
      if (size === 1) process.nextTick(() => this.flush());
      if (size === MOST_ENTRIES) this.flush();
    });
  }

  private flush(): void {
    const entries = this.batch.splice(0);
    if (entries.length === 0) return;
    const [keys, args] = [entries.map((entry) => entry.key), entries.flatMap((entry) => entry.args)];
    const stored = this.#state!.run(STORE_ENTRIES, keys, args);
    for (const entry of entries) entry.settle(stored);
  }

  private circuitAt(field: string): [breaker?: string, key?: string] {
    if (!field.startsWith(CIRCUIT)) return [];
    const name = field.slice(CIRCUIT.length);
    return this.kind === 'keys' ? (keyedName.safeParse(fromJson(name)).data ?? []) : [name];
  }

  /** A breaker's watchers hear of its circuit even if it has no record. */
  private allFields(): Iterable<string> {
    return this.kind === 'keys'
      ? this.#state!.fields()
      : [...this.watchers.keys()].map((name) => CIRCUIT + name);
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
