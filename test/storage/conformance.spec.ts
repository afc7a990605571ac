import { Logger } from '@nestjs/common';
import { SharedStorage } from 'nestjs-limit/storage';
import { storageConformance } from 'nestjs-limit/testing';
import { mapBackend } from './map-backend.js';
import { useStorages } from './storages.js';

Logger.overrideLogger(false);

describe.each(Object.entries(useStorages()))('%s', (_, makeStorage) => {
  for (const { name, run } of storageConformance((namespace) => makeStorage(undefined, namespace)))
    test(name, run);
});

const altering = (alter) => {
  const backend = mapBackend();
  return { kind: 'faulty', update: (keys, change) => backend.update(...alter(keys, change)) };
};

test.each([
  ['is not atomic', () => mapBackend({ isAtomic: false }), 'race for one key', 'not atomic'],
  ['is not atomic for new keys', () => mapBackend({ isAtomic: false }), 'race for a new key', 'not atomic'],
  [
    'gives the time in seconds',
    () => altering((keys, change) => [keys, (values, now) => change(values, now / 1000)]),
    'tells the time',
    'which is not now',
  ],
  [
    'deletes nothing',
    () =>
      altering((keys, change) => [keys, (values, now) => change(values, now).filter(({ value }) => value)]),
    'forgets a key',
    'did not delete',
  ],
])('a backend that %s fails', async (_, makeBackend, title, message) => {
  const backend = makeBackend();
  const checks = storageConformance((namespace) => new SharedStorage(backend, { namespace }));
  await expect(checks.find(({ name }) => name.includes(title))!.run()).rejects.toThrow(message);
});
