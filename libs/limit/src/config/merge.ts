import { asLiteral, isRecord } from './literal.js';
import { isUnset } from './values.js';

/** Two ways to write one setting: the later one displaces the other. */
const SYNONYMS = new Map([
  ['queue', 'maxWait'],
  ['maxWait', 'queue'],
]);

/** Lays `over` on `base` field by field. Lists and the `whole` fields replace; what is not set changes nothing. */
export function merge(base: unknown, over: unknown, whole: readonly string[] = []): unknown {
  if (isUnset(over)) return base;
  if (!isRecord(base) || !isRecord(over)) return over;
  const merged = new Map(Object.entries(asLiteral(base)));
  for (const [field, value] of Object.entries(asLiteral(over))) {
    if (isUnset(value)) continue;
    const synonym = SYNONYMS.get(field);
    if (synonym && !isRecord(value) && isUnset(over[synonym])) merged.delete(synonym);
    merged.set(field, whole.includes(field) ? value : merge(merged.get(field), value));
  }
  return Object.fromEntries(merged);
}
