import { local, race } from './kinds.js';

// prettier-ignore
export const races = [
  race('breaker/closed', 'Breaker, closed, no timeout', 'CPU second', 'breakers',
    { ...local, timeout: false },
    { cockatiel: 1, opossum: 2.5 }),
  race('breaker/timeout', 'Breaker, closed, with a timeout', 'CPU second', 'breakers',
    { ...local, timeout: 30_000 },
    { opossum: 2 }),
  race('breaker/open', 'Breaker, open and refusing', 'CPU second', 'breakers',
    { ...local, perTick: 500, timeout: false, open: true },
    { cockatiel: 3 }),
];
