import { from, isObservable, mergeMap, type Observable, of } from 'rxjs';
import { isStrangers } from '../../context/request-context.js';
import { isTimeout } from '../failures/judge.js';

/** Of a value or an Observable, or of a promise of either. */
export const streamOf = (source: unknown): Observable<unknown> =>
  isObservable(source)
    ? source
    : from(Promise.resolve(source)).pipe(mergeMap((value) => (isObservable(value) ? value : of(value))));

/** Every subscription ends by unsubscribing, so the reason is made once. */
const UNSUBSCRIBED = new DOMException('The subscriber has unsubscribed', 'AbortError');

/** Unsubscribing carries no reason. While one call unsubscribes, this tells the calls within it why. */
let outerReason: unknown;

export const reasonToUnsubscribe = (): unknown =>
  isTimeout(outerReason) || isStrangers(outerReason) ? outerReason : UNSUBSCRIBED;

export function unsubscribeFor(reason: unknown, unsubscribe: () => void): void {
  const before = outerReason;
  outerReason = reason;
  try {
    unsubscribe();
  } finally {
    outerReason = before;
  }
}
