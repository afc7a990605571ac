import { AsyncResource } from 'node:async_hooks';
import {
  defer,
  finalize,
  from,
  isObservable,
  lastValueFrom,
  type Observable,
  Subject,
  takeUntil,
} from 'rxjs';
import { IGNORED, SUBSTITUTE, type Verdict } from '../failures/verdict.js';
import { Wrapper } from './wrapper.js';

/** Answers in place of a failure or a refusal, in the caller's async context. */
export class Fallback extends Wrapper {
  private readonly context = new AsyncResource('LimitCall');
  private hasLeft = false;
  private left: Subject<void> | undefined = undefined;

  override leave(reason: unknown): void {
    this.hasLeft = true;
    this.left?.next();
    super.leave(reason);
  }

  override error(error: unknown, verdict: Verdict): void {
    const { breaker, work, signal, request } = this.call;
    // Nothing starts for a caller that is being cancelled.
    if (signal?.aborted || request?.abortReason || this.hasLeft) return;
    if (verdict.gives === 'fallback' && breaker.hasRoomForFallback && work.canFallBack?.(error) !== false)
      this.context.runInAsyncScope(() => this.answer(error));
    else super.error(error, verdict);
  }

  private answer(error: unknown): void {
    const { breaker, partition, streamOf } = this.call;
    const left = (this.left = new Subject());
    breaker.announce(partition, 'fallback', { error });
    if (this.hasLeft) return;
    breaker.fallbacksInFlight++;
    const release = (): number => breaker.fallbacksInFlight--;
    const run = (): unknown => this.call.work.fallback!(error);
    // A promise cannot be stopped, so it keeps its place to its end.
    const answer: Observable<unknown> = streamOf
      ? defer(() => streamOf(run())).pipe(finalize(release))
      : defer(() => from(this.valueOfRun(run).finally(release)));
    answer.pipe(takeUntil(left)).subscribe({
      next: (value) => this.receiver.next(value, SUBSTITUTE),
      complete: () => this.hasLeft || this.receiver.complete(),
      error: (thrown) => this.receiver.error(thrown, IGNORED),
    });
  }

  private async valueOfRun(run: () => unknown): Promise<unknown> {
    const value = await run();
    if (this.call.policy.kind !== 'last-value' || !isObservable(value)) return value;
    return this.hasLeft || lastValueFrom(value.pipe(takeUntil(this.left!)), { defaultValue: undefined });
  }
}
