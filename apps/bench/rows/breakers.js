import { local, race } from './kinds.js';

// prettier-ignore
export const races = [
  race('breaker/closed', 'Breaker, closed, no timeout', 'CPU second', 'breakers',
    { ...local, timeout: false },
    { cockatiel: null, opossum: 1.3 }),
  race('breaker/timeout', 'Breaker, closed, with a timeout', 'CPU second', 'breakers',
    { ...local, timeout: 30_000 },
    { opossum: 1.3 }),
  race('breaker/open', 'Breaker, open and refusing', 'CPU second', 'breakers',
    { ...local, perTick: 500, timeout: false, open: true },
    { cockatiel: null }),
  race('breaker/retry', 'An `execute` with a retry that is not needed', 'CPU second', 'breakers',
    { ...local, timeout: 30_000, through: 'retry' },
    { 'a plain execute': null }),
  race('breaker/retry-bare', 'The same with no timeout', 'CPU second', 'breakers',
    { ...local, timeout: false, through: 'retry' },
    { 'a plain execute': null }),
  race('breaker/pace', 'A `@Pace` call that need not wait', 'CPU second', 'breakers',
    { ...local, through: 'pace' },
    { 'a bare take': null }),
];
