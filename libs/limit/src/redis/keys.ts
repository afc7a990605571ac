import type { KeyRef } from '../storage/operation.js';
import { wellFormed } from '../storage/stored-key.js';

/** Changes whenever a released key or value would be read differently. */
const FORMAT = 1;
const NEEDS_CARE = /[%{}\ud800-\udfff]/;

/** Begins every key and channel. The encoded namespace has no colon, so no two namespaces meet. */
export function prefixOf(keyPrefix: string, namespace: string): string {
  return `${keyPrefix}limit:${encodeURIComponent(wellFormed(namespace))}:${FORMAT}:`;
}

/** Braces are escaped, so that no client can pick its key's slot in a Cluster. */
export function redisKey(prefix: string, { rule, key }: KeyRef): string {
  const text = NEEDS_CARE.test(key) ? wellFormed(key).replace(/[%{}]/g, encodeURIComponent) : key;
  return `${prefix}${rule.id}:${text}`;
}
