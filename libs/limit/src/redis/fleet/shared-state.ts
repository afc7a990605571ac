import { randomUUID } from 'node:crypto';
import { distinctUntilChanged, map, startWith } from 'rxjs';
import { z } from 'zod';
import { hashKey, show } from '../../log.js';
import { fromJson } from '../../storage/message-bus.js';
import type { Connection } from '../connection/connection.js';
import type { Script } from '../connection/script.js';
import { POLL_MS, ReadSchedule } from './read-schedule.js';
import { READ_CHANGES } from './state-scripts.js';

/** What the fields begin with. */
export const [CIRCUIT, CHANGE] = ['circuit:', 'change:'];
/** No hash has this version, so asking with it gives every entry. */
const UNKNOWN = '?';

const expiring = z.object({ expiresAt: z.number() });
/** An entry that names no expiry stays. */
const expiryOf = (text: string): number => expiring.safeParse(fromJson(text)).data?.expiresAt ?? Infinity;

export type Args = (string | number)[];
type ReadReply = [now: number, version: string, entries: [field: string, text?: string][], isWhole: 0 | 1];
type WriteReply = [text: string | null, answer?: string];

/** Hears of the fields that came, changed or went. After an outage, whatever else it holds must be looked at too. */
export type StateListener = (fields: string[], isAfterOutage: boolean) => void;

/**
 * This process's copy of a hash that the replicas share. Entries come only from its own reads, each of which gives
 * what has changed since the last; pub/sub merely says when to read.
 */
export class SharedState {
  /** Whether the hash has been read since the last outage. */
  isCurrent = false;
  /** Redis's time at the last read. */
  readAt = 0;
  readonly key: string;
  readonly reads: ReadSchedule;
  private readonly log: string;
  private readonly channel: string;
  private readonly entries = new Map<string, { text: string; expiresAt: number }>();
  /** Fields to read even if the log does not name them. */
  private readonly doubted = new Set<string>();
  private version = UNKNOWN;
  private heardAt = 0;
  private sweptAt = 0;
  private isClosed = false;

  constructor(
    readonly connection: Connection,
    /** Of the hash and of the channel for its hints, without the connection's prefix. */
    names: { readonly key: string; readonly channel: string },
    private readonly listener: StateListener,
  ) {
    this.key = connection.prefix + names.key;
    this.log = `${this.key}:log`;
    this.channel = connection.prefix + names.channel;
    this.reads = new ReadSchedule(connection, () => this.read().catch(() => (this.isCurrent = false)));
    const isUp$ = connection.changed$.pipe(
      startWith(undefined),
      map(() => connection.isUp(this.key)),
    );
    isUp$.pipe(distinctUntilChanged()).subscribe((isUp) => {
      this.isCurrent = false;
      if (isUp) void this.reads.now();
    });
    connection.pubSub.subscribe([this.channel], {
      message: (_, text) => this.hear(text),
      changed: (outage) => outage || void this.reads.now(),
    });
  }

  /** Redis's time, as near as it is known here. */
  now(): number {
    return this.readAt + this.connection.clock.now() - this.heardAt;
  }

  fields(): Iterable<string> {
    return this.entries.keys();
  }

  text(field: string): string | undefined {
    return this.entries.get(field)?.text;
  }

  /** `undefined` if there is none, or, with one warning, if it does not fit the schema. */
  entry<T>(field: string, schema: z.ZodType<T>): T | undefined {
    const text = this.text(field);
    if (text === undefined) return undefined;
    const { data } = schema.safeParse(fromJson(text));
    if (data) return data;
    // A circuit's field may hold a client's key.
    const name = field.startsWith(CHANGE) ? show(field) : hashKey(field);
    this.connection.warnings.once(`Ignoring the entry ${name} in Redis, which this version cannot read`);
    return undefined;
  }

  /** Runs a script that may write the entry. Gives its answer once the entry is taken in, or rejects. */
  async write(script: Script, field: string, keys: string[], args: Args): Promise<string | undefined> {
    const reply = await this.run(script, [this.log, ...keys], [field, randomUUID(), this.channel, ...args]);
    const [text, answer] = reply as WriteReply;
    if (this.isClosed || (text ?? undefined) === this.text(field)) return answer;
    this.doubted.add(field);
    if (!(await this.reads.now())) throw new Error('The shared state could not be read');
    return answer;
  }

  /** An outage is reported by the storage. A refusal of this hash alone, as by an ACL, is reported here. */
  run(script: Script, keys: string[], args: Args): Promise<unknown> {
    return this.connection.run({ script, keys: [this.key, ...keys], args }).catch((error) => {
      // What a lost reply would have told is made up for by the next read, as after any outage.
      if (!error.reply) this.isCurrent = false;
      else if (!this.isClosed && this.connection.isUp(this.key)) {
        this.connection.warnings.once(
          `Circuits and live changes may not reach the other replicas. ${error.message}`,
        );
      }
      throw error;
    });
  }

  close(): void {
    this.isClosed = true;
    this.reads.stop();
  }

  private hear(hint: string): void {
    if (hint.startsWith(CIRCUIT) || hint.startsWith(CHANGE)) this.reads.soon();
    else
      this.connection.warnings.once(
        `Ignoring messages on ${show(this.channel)} that this version cannot read`,
      );
  }

  private async read(): Promise<boolean> {
    this.doubtExpired();
    const doubted = [...this.doubted];
    const reply = await this.run(READ_CHANGES, [this.log], [this.version, ...doubted]);
    if (this.isClosed) return true;
    const [now, version, entries, isWhole] = reply as ReadReply;
    for (const field of doubted) this.doubted.delete(field);
    this.readAt = now;
    this.heardAt = this.connection.clock.now();
    this.version = version;

    const texts = new Map<string, string | undefined>();
    if (isWhole) for (const field of this.entries.keys()) texts.set(field, undefined);
    for (const [field, text] of entries) texts.set(field, text);
    const changed = [...texts.keys()].filter((field) => this.take(field, texts.get(field)));
    const isAfterOutage = !this.isCurrent;
    this.isCurrent = true;
    if (changed.length > 0 || isAfterOutage) this.listener(changed, isAfterOutage);
    return true;
  }

  /** Nothing is written when an entry expires, so each replica asks after those that it holds. */
  private doubtExpired(): void {
    const now = this.now();
    if (Math.abs(now - this.sweptAt) < POLL_MS / 2) return;
    this.sweptAt = now;
    for (const [field, { expiresAt }] of this.entries) if (expiresAt <= now) this.doubted.add(field);
  }

  /** Gives whether that is news. */
  private take(field: string, text: string | undefined): boolean {
    if (text === this.text(field)) return false;
    if (text === undefined) this.entries.delete(field);
    else this.entries.set(field, { text, expiresAt: expiryOf(text) });
    return true;
  }
}
