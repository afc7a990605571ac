import type { KeyRef } from '../storage/operation.js';
import { wellFormed } from '../storage/stored-key.js';

const NEEDS_CARE = /[%{}\ud800-\udfff]/;

/** Braces are escaped, so that no client can pick its key's slot in a Cluster. */
export function redisKey(prefix: string, { rule, key }: KeyRef): string {
  const text = NEEDS_CARE.test(key) ? wellFormed(key).replace(/[%{}]/g, encodeURIComponent) : key;
  return `${prefix}${rule.id}:${text}`;
}
