import { gauge, growth, local } from './kinds.js';

// prettier-ignore
export const growths = [
  growth('growth/breakers', 'A call through a breaker on Redis, by number of breakers', 'breakers',
    { ...local, timeout: 30_000, onRedis: true }, 'breakers', [20, 200]),
];

// prettier-ignore
export const gauges = [
  gauge('growth/chatter', 'Load on Redis from breakers that each get ten calls a second', 'commands a second', 'chatter',
    [20, 200].map((breakers) => ({ label: `${breakers} breakers`, load: { breakers } }))),
];
