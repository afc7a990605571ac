import type { AsyncResource } from 'node:async_hooks';
import type { Layer, Receiver } from '../call/layer.js';
import type { Verdict } from '../failures/verdict.js';

/** Gives a result to one more caller. */
export type Share = () => unknown;

/** One of a shared call's callers. */
export interface Member {
  readonly receiver: Receiver;
  readonly context: AsyncResource;
  /** Starts a call of its own. */
  lead(): void;
}

/** A call with several receivers. More can join until its first value, and it is given up when the last has left. */
export class SharedCall implements Receiver {
  readonly members = new Set<Member>();

  constructor(
    readonly inner: Layer,
    private readonly shareOf: (value: unknown) => Share | undefined,
    private readonly key: string,
    /** Where others find it, if they may join. */
    private readonly running: Map<string, SharedCall> | undefined,
  ) {}

  remove(member: Member, reason: unknown): void {
    if (!this.members.delete(member) || this.members.size > 0) return;
    this.close();
    this.inner.leave(reason);
  }

  next(value: unknown, verdict: Verdict): void {
    const isFirst = this.close();
    const share = this.shareOf(value);
    // Only one caller can read a stream, so the others make calls of their own.
    const others = share || !isFirst ? [] : [...this.members].slice(1);
    for (const member of others) this.members.delete(member);
    for (const member of others) member.context.runInAsyncScope(() => member.lead());
    this.tell((receiver) => receiver.next(share ? share() : value, verdict));
  }

  complete(): void {
    this.close();
    this.tell((receiver) => receiver.complete());
  }

  error(error: unknown, verdict: Verdict): void {
    this.close();
    this.tell((receiver) => receiver.error(error, verdict));
  }

  private tell(news: (receiver: Receiver) => void): void {
    for (const { context, receiver } of this.members) context.runInAsyncScope(news, undefined, receiver);
  }

  /** Lets no more join. Gives whether any could until now. */
  private close(): boolean {
    const { running, key } = this;
    return running?.get(key) === this && running.delete(key);
  }
}
