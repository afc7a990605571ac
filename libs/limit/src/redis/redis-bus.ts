import { randomUUID } from 'node:crypto';
import { BehaviorSubject, NEVER, Observable, switchMap } from 'rxjs';
import { z } from 'zod';
import { show, Warnings } from '../log.js';
import { fromJson, MessageBus, type Responder, toJson } from '../storage/message-bus.js';
import { Clock } from '../time/clock.js';
import type { Connection } from './connection/connection.js';
import { Script } from './connection/script.js';

const REPLY_TIMEOUT_MS = 1000;
const PUBLISH = new Script(`return redis.call('PUBLISH', ARGV[1], ARGV[2])`);

/** Sends a script to the node that holds the shared state. */
type Run = (script: Script, args: string[]) => Promise<unknown>;

const questionSchema = z.object({ from: z.uuid(), id: z.number(), question: z.unknown() });
const replySchema = z.object({ id: z.number(), answers: z.array(z.unknown()) });

/** Carries messages between the replicas of a namespace. A topic is a channel, and each asker has one for its replies. */
export class RedisBus extends MessageBus {
  private readonly id = randomUUID();
  // Listeners outlast a connection, as an app listens before its storage starts. A # field shows no password.
  readonly #redis$ = new BehaviorSubject<{ connection: Connection; run: Run } | undefined>(undefined);
  private readonly warnings = new Warnings();
  /** Real time, whatever the app's clock. */
  private readonly clock = new Clock();
  /** One reply carries the answers of all the apps that share this storage, though each of them hears the question. */
  private lastAnswered = '';
  /** By the question's id. */
  private readonly polls = new Map<number, Poll>();
  private lastId = 0;

  open(connection: Connection, run: Run): void {
    this.#redis$.next({ connection, run });
  }

  /** Resolves once this replica hears the topics that it listens to or answers, or is known not to. */
  async ready(): Promise<void> {
    await this.#redis$.value?.connection.subscribed();
  }

  close(): void {
    this.#redis$.next(undefined);
    for (const poll of this.polls.values()) poll.end();
  }

  override listen(topic: string): Observable<unknown> {
    return this.#redis$.pipe(
      switchMap((redis) => (redis ? this.messagesOn(redis.connection, topic) : NEVER)),
    );
  }

  override send(topic: string, message: unknown): void {
    void this.publish(topic, message);
  }

  override answer(topic: string, responder: Responder): () => void {
    const remove = super.answer(topic, responder);
    const questions = this.listen(`ask:${topic}`).subscribe((message) => this.reply(topic, message));
    return () => {
      remove();
      questions.unsubscribe();
    };
  }

  override async ask(topic: string, question: unknown): Promise<unknown[]> {
    const id = ++this.lastId;
    const poll = new Poll(this.ownAnswers(topic, question));
    const timer = this.clock.setTimer(this.clock.now() + REPLY_TIMEOUT_MS, poll.end, true);
    this.polls.set(id, poll);
    // From the first question on, so that a replica that never asks has no channel for replies.
    if (id === 1) this.listen(`replies:${this.id}`).subscribe((message) => this.collect(message));
    void this.ready()
      .then(() => this.publish(`ask:${topic}`, { from: this.id, id, question }))
      .then((receivers) => poll.expect(receivers ?? Infinity));

    await poll.ended;
    this.polls.delete(id);
    this.clock.clearTimer(timer);
    return poll.answers;
  }

  private messagesOn(connection: Connection, topic: string): Observable<unknown> {
    return new Observable((listener) =>
      connection.subscribe([connection.prefix + topic], {
        message: (channel, text) => {
          const message = fromJson(text);
          if (message !== undefined) listener.next(message);
          else this.warnings.once(`Ignoring messages on ${show(channel)} that this version cannot read`);
        },
      }),
    );
  }

  /** Gives how many processes received it: 0 during an outage, and `undefined` in a Cluster, whose nodes count only their own. */
  private async publish(topic: string, message: unknown): Promise<number | undefined> {
    if (!this.#redis$.value) return 0;
    const { connection, run } = this.#redis$.value;
    return run(PUBLISH, [connection.prefix + topic, toJson(message)]).then(
      (receivers) => (connection.isCluster ? undefined : Number(receivers)),
      () => 0,
    );
  }

  private reply(topic: string, message: unknown): void {
    const { data } = questionSchema.safeParse(message);
    if (!data) return;
    const { from, id, question } = data;
    if (this.lastAnswered === `${from} ${id}`) return;
    this.lastAnswered = `${from} ${id}`;
    // Redis counts the asker among the receivers, but its own answers are in already.
    if (from === this.id) this.polls.get(id)?.add([]);
    else this.send(`replies:${from}`, { id, answers: this.ownAnswers(topic, question) });
  }

  private collect(message: unknown): void {
    const { data } = replySchema.safeParse(message);
    if (data) this.polls.get(data.id)?.add(data.answers);
  }
}

/** The replies to one question. They can come before Redis has said how many to expect. */
class Poll {
  end!: () => void;
  readonly ended = new Promise<void>((resolve) => (this.end = resolve));
  private replies = 0;
  private expected = Infinity;

  constructor(readonly answers: unknown[]) {}

  add(answers: readonly unknown[]): void {
    this.answers.push(...answers);
    if (++this.replies >= this.expected) this.end();
  }

  expect(replies: number): void {
    this.expected = replies;
    if (this.replies >= replies) this.end();
  }
}
