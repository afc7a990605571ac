import { showBadKey } from '../../log.js';
import { storedKey, wellFormed } from '../../storage/stored-key.js';

const LONGEST_BYTES = 128;

/**
 * A circuit's key as it is kept: itself, or its SHA-256 if it is long. Reading a key twice changes nothing, so a key
 * from an event or from `openKeys` finds its circuit. `undefined`, `null` and `''` mean no key.
 */
export function readCircuitKey(key: unknown): string | undefined {
  if (key === undefined || key === null || key === '') return undefined;
  if (typeof key === 'number') return String(key);
  if (typeof key === 'string')
    return Buffer.byteLength(key) > LONGEST_BYTES ? storedKey(key) : wellFormed(key);
  throw new TypeError(`A circuit's key must be a string or a number, but is ${showBadKey(key)}`);
}
