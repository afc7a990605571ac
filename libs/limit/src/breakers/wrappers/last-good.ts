import { isResponse, shareOf } from '../call/responses.js';
import { summarize } from '../failures/failure-summary.js';
import { IGNORED, SUBSTITUTE, SUCCESS, type Verdict } from '../failures/verdict.js';
import type { Share } from './results.js';
import { Wrapper } from './wrapper.js';

const REPLACED = new DOMException('An earlier result has taken the place of this one', 'AbortError');

/** Keeps each key's last good result, and gives it in place of a failure or a refusal. */
export class LastGood extends Wrapper {
  private readonly results = this.call.policy.results ?? this.call.breaker.results;
  private readonly key = this.call.resultKey!;
  private hasGiven = false;
  /** The first value, until it is known to be the only one. */
  private candidate: Share | undefined = undefined;
  private isGiving = false;

  override next(value: unknown, verdict: Verdict): void {
    const { call, hasGiven } = this;
    if (verdict !== SUCCESS && this.giveStale(value)) return;
    this.hasGiven = true;
    this.candidate = undefined;
    const share = shareOf(call, value);
    if (verdict === SUCCESS) {
      const status = isResponse(value) ? value.status : (call.work.statusOf?.(value) ?? 200);
      if (!hasGiven && share && status < 300) this.candidate = share;
      else this.outdate(status);
    }
    this.isGiving = true;
    super.next(share ? share() : value, verdict);
    this.isGiving = false;
  }

  override complete(): void {
    this.keep();
    super.complete();
  }

  /** A reader who leaves on getting a value, as `firstValueFrom` does, has had all that it asked for. */
  override leave(reason: unknown): void {
    if (this.isGiving) this.keep();
    super.leave(reason);
  }

  override error(error: unknown, verdict: Verdict): void {
    if (verdict === IGNORED && this.call.servedBy.hasRun) this.outdate(summarize(error).status);
    if (verdict.gives !== 'fallback' || !this.giveStale(error)) super.error(error, verdict);
  }

  private keep(): void {
    const { call, candidate } = this;
    if (candidate) this.results.keep(this.key, candidate, call.clock.now(), call.policy.lastGood!);
  }

  /** A 304 says that the old result still holds, and a 404 that it does not. */
  private outdate(status = 0): void {
    if (status < 300 || status >= 400) this.results.drop(this.key);
  }

  private giveStale(failure: unknown): boolean {
    const { call } = this;
    const share =
      !this.hasGiven && this.results.recall(this.key, call.clock.now() - call.policy.lastGood!.for);
    if (!share) return false;
    this.inner.leave(REPLACED);
    call.announce('stale', { error: failure });
    this.receiver.next(share(), SUBSTITUTE);
    this.receiver.complete();
    return true;
  }
}
