import type { Waits } from '../../time/waits.js';
import type { Answer } from '../claim.js';

/** One caller, through all its waits. They reject if it leaves, if it fails or if the app closes, and end early if it is refused. */
export class WaitingCaller {
  refusal: Answer | undefined = undefined;
  private failure: Error | undefined = undefined;
  private interrupt: (() => void) | undefined = undefined;

  constructor(
    private readonly waits: Waits,
    private readonly signal: AbortSignal | undefined,
  ) {}

  /** As `Waits.hold`. `enlist` must not resume at once. */
  async hold(policy: string, durationMs: number, enlist: (resume: () => void) => () => void): Promise<void> {
    if (this.refusal) return;
    this.throwIfGone();
    const enlistCaller = (resume: () => void): (() => void) => {
      const end = (then: () => void) => (): void => {
        this.interrupt = undefined;
        then();
      };
      const withdraw = end(enlist(end(resume)));
      this.interrupt = () => (withdraw(), resume());
      return withdraw;
    };
    await this.waits.hold(policy, this.signal, enlistCaller, durationMs);
    if (this.failure) throw this.failure;
  }

  refuse(refusal: Answer): void {
    this.refusal ??= refusal;
    this.interrupt?.();
  }

  fail(error: Error): void {
    this.failure ??= error;
    this.interrupt?.();
  }

  throwIfGone(): void {
    if (this.failure) throw this.failure;
    this.signal?.throwIfAborted();
  }
}
