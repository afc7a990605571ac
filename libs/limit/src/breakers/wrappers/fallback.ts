import { AsyncResource } from 'node:async_hooks';
import { defer, finalize, isObservable, lastValueFrom, Subject, takeUntil } from 'rxjs';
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
    const { breaker, work, isCancelled } = this.call;
    // Nothing starts for a caller that is being cancelled.
    if (isCancelled || this.hasLeft) return;
    const hasRoom = !breaker.enforces || breaker.fallbacksInFlight < breaker.settings.maxConcurrentFallbacks;
    if (verdict.gives === 'fallback' && hasRoom && work.canFallBack?.(error) !== false)
      this.context.runInAsyncScope(() => this.answer(error));
    else super.error(error, verdict);
  }

  private answer(error: unknown): void {
    const { breaker, work, streamOf } = this.call;
    this.left = new Subject();
    this.call.announce('fallback', { error });
    if (this.hasLeft) return;
    breaker.fallbacksInFlight++;
    const release = (): number => breaker.fallbacksInFlight--;
    // A promise cannot be stopped, so it keeps its place to its end.
    const answer = streamOf
      ? defer(() => streamOf(work.fallback!(error))).pipe(finalize(release))
      : defer(() => this.valueFor(error).finally(release));
    answer.pipe(takeUntil(this.left)).subscribe({
      next: (value) => this.receiver.next(value, SUBSTITUTE),
      complete: () => this.hasLeft || this.receiver.complete(),
      error: (thrown) => this.receiver.error(this.call.servedBy.correct(thrown), IGNORED),
    });
  }

  private async valueFor(error: unknown): Promise<unknown> {
    const value = await this.call.work.fallback!(error);
    if (this.call.policy.kind !== 'last-value' || !isObservable(value)) return value;
    return this.hasLeft || lastValueFrom(value.pipe(takeUntil(this.left!)), { defaultValue: undefined });
  }
}
