import { setImmediate } from 'node:timers/promises';

/** No more than the contract asks for. One that is not atomic lets others in between its read and its write. */
export function mapBackend({ isAtomic = true } = {}) {
  const rows = new Map();
  return {
    kind: 'map',
    async update(keys, change) {
      const values = keys.map((key) => rows.get(key));
      if (!isAtomic) await setImmediate();
      for (const { key, value } of change(values, Date.now())) rows.set(key, value);
    },
  };
}
