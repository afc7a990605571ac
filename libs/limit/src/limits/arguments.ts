import { isUnset } from '../config/literal.js';
import { isOff, millisecondsOf, numberOf } from '../config/values.js';
import { show, showBadKey } from '../log.js';

// Checks of what callers pass with each call. They skip the schemas, which would cost more than the decision.

export function readKey(key: unknown): string {
  if (typeof key === 'string' && key !== '') return key;
  if (Number.isFinite(key) || typeof key === 'bigint') return String(key);
  throw new TypeError(
    `A limit's key must be a number or a string that is not empty, but is ${showBadKey(key)}`,
  );
}

export function readCost(cost: unknown): number {
  const number = numberOf(cost);
  if (number >= 0 && number <= Number.MAX_SAFE_INTEGER) return number;
  throw new RangeError(`A cost must be a number from 0 to 2^53 - 1, but is ${show(cost)}`);
}

export function readMaxWait(maxWait: unknown): number | undefined {
  if (isUnset(maxWait)) return undefined;
  const milliseconds = isOff(maxWait) ? 0 : millisecondsOf(maxWait);
  if (!Number.isNaN(milliseconds)) return Math.max(0, milliseconds);
  throw new RangeError(`maxWait must be milliseconds or text such as '250ms', but is ${show(maxWait)}`);
}
