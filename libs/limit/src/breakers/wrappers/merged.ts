import { AsyncResource } from 'node:async_hooks';
import type { Call, Layer, Receiver } from '../call/call.js';
import { shareOf } from '../call/responses.js';
import type { Verdict } from '../failures/verdict.js';
import { attemptsOf } from '../retry/attempts.js';

/** One caller's part in the call that all with its result key share. */
export class Merged implements Layer {
  receiver!: Receiver;
  readonly context = new AsyncResource('LimitCall');
  private shared: SharedCall | undefined = undefined;

  constructor(private readonly call: Call) {}

  start(receiver: Receiver): void {
    const { call } = this;
    this.receiver = receiver;
    if (call.isGivenUp) return;
    const running = (call.policy.results ?? call.breaker.results).running as Map<string, SharedCall>;
    const shared = running.get(call.resultKey!);
    if (!shared) return this.lead(running);
    this.join(shared);
    call.announce('merged');
  }

  leave(reason: unknown): void {
    this.shared?.remove(this, reason);
  }

  /** Starts a call, which others can join if they are to find it in `running`. */
  lead(running?: Map<string, SharedCall>): void {
    this.call.breaker.runtime.requests.run(undefined, () => {
      const shared = new SharedCall(this.call.detached(), running);
      this.join(shared);
      shared.attempts.start(shared);
    });
  }

  private join(shared: SharedCall): void {
    this.shared = shared;
    this.call.servedBy = shared.call;
    shared.members.add(this);
  }
}

/** A call with several receivers. More can join until its first value, and it is given up when the last has left. */
class SharedCall implements Receiver {
  readonly members = new Set<Merged>();
  readonly attempts: Layer;

  constructor(
    readonly call: Call,
    private readonly running: Map<string, SharedCall> | undefined,
  ) {
    this.attempts = attemptsOf(call);
    running?.set(call.resultKey!, this);
  }

  remove(member: Merged, reason: unknown): void {
    if (!this.members.delete(member) || this.members.size > 0) return;
    this.close();
    this.attempts.leave(reason);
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
    this.tell((receiver) => receiver.complete());
  }

  error(error: unknown, verdict: Verdict): void {
    this.tell((receiver) => receiver.error(error, verdict));
  }

  private tell(news: (receiver: Receiver) => void): void {
    this.close();
    for (const { context, receiver } of this.members) context.runInAsyncScope(news, undefined, receiver);
  }

  /** Lets no more join. Gives whether any could until now. */
  private close(): boolean {
    const { running, call } = this;
    return running?.get(call.resultKey!) === this && running.delete(call.resultKey!);
  }
}
