import { createHash } from 'node:crypto';
import { value } from '../config/values.js';
import type { KeyRef } from './operation.js';

const LONGEST_BYTES = 128;
const HASH_MARK = '#';
const LONE_SURROGATE = /\p{Surrogate}/u;

/** A client's key as it is stored: itself, or its SHA-256 if it is long or could be taken for another. */
export function storedKey(key: string): string {
  // A UTF-16 unit is at most three bytes, so most keys need no measuring.
  const fits = key.length * 3 <= LONGEST_BYTES || Buffer.byteLength(key) <= LONGEST_BYTES;
  return fits && !key.startsWith(HASH_MARK) ? key : hashed(key);
}

/** UTF-8 turns every lone surrogate into the same character, so text that has one is hashed before it is sent. */
export const wellFormed = (text: string): string => (LONE_SURROGATE.test(text) ? hashed(text) : text);

function hashed(text: string): string {
  const isMalformed = LONE_SURROGATE.test(text);
  const digest = createHash('sha256').update(text, isMalformed ? 'utf16le' : 'utf8');
  return HASH_MARK.repeat(isMalformed ? 2 : 1) + digest.digest('hex');
}

/** V8 makes no slice or rope shorter than this. */
const SHORTEST_SLICE = 13;

/** Text to be kept beyond a request. A slice, such as `trim()` gives, would keep the whole of its source alive. */
export const ownCopy = (text: string): string =>
  text.length < SHORTEST_SLICE ? text : structuredClone(text);

export const ownRef = ({ rule, key }: KeyRef): KeyRef => ({ rule, key: ownCopy(key) });

/** Changes whenever a released key or value would be read differently. */
const FORMAT = 1;

/** The option of every shared storage. */
export const namespaceField = value(
  "the service's name, in a second argument such as (url, { namespace: 'orders' }); apps with the same one share their limits",
  (input) => (typeof input === 'string' ? input.trim() : undefined),
);

/** Begins every key and channel. The encoded namespace has no colon, so no two namespaces meet. */
export const prefixOf = (namespace: string): string =>
  `limit:${encodeURIComponent(wellFormed(namespace))}:${FORMAT}:`;
