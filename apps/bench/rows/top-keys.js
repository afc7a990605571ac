import { local, race } from './kinds.js';

const UNTRACKED = 'the same limit without trackKeys';
const limit = 100_000_000;

// prettier-ignore
export const races = [
  race('top-keys/many', 'With trackKeys, in memory, 10,000 keys', 'CPU second', 'top-keys',
    { ...local, keys: 10_000, limit },
    [UNTRACKED]),
  race('top-keys/flood', 'With trackKeys, refusing a flood on 100 keys', 'CPU second', 'top-keys',
    { ...local, keys: 100, limit: 10 },
    [UNTRACKED]),
];
