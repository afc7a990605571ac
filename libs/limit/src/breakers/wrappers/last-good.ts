import { isResponse } from '../call/responses.js';
import { IGNORED, SUBSTITUTE, SUCCESS, type Verdict } from '../failures/verdict.js';
import { resultsOf, shareOf } from './sharing.js';
import { Wrapper } from './wrapper.js';

const REPLACED = new DOMException('An earlier result has taken the place of this one', 'AbortError');

/** Keeps each key's last good result, and gives it in place of a failure or a refusal. */
export class LastGood extends Wrapper {
  private hasGiven = false;

  override next(value: unknown, verdict: Verdict): void {
    const { call, hasGiven } = this;
    if (verdict !== SUCCESS && this.giveStale(value)) return;
    this.hasGiven = true;
    const share = shareOf(call, value);
    const isGood = !hasGiven && share && (!isResponse(value) || value.ok);
    const { clock } = call.breaker.runtime;
    if (verdict === SUCCESS) {
      // The first of several values is no result, and a 404 says that the old one no longer holds.
      if (isGood) resultsOf(call).keep(call.resultKey!, share, clock.now(), call.policy.lastGood!);
      else if (!isResponse(value) || value.status >= 400) resultsOf(call).drop(call.resultKey!);
    }
    super.next(share ? share() : value, verdict);
  }

  override error(error: unknown, verdict: Verdict): void {
    const { call } = this;
    if (verdict === IGNORED && this.hasRun) resultsOf(call).drop(call.resultKey!);
    if (verdict.gives !== 'fallback' || !this.giveStale(error)) super.error(error, verdict);
  }

  private giveStale(failure: unknown): boolean {
    const { breaker, partition, policy, resultKey } = this.call;
    const since = breaker.runtime.clock.now() - policy.lastGood!.for;
    const share = this.hasGiven ? undefined : resultsOf(this.call).recall(resultKey!, since);
    if (!share) return false;
    this.inner.leave(REPLACED);
    breaker.announce(partition, 'stale', { error: failure });
    this.receiver.next(share(), SUBSTITUTE);
    this.receiver.complete();
    return true;
  }
}
