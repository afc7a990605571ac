import { gauge, growth, local } from './kinds.js';

// prettier-ignore
export const growths = [
  growth('growth/breakers', 'A call through a breaker on Redis, by number of breakers', 'breakers',
    { ...local, timeout: 30_000, onRedis: true }, 'breakers', [20, 200]),
];

const large = [{ load: { replicas: 30, breakers: 200 } }];

// prettier-ignore
export const gauges = [
  gauge('growth/chatter', 'Load on Redis from breakers that each get ten calls a second', 'commands a second', 'chatter',
    [20, 200].map((breakers) => ({ label: `${breakers} breakers`, load: { breakers } }))),
  gauge('fleet/redis-cpu', 'Load on Redis from 30 replicas with 200 healthy breakers in use', '% of a core', 'redisCpu', large),
  gauge('fleet/opening', 'Calls that a dead dependency takes from that fleet, with a minimumCalls of 20', 'calls', 'callsToOpen', large),
];
