import type { Waits } from '../../time/waits.js';
import type { Answer } from '../claim.js';

/** One caller, through all its waits. They reject if it leaves or the app closes, and end early if it is refused. */
export class WaitingCaller {
  refusal: Answer | undefined = undefined;
  private interrupt: (() => void) | undefined = undefined;

  constructor(
    private readonly waits: Waits,
    private readonly signal: AbortSignal | undefined,
  ) {}

  /** As `Waits.hold`. `enlist` must not resume at once. */
  hold(policy: string, durationMs: number, enlist: (resume: () => void) => () => void): Promise<void> {
    if (this.refusal) return Promise.resolve();
    const enlistCaller = (resume: () => void): (() => void) => {
      const end = (then: () => void) => (): void => {
        this.interrupt = undefined;
        then();
      };
      const withdraw = end(enlist(end(resume)));
      this.interrupt = () => (withdraw(), resume());
      return withdraw;
    };
    return this.waits.hold(policy, this.signal, enlistCaller, durationMs);
  }

  refuse(refusal: Answer): void {
    this.refusal ??= refusal;
    this.interrupt?.();
  }

  throwIfGone(): void {
    this.signal?.throwIfAborted();
  }
}
