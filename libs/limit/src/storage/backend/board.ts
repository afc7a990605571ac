import { randomUUID } from 'node:crypto';
import { BehaviorSubject } from 'rxjs';
import { z } from 'zod';
import { Warnings } from '../../log.js';
import { Wakeup } from '../../time/wakeup.js';
import type { ChangeStore, LiveChange } from '../live-changes.js';
import { fromJson, MessageBus, toJson } from '../message-bus.js';
import type { StorageReading, StorageWrite } from '../storage-backend.js';
import type { BackendLink } from './backend-link.js';
import { CENTURY_MS } from './value-layout.js';

const POLL_MS = 500;
/** Each post rewrites the list of posts, so the messages of this long go together. */
const POST_EVERY_MS = 100;
const POST_KEPT_MS = 10_000;
const MOST_POSTED_CHARACTERS = 4_000_000;
/** The others carry figures, which stay each replica's own. */
const CARRIED_TOPICS = /^(blocks$|refresh:)/;

const boardSchema = z.object({
  changes: z.array(
    z.object({ id: z.string(), stamp: z.string(), value: z.unknown(), at: z.number(), endsAt: z.number() }),
  ),
  /** The list of posts is read only when this changes. */
  lastPost: z.string().optional(),
});
const postsSchema = z.array(
  z.object({
    id: z.string(),
    from: z.string(),
    at: z.number(),
    messages: z.array(z.tuple([z.string(), z.string()])),
  }),
);

type Stored = z.infer<typeof boardSchema>;
type Post = z.infer<typeof postsSchema>[number];

const sizeOf = ([topic, text]: Post['messages'][number]): number => topic.length + text.length;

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
  private heard = { stamps: '', lastPost: undefined as string | undefined, posts: new Set<string>() };
  private unsent = { messages: [] as Post['messages'], size: 0 };

  /** Resolves once the board has been read, or has failed to be. */
  async open(link: BackendLink): Promise<void> {
    const poll = new Wakeup(link.clock, () => void this.poll());
    this.#session = { link, poll, post: new Wakeup(link.clock, () => void this.post()) };
    this.heard.stamps = '';
    link.changed$.subscribe(() => poll.within(0));
    await this.poll();
  }

  async close(): Promise<void> {
    this.#session?.poll.stop();
    this.#session?.post.stop();
    if (this.unsent.size > 0) await this.post();
    this.#session = undefined;
  }

  publish(id: string, value: unknown, durationMs: number): Promise<void> {
    return this.step(async (link) => {
      const key = boardKey(link);
      let written!: { board: Stored; now: number };
      await link.update([key], ([found], now) => {
        const board = this.boardIn({ value: found, now });
        board.changes = board.changes.filter((change) => change.id !== id);
        if (durationMs > 0)
          board.changes.push({
            id,
            stamp: randomUUID(),
            value,
            at: now,
            endsAt: now + Math.min(durationMs, CENTURY_MS),
          });
        written = { board, now };
        return [boardWrite(key, board, now)];
      });
      this.takeChanges(link, written.board, written.now);
    });
  }

  override send(topic: string, message: unknown): void {
    super.send(topic, message);
    if (!CARRIED_TOPICS.test(topic) || !this.#session) return;
    const entry: Post['messages'][number] = [topic, toJson(message)];
    if (this.unsent.size + sizeOf(entry) > MOST_POSTED_CHARACTERS) return this.warnOfLoss();
    this.unsent.messages.push(entry);
    this.unsent.size += sizeOf(entry);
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
      const reading = await link.read(boardKey(link));
      const board = this.boardIn(reading);
      this.takeChanges(link, board, reading.now);
      if (board.lastPost !== this.heard.lastPost)
        this.takePosts(this.postsIn(await link.read(postsKey(link))));
      this.heard.lastPost = board.lastPost;
    }).catch(() => {});
    this.#session?.poll.within(POLL_MS);
  }

  /** What an outage holds up is sent after it. A message that comes twice does no harm. */
  private async post(): Promise<void> {
    await this.step(async (link) => {
      const { unsent } = this;
      const [id, messages, size] = [randomUUID(), [...unsent.messages], unsent.size];
      if (messages.length === 0) return;
      await link.update([boardKey(link), postsKey(link)], ([board, found], now) => {
        const posts = this.latestOf([
          ...this.postsIn({ value: found, now }),
          { id, from: this.id, at: now, messages },
        ]);
        return [
          boardWrite(boardKey(link), { ...this.boardIn({ value: board, now }), lastPost: id }, now),
          {
            key: postsKey(link),
            value: Buffer.from(toJson(posts)),
            expiresAt: Math.ceil(now + POST_KEPT_MS),
          },
        ];
      });
      unsent.messages.splice(0, messages.length);
      unsent.size -= size;
    }).catch(() => this.#session?.post.within(POLL_MS));
  }

  private takeChanges({ clock }: BackendLink, { changes }: Stored, now: number): void {
    const stamps = changes.map(({ stamp }) => stamp).join();
    if (stamps === this.heard.stamps || !this.#session) return;
    this.heard.stamps = stamps;
    const aheadMs = now - clock.now();
    const inForce = changes.map(({ id, stamp, value, at, endsAt }): [string, LiveChange] => [
      id,
      {
        stamp,
        value,
        durationMs: Math.round(endsAt - at),
        remainingMs: () => endsAt - aheadMs - clock.now(),
      },
    ]);
    this.inForce$.next(new Map(inForce));
  }

  private takePosts(posts: Post[]): void {
    const news = posts.filter(({ id, from }) => from !== this.id && !this.heard.posts.has(id));
    this.heard.posts = new Set(posts.map(({ id }) => id));
    for (const [topic, text] of news.flatMap(({ messages }) => messages)) super.send(topic, fromJson(text));
  }

  /** As many as fit. Most replicas have read the oldest by now. */
  private latestOf(posts: Post[]): Post[] {
    let size = 0;
    const lastDropped = posts.findLastIndex(({ messages }) => {
      for (const message of messages) size += sizeOf(message);
      return size > MOST_POSTED_CHARACTERS;
    });
    if (lastDropped >= 0) this.warnOfLoss();
    return posts.slice(lastDropped + 1);
  }

  private boardIn(reading: StorageReading): Stored {
    const board = this.parse(boardSchema, reading) ?? { changes: [] };
    return { ...board, changes: board.changes.filter(({ endsAt }) => endsAt > reading.now) };
  }

  private postsIn(reading: StorageReading): Post[] {
    return (this.parse(postsSchema, reading) ?? []).filter(
      ({ at }) => Math.abs(reading.now - at) < POST_KEPT_MS,
    );
  }

  private parse<T>(schema: z.ZodType<T>, { value }: StorageReading): T | undefined {
    if (!value) return undefined;
    const { data } = schema.safeParse(fromJson(Buffer.from(value).toString()));
    if (!data)
      this.warnings.once('Ignoring live changes or messages in the storage that this version cannot read');
    return data;
  }

  private warnOfLoss(): void {
    this.warnings.once(
      'Refreshes or blocks come too fast for all to be announced. Other replicas may learn of some late',
    );
  }
}

/** In this order when sorted. */
const boardKey = ({ prefix }: BackendLink): string => `${prefix}board`;
const postsKey = ({ prefix }: BackendLink): string => `${prefix}posts`;

function boardWrite(key: string, board: Stored, now: number): StorageWrite {
  const expiresAt = Math.max(now + POST_KEPT_MS, ...board.changes.map(({ endsAt }) => endsAt));
  return {
    key,
    value: Buffer.from(toJson(board)),
    expiresAt: Math.ceil(expiresAt),
  };
}
