import { randomUUID } from 'node:crypto';
import { BehaviorSubject, NEVER, Observable, switchMap } from 'rxjs';
import { z } from 'zod';
import { show } from '../log.js';
import { fromJson, MessageBus, type Responder, toJson } from '../storage/message-bus.js';
import type { Connection } from './connection/connection.js';
import { Script } from './connection/script.js';
import type { SharedState } from './fleet/shared-state.js';

const REPLY_TIMEOUT_MS = 1000;
const PUBLISH = new Script(`return redis.call('PUBLISH', ARGV[1], ARGV[2])`);

const questionSchema = z.object({ from: z.uuid(), id: z.number(), question: z.unknown() });
const replySchema = z.object({ id: z.number(), answers: z.array(z.unknown()) });

/** The replies to one question. They can come before Redis has said how many to expect. */
interface Poll {
  readonly replies: unknown[][];
  expected: number;
  end(): void;
}

/** Carries messages between the replicas of a namespace. A topic is a channel, and each asker has one for its replies. */
export class RedisBus extends MessageBus {
  private readonly id = randomUUID();
  // Listeners outlast a connection, as an app listens before its storage starts. A # field shows no password.
  readonly #state$ = new BehaviorSubject<SharedState | undefined>(undefined);
  /** One reply carries the answers of all the apps that share this storage, though each of them hears the question. */
  private lastAnswered = '';
  /** By the question's id. */
  private readonly polls = new Map<number, Poll>();
  private lastId = 0;

  /** Messages are sent through the node that holds this state. */
  open(state: SharedState): void {
    this.#state$.next(state);
  }

  /** Resolves once this replica hears the topics that it listens to or answers, or is known not to. */
  async ready(): Promise<void> {
    await this.#state$.value?.connection.pubSub.settled();
  }

  close(): void {
    this.#state$.next(undefined);
    for (const poll of this.polls.values()) poll.end();
  }

  override listen(topic: string): Observable<unknown> {
    return this.#state$.pipe(switchMap((state) => (state ? messagesOn(state.connection, topic) : NEVER)));
  }

  override send(topic: string, message: unknown): void {
    void this.publish(topic, message);
  }

  override answer(topic: string, responder: Responder): () => void {
    const questions = this.listen(`ask:${topic}`).subscribe((message) => this.reply(topic, message));
    questions.add(super.answer(topic, responder));
    return () => questions.unsubscribe();
  }

  override async ask(topic: string, question: unknown): Promise<unknown[]> {
    const own = this.ownAnswers(topic, question);
    const clock = this.#state$.value?.connection.clock;
    if (!clock) return own;
    const id = ++this.lastId;
    const replies: unknown[][] = [];
    const ended = new Promise<void>((end) => this.polls.set(id, { replies, expected: Infinity, end }));
    // From the first question on, so that a replica that never asks has no channel for replies.
    if (id === 1) this.listen(`replies:${this.id}`).subscribe((message) => this.collect(message));
    void this.ready()
      .then(() => this.publish(`ask:${topic}`, { from: this.id, id, question }))
      .then((receivers) => this.update(id, (poll) => (poll.expected = receivers)));

    await clock.awaitUntil(clock.now() + REPLY_TIMEOUT_MS, ended);
    this.polls.delete(id);
    return [...own, ...replies.flat()];
  }

  /** Gives how many processes received it: 0 during an outage, and no bound in a Cluster, whose nodes count only their own. */
  private async publish(topic: string, message: unknown): Promise<number> {
    const state = this.#state$.value;
    if (!state) return 0;
    return state.run(PUBLISH, [], [state.connection.prefix + topic, toJson(message)]).then(
      (receivers) => (state.connection.isCluster ? Infinity : Number(receivers)),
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
    if (from === this.id) this.collect({ id, answers: [] });
    else this.send(`replies:${from}`, { id, answers: this.ownAnswers(topic, question) });
  }

  private collect(message: unknown): void {
    const { data } = replySchema.safeParse(message);
    if (data) this.update(data.id, ({ replies }) => replies.push(data.answers));
  }

  private update(id: number, change: (poll: Poll) => void): void {
    const poll = this.polls.get(id);
    if (!poll) return;
    change(poll);
    if (poll.replies.length >= poll.expected) poll.end();
  }
}

function messagesOn({ pubSub, prefix, warnings }: Connection, topic: string): Observable<unknown> {
  return new Observable((listener) =>
    pubSub.subscribe([prefix + topic], {
      message: (channel, text) => {
        const message = fromJson(text);
        if (message !== undefined) listener.next(message);
        else warnings.once(`Ignoring messages on ${show(channel)} that this version cannot read`);
      },
    }),
  );
}
