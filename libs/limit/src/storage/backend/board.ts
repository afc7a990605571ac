import { randomUUID } from 'node:crypto';
import { BehaviorSubject } from 'rxjs';
import { z } from 'zod';
import { CENTURY_MS } from '../../config/values.js';
import { Warnings } from '../../log.js';
import { Wakeup } from '../../time/wakeup.js';
import type { ChangeStore, LiveChange } from '../live-changes.js';
import { fromJson, MessageBus, toJson } from '../message-bus.js';
import type { StorageReading, StorageWrite } from '../storage-backend.js';
import type { BackendLink } from './backend-link.js';

const POLL_MS = 500;
/** Each post rewrites the list of posts, so the messages of this long go together. */
const POST_EVERY_MS = 100;
const POST_KEPT_MS = 10_000;
const MOST_POSTED_CHARACTERS = 4_000_000;
/** The others carry figures, which stay each replica's own. */
const CARRIED_TOPICS = /^(blocks$|refresh:)/;
const TOO_FAST =
  'Refreshes or blocks come too fast for all to be announced. Other replicas may learn of some late';

const boardSchema = z.object({
  changes: z.array(
    z.object({ id: z.string(), stamp: z.string(), value: z.unknown(), at: z.number(), endsAt: z.number() }),
  ),
  /** The list of posts is read only when this changes. */
  lastPost: z.string().optional(),
});
/** Each line of a post's text is the JSON of `[topic, message]`. */
const postsSchema = z.array(z.object({ id: z.string(), from: z.string(), at: z.number(), text: z.string() }));

type Stored = z.infer<typeof boardSchema>;
type Post = z.infer<typeof postsSchema>[number];

/** In this order when sorted. */
const keysOf = ({ prefix }: BackendLink) => ({ board: `${prefix}board`, posts: `${prefix}posts` });

const jsonWrite = (key: string, value: unknown, expiresAt: number): StorageWrite => ({
  key,
  value: Buffer.from(toJson(value)),
  expiresAt: Math.ceil(expiresAt),
});

const boardWrite = (key: string, board: Stored, now: number): StorageWrite =>
  jsonWrite(key, board, Math.max(now + POST_KEPT_MS, ...board.changes.map(({ endsAt }) => endsAt)));

/**
 * Carries live changes and messages between replicas that share only a backend. One key holds the changes, and each
 * replica reads it twice a second. Another holds the messages of the last ten seconds.
 */
export class Board extends MessageBus implements ChangeStore {
  readonly inForce$ = new BehaviorSubject<ReadonlyMap<string, LiveChange>>(new Map());
  private readonly id = randomUUID();
  private readonly warnings = new Warnings();
  #session?: { link: BackendLink; poll: Wakeup; post: Wakeup };
  /** One step runs at a time, so that an older board is never taken in after a newer one. */
  private lastStep: Promise<unknown> = Promise.resolve();
  private heard: { lastPost?: string; posts: Set<string> } = { posts: new Set() };
  private unsent = '';

  /** Resolves once the board has been read, or has failed to be. */
  async open(link: BackendLink): Promise<void> {
    const poll = new Wakeup(link.clock, () => void this.poll());
    this.#session = { link, poll, post: new Wakeup(link.clock, () => void this.post()) };
    link.changed$.subscribe(() => poll.within(0));
    await this.poll();
  }

  async close(): Promise<void> {
    this.#session?.poll.stop();
    this.#session?.post.stop();
    if (this.unsent) await this.post();
    this.#session = undefined;
  }

  publish(id: string, value: unknown, durationMs: number): Promise<void> {
    return this.step(async (link) => {
      const key = keysOf(link).board;
      let written!: StorageReading;
      await link.update([key], ([found], now) => {
        const board = this.boardIn({ value: found, now });
        const changes = board.changes.filter((change) => change.id !== id);
        const endsAt = now + Math.min(durationMs, CENTURY_MS);
        if (durationMs > 0) changes.push({ id, stamp: randomUUID(), value, at: now, endsAt });
        const write = boardWrite(key, { ...board, changes }, now);
        written = { value: write.value, now };
        return [write];
      });
      this.takeBoard(link, written);
    });
  }

  override send(topic: string, message: unknown): void {
    super.send(topic, message);
    if (!CARRIED_TOPICS.test(topic) || !this.#session) return;
    const line = `${toJson([topic, message])}\n`;
    if (this.unsent.length + line.length > MOST_POSTED_CHARACTERS) return this.warnings.once(TOO_FAST);
    this.unsent += line;
    this.#session.post.within(POST_EVERY_MS);
  }

  private step(work: (link: BackendLink) => Promise<void>): Promise<void> {
    const step = this.lastStep.then(() =>
      this.#session ? work(this.#session.link) : Promise.reject(new Error('The storage is closed')),
    );
    this.lastStep = step.catch(() => {});
    return step;
  }

  private async poll(): Promise<void> {
    // The link reports a failure.
    await this.step(async (link) => {
      const keys = keysOf(link);
      const { lastPost } = this.takeBoard(link, await link.read(keys.board));
      if (lastPost === this.heard.lastPost) return;
      const posts = this.postsIn(await link.read(keys.posts));
      const news = posts.filter(({ id, from }) => from !== this.id && !this.heard.posts.has(id));
      this.heard = { lastPost, posts: new Set(posts.map(({ id }) => id)) };
      for (const line of news.flatMap(({ text }) => text.trimEnd().split('\n')))
        super.send(...(fromJson(line) as [string, unknown]));
    }).catch(() => {});
    this.#session?.poll.within(POLL_MS);
  }

  /** What an outage holds up is sent after it. A message that comes twice does no harm. */
  private async post(): Promise<void> {
    await this.step(async (link) => {
      const [id, text, keys] = [randomUUID(), this.unsent, keysOf(link)];
      if (!text) return;
      await link.update([keys.board, keys.posts], ([board, found], now) => {
        const posts = [...this.postsIn({ value: found, now }), { id, from: this.id, at: now, text }];
        // Most replicas have read the oldest by now.
        let size = 0;
        const firstKept =
          1 + posts.findLastIndex((post) => (size += post.text.length) > MOST_POSTED_CHARACTERS);
        if (firstKept > 0) this.warnings.once(TOO_FAST);
        return [
          boardWrite(keys.board, { ...this.boardIn({ value: board, now }), lastPost: id }, now),
          jsonWrite(keys.posts, posts.slice(firstKept), now + POST_KEPT_MS),
        ];
      });
      this.unsent = this.unsent.slice(text.length);
    }).catch(() => this.#session?.post.within(POLL_MS));
  }

  /** Puts its changes in force, and gives it. */
  private takeBoard({ clock }: BackendLink, reading: StorageReading): Stored {
    const board = this.boardIn(reading);
    const aheadMs = reading.now - clock.now();
    const inForce = new Map<string, LiveChange>();
    for (const { id, stamp, value, at, endsAt } of board.changes) {
      const remainingMs = (): number => endsAt - aheadMs - clock.now();
      inForce.set(id, { stamp, value, durationMs: Math.round(endsAt - at), remainingMs });
    }
    if (this.#session) this.inForce$.next(inForce);
    return board;
  }

  private boardIn(reading: StorageReading): Stored {
    const board = this.parse(boardSchema, reading) ?? { changes: [] };
    return { ...board, changes: board.changes.filter(({ endsAt }) => endsAt > reading.now) };
  }

  private postsIn(reading: StorageReading): Post[] {
    const posts = this.parse(postsSchema, reading) ?? [];
    return posts.filter(({ at }) => Math.abs(reading.now - at) < POST_KEPT_MS);
  }

  private parse<T>(schema: z.ZodType<T>, { value }: StorageReading): T | undefined {
    if (!value) return undefined;
    const { data } = schema.safeParse(fromJson(Buffer.from(value).toString()));
    if (!data)
      this.warnings.once('Ignoring live changes or messages in the storage that this version cannot read');
    return data;
  }
}
