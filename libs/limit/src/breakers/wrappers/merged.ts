import { AsyncResource } from 'node:async_hooks';
import type { Layer, Receiver } from '../call/layer.js';
import { type CallSetup, isGivenUp } from '../call/work.js';
import { type Member, SharedCall } from './shared-call.js';
import { resultsOf, shareOf } from './sharing.js';

/** One caller's part in the call that all with its result key share. */
export class Merged implements Layer, Member {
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

  leave(reason: unknown): void {
    this.shared?.remove(this, reason);
  }

  /** Starts a call, which others can join if they are to find it in `running`. It belongs to no caller or request. */
  lead(running?: Map<string, SharedCall>): void {
    const call = { ...this.call, signal: undefined, request: undefined, deadlineAt: Infinity };
    call.breaker.runtime.requests.run(undefined, () => {
      const key = call.resultKey!;
      const shared = new SharedCall(this.newCall(call), (value) => shareOf(call, value), key, running);
      this.shared = shared;
      shared.members.add(this);
      running?.set(key, shared);
      shared.inner.start(shared);
    });
  }
}
