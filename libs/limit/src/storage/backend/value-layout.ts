// How a key's state is stored, in Redis and in any backend. Every number is a little-endian double.

/** Every value begins with `spent`, `extra`, `at` and `blocked`. That is all of a bucket or a fixed or sliding window. */
export const STATE_BYTES = 32;
/** A test's time stands still while the storage's runs on. */
export const TEST_SLACK_MS = 600_000;

/** A calendar window keeps this many of the other writers' entries, and more of them for a day. */
export const [FEWEST_ENTRIES, MOST_ENTRIES] = [8, 256];
export const ENTRY_KEPT_MS = 86_400_000;
/** Stands for the writer in a calendar window's first entry, if that holds the time of the last reset. */
export const RESET_MARK = -1;
/**
 * Stands for the writer in the next entry, `from, spent, until`: the count during the longest recent pause between two
 * writes. A reset that arrives late, and is no older than `from`, undoes that much.
 */
export const PAUSE_MARK = -2;
/** After this long a shorter pause takes its place. */
export const PAUSE_KEPT_MS = 600_000;

export function toNumbers(value: Uint8Array): number[] {
  const bytes = new DataView(value.buffer, value.byteOffset, value.length);
  const numbers = [];
  for (let offset = 0; offset + 8 <= value.length; offset += 8) numbers.push(bytes.getFloat64(offset, true));
  return numbers;
}

export function toBytes(numbers: readonly number[]): Buffer {
  const bytes = Buffer.allocUnsafe(numbers.length * 8);
  for (let i = 0; i < numbers.length; i++) bytes.writeDoubleLE(numbers[i], i * 8);
  return bytes;
}

/** A list in rows of `size`. */
export const rowsOf = (numbers: readonly number[], size: number): number[][] =>
  Array.from({ length: numbers.length / size }, (_, row) => numbers.slice(row * size, (row + 1) * size));
