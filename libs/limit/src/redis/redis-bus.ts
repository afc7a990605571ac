import { randomUUID } from 'node:crypto';
import type { Observable, Subscription } from 'rxjs';
import { z } from 'zod';
import { type MessageBus, type Responder, Responders } from '../storage/message-bus.js';
import { Clock } from '../time/clock.js';
import { Channels, type Run } from './channels.js';
import type { Connection } from './connection/connection.js';

const REPLY_TIMEOUT_MS = 1000;

const questionSchema = z.object({ from: z.uuid(), id: z.number(), question: z.unknown() });
const replySchema = z.object({ id: z.number(), answers: z.array(z.unknown()) });

/** Carries messages between the replicas of a namespace. A topic is a channel, and each asker has one for its replies. */
export class RedisBus implements MessageBus {
  private readonly id = randomUUID();
  private readonly channels = new Channels();
  private readonly responders = new Responders();
  /** Real time, whatever the app's clock. */
  private readonly clock = new Clock();
  /** By topic. One reply carries the answers of all the apps that share this storage. */
  private readonly questions = new Map<string, Subscription>();
  /** By the question's id. */
  private readonly polls = new Map<number, Poll>();
  private lastId = 0;

  open(connection: Connection, run: Run): void {
    this.channels.open(connection, run);
  }

  /** Resolves once this replica hears the topics that it listens to or answers, or is known not to. */
  ready(): Promise<void> {
    return this.channels.settled();
  }

  close(): void {
    this.channels.close();
    for (const poll of this.polls.values()) poll.end();
  }

  listen(topic: string): Observable<unknown> {
    return this.channels.listen(topic);
  }

  send(topic: string, message: unknown): void {
    void this.channels.publish(topic, message);
  }

  answer(topic: string, responder: Responder): () => void {
    const remove = this.responders.add(topic, responder);
    if (!this.questions.has(topic)) {
      const subscription = this.listen(`ask:${topic}`).subscribe((message) => this.reply(topic, message));
      this.questions.set(topic, subscription);
    }
    return () => {
      remove();
      if (this.responders.has(topic)) return;
      this.questions.get(topic)?.unsubscribe();
      this.questions.delete(topic);
    };
  }

  async ask(topic: string, question: unknown): Promise<unknown[]> {
    const id = ++this.lastId;
    const poll = new Poll(this.responders.answersTo(topic, question));
    const timer = this.clock.setTimer(this.clock.now() + REPLY_TIMEOUT_MS, poll.end, true);
    this.polls.set(id, poll);
    // From the first question on, so that a replica that never asks has no channel for replies.
    if (id === 1) this.listen(`replies:${this.id}`).subscribe((message) => this.collect(message));
    void this.ready()
      .then(() => this.channels.publish(`ask:${topic}`, { from: this.id, id, question }))
      .then((receivers) => poll.expect(receivers ?? Infinity));

    await poll.ended;
    this.polls.delete(id);
    this.clock.clearTimer(timer);
    return poll.answers;
  }

  private reply(topic: string, message: unknown): void {
    const { data } = questionSchema.safeParse(message);
    if (!data) return;
    const { from, id, question } = data;
    // Redis counts the asker among the receivers, but its own answers are in already.
    if (from === this.id) this.polls.get(id)?.add([]);
    else this.send(`replies:${from}`, { id, answers: this.responders.answersTo(topic, question) });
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
