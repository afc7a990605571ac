import type { RequestContext } from '../../context/request-context.js';
import type { Runtime } from '../../runtime.js';
import type { Outcome } from '../../storage/outcome.js';
import type { Answer, Claim } from '../limit.js';

/** Whoever made some claims. The signal may be costly to make, so it is read only if there is a wait. */
export interface Caller {
  readonly signal?: AbortSignal | undefined;
  /** The request whose end is the end of any wait, if the code does not run in its context yet. */
  readonly request?: RequestContext | undefined;
  /** Whether it was admitted before, and only takes its slots again. That is counted only if it waits or is refused. */
  readonly isReturning?: boolean;
  /** Called when it begins to wait for a turn or a slot. */
  onHeld?(): void;
}

/** What a wait rejects with if a block refuses its caller meanwhile. */
export class TurnedAway implements Answer {
  constructor(
    readonly claim: Claim,
    readonly outcome: Outcome,
  ) {}
}

/** One caller, through all its waits. They reject if it leaves, if it is ended, or if the app closes. */
export class WaitingCaller {
  readonly stopFollowing: (() => void) | undefined;
  private readonly signal: AbortSignal | undefined;
  private ending: Error | TurnedAway | undefined;
  private interrupt: (() => void) | undefined = undefined;

  constructor(
    private readonly runtime: Runtime,
    caller: Caller,
  ) {
    this.signal = caller.signal;
    caller.onHeld?.();
    const request = caller.request ?? runtime.requests.current();
    this.stopFollowing = request?.onAbort((reason) => this.end(reason));
    this.ending = request?.abortReason;
  }

  /** As `Waits.hold`. `enlist` must not resume at once. */
  async hold(policy: string, durationMs: number, enlist: (resume: () => void) => () => void): Promise<void> {
    const enlistCaller = (resume: () => void): (() => void) => {
      const finish = (then: () => void) => (): void => {
        this.interrupt = undefined;
        then();
      };
      const withdraw = finish(enlist(finish(resume)));
      this.interrupt = () => {
        withdraw();
        resume();
      };
      return withdraw;
    };
    this.throwIfEnded();
    await this.runtime.waits.hold(policy, this.signal, enlistCaller, durationMs);
    this.throwIfEnded();
  }

  end(reason: Error | TurnedAway): void {
    this.ending ??= reason;
    this.interrupt?.();
  }

  throwIfEnded(): void {
    if (this.ending) throw this.ending;
    this.signal?.throwIfAborted();
  }
}
