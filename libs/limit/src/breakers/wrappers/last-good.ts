import { isResponse, shareOf } from '../call/responses.js';
import { IGNORED, SUBSTITUTE, SUCCESS, type Verdict } from '../failures/verdict.js';
import { Wrapper } from './wrapper.js';

const REPLACED = new DOMException('An earlier result has taken the place of this one', 'AbortError');

/** Keeps each key's last good result, and gives it in place of a failure or a refusal. */
export class LastGood extends Wrapper {
  private readonly results = this.call.policy.results ?? this.call.breaker.results;
  private readonly key = this.call.resultKey!;
  private hasGiven = false;

  override next(value: unknown, verdict: Verdict): void {
    const { call, hasGiven } = this;
    if (verdict !== SUCCESS && this.giveStale(value)) return;
    this.hasGiven = true;
    const share = shareOf(call, value);
    if (verdict === SUCCESS) {
      const status = isResponse(value) ? value.status : (call.work.statusOf?.(value) ?? 200);
      // The first of several values is no result, a 304 says that the old one still holds, and a 404 that it does not.
      const isGood = !hasGiven && share && status < 300;
      if (isGood) this.results.keep(this.key, share, call.clock.now(), call.policy.lastGood!);
      else if (status < 300 || status >= 400) this.results.drop(this.key);
    }
    super.next(share ? share() : value, verdict);
  }

  override error(error: unknown, verdict: Verdict): void {
    if (verdict === IGNORED && this.call.servedBy.hasRun) this.results.drop(this.key);
    if (verdict.gives !== 'fallback' || !this.giveStale(error)) super.error(error, verdict);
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
