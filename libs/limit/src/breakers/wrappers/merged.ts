import { AsyncResource } from 'node:async_hooks';
import type { Layer, Receiver } from '../call/layer.js';
import { type CallSetup, isGivenUp } from '../call/work.js';
import type { Verdict } from '../failures/verdict.js';
import { resultsOf, shareOf } from './results.js';

/** One caller's part in the call that all with its result key share. */
export class Merged implements Layer {
  receiver!: Receiver;
  readonly context = new AsyncResource('LimitCall');
  private shared: SharedCall | undefined = undefined;

  constructor(
    private readonly call: CallSetup,
    private readonly newCall: (call: CallSetup) => Layer,
  ) {}

  get hasRun(): boolean {
    return this.shared?.inner.hasRun ?? false;
  }

  start(receiver: Receiver): void {
    const { call } = this;
    this.receiver = receiver;
    if (isGivenUp(call)) return;
    const { running } = resultsOf(call);
    this.shared = running.get(call.resultKey!);
    if (!this.shared) return this.lead(running);
    this.shared.members.add(this);
    call.breaker.announce(call.partition, 'merged', {});
  }

  leave(reason: unknown, isStrangers?: boolean): void {
    this.shared?.remove(this, reason, isStrangers);
  }

  /** Starts a call, which others can join if they are to find it in `running`. It belongs to no caller or request. */
  lead(running?: Map<string, SharedCall>): void {
    const call = { ...this.call, signal: undefined, request: undefined, deadlineAt: Infinity };
    call.breaker.runtime.requests.run(undefined, () => {
      const shared = (this.shared = new SharedCall(call, this.newCall(call)));
      shared.members.add(this);
      running?.set(call.resultKey!, shared);
      shared.inner.start(shared);
    });
  }
}

/** A call with several receivers. More can join until its first value, and it is given up when the last has left. */
export class SharedCall implements Receiver {
  readonly members = new Set<Merged>();

  constructor(
    private readonly call: CallSetup,
    readonly inner: Layer,
  ) {}

  remove(member: Merged, reason: unknown, isStrangers?: boolean): void {
    if (!this.members.delete(member) || this.members.size > 0) return;
    this.close();
    this.inner.leave(reason, isStrangers);
  }

  next(value: unknown, verdict: Verdict): void {
    const isFirst = this.close();
    const share = shareOf(this.call, value);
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
    const { running } = resultsOf(this.call);
    const key = this.call.resultKey!;
    return running.get(key) === this && running.delete(key);
  }
}
