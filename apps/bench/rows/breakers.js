import { local, race } from './kinds.js';

// prettier-ignore
export const races = [
  race('breaker/closed', 'Breaker, closed, no timeout', 'CPU second', 'breakers',
    { ...local, timeout: false },
    ['cockatiel', 'opossum']),
  race('breaker/timeout', 'Breaker, closed, with a timeout', 'CPU second', 'breakers',
    { ...local, timeout: 30_000 },
    ['opossum']),
  race('breaker/open', 'Breaker, open and refusing', 'CPU second', 'breakers',
    { ...local, perTick: 500, timeout: false, open: true },
    ['cockatiel']),
  race('breaker/retry', 'An `execute` with a retry that is not needed', 'CPU second', 'breakers',
    { ...local, timeout: 30_000, through: 'retry' },
    ['a plain execute']),
  race('breaker/retry-bare', 'The same with no timeout', 'CPU second', 'breakers',
    { ...local, timeout: false, through: 'retry' },
    ['a plain execute']),
  race('breaker/pace', 'A `@Pace` call that need not wait', 'CPU second', 'breakers',
    { ...local, through: 'pace' },
    ['a bare take']),
];
