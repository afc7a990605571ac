import { BehaviorSubject } from 'rxjs';
import { show, Warnings } from '../../log.js';
import type { ChangeStore, LiveChange } from '../../storage/change-store.js';
import type { Fleet, FleetMessage, FleetRecord, FleetReply, FleetSender } from '../../storage/fleet.js';
import type { Connection } from '../connection/connection.js';
import { RedisBus } from '../redis-bus.js';
import { Board } from './board.js';
import { CIRCUIT_STEP } from './circuit-script.js';
import { CHANGE, CIRCUIT, recordSchema, toJson } from './entries.js';
import { SharedChanges } from './shared-changes.js';

type Watcher = (record: FleetRecord | undefined) => void;

const EMPTY_REPLY: FleetReply = { granted: false, calls: 0, failures: 0, slowCalls: 0, replicas: 1 };

/** All that replicas tell each other through Redis: circuits, live changes and broadcasts. */
export class RedisFleet implements Fleet {
  /** By the field of their circuit. They outlast a connection, as an app watches before its storage starts. */
  private readonly watchers = new Map<string, Set<Watcher>>();
  private readonly warnings = new Warnings();
  // Private in earnest, so that logging the storage shows no password.
  #board?: Board;
  #changes!: SharedChanges;

  readonly changes: ChangeStore = {
    inForce$: new BehaviorSubject<ReadonlyMap<string, LiveChange>>(new Map()),
    publish: (id, value, durationMs) => this.#changes.publish(id, value, durationMs),
  };

  readonly bus = new RedisBus();

  get reachable(): boolean {
    return this.#board?.isCurrent ?? false;
  }

  /** Resolves once the wait for Redis is over and the board has been read, or has failed to be. */
  open(connection: Connection, ready: Promise<void>): Promise<void> {
    const board = new Board(connection, this.warnings, (fields) => this.announce(board, fields));
    this.#board = board;
    this.#changes = new SharedChanges(board);
    const broadcasts = this.bus.open(connection, (script, args) => board.run(script, [], args));
    connection.subscribe([board.channel, broadcasts], {
      message: (channel, text) => this.hear(board, channel, text),
      changed: (outage) => {
        if (!outage) void board.reconcile();
        else if (outage.reply && board.isCurrent) {
          this.warnings.once(
            `Without pub/sub, news of other replicas takes up to a second. ${outage.message}`,
          );
        }
      },
    });
    return ready.then(() => board.reconcile());
  }

  close(): void {
    this.bus.close();
    this.#board?.close();
    this.#board = undefined;
  }

  watch(circuit: string, watcher: Watcher): () => void {
    const field = CIRCUIT + circuit;
    const watchers = this.watchers.get(field) ?? new Set();
    this.watchers.set(field, watchers.add(watcher));
    watcher(this.#board && this.recordAt(this.#board, field));
    return () => watchers.delete(watcher);
  }

  async send({ circuit, ...sender }: FleetSender, message: FleetMessage): Promise<FleetReply | undefined> {
    const board = this.#board;
    return board
      ?.post(
        CIRCUIT_STEP,
        CIRCUIT + circuit,
        [`${board.key}:counts:${circuit}`],
        [sender, message].map(toJson),
      )
      .then(
        (answer) => ({ ...EMPTY_REPLY, ...JSON.parse(answer!) }),
        () => undefined,
      );
  }

  private hear(board: Board, channel: string, text: string): void {
    if (channel !== board.channel) this.bus.hear(channel, text);
    else if (text.startsWith(CIRCUIT) || text.startsWith(CHANGE)) void board.read(text);
    else this.warnings.once(`Ignoring messages on ${show(channel)} that this version cannot read`);
  }

  /** Changes go first: a force closes the record behind it, and that must not show as a closing. */
  private announce(board: Board, fields: string[] | undefined): void {
    if (!fields || fields.some((field) => field.startsWith(CHANGE))) {
      this.changes.inForce$.next(this.#changes.read());
    }
    for (const field of fields ?? this.watchers.keys()) {
      this.watchers.get(field)?.forEach((watcher) => watcher(this.recordAt(board, field)));
    }
  }

  private recordAt(board: Board, field: string): FleetRecord | undefined {
    const entry = board.entry(field, recordSchema);
    // As in the script, a record from the future means that Redis's time has stepped back.
    return (
      entry && { probeInMs: () => (board.answeredAt < entry.at ? 0 : entry.probeAt - board.now()), ...entry }
    );
  }
}
