import { OURS, race } from './kinds.js';

const NONE = 'no protection';
const UNDER_PRESSURE = '@fastify/under-pressure';
const OVERLOAD_PROTECTION = 'overload-protection';

/** The loads of a row that is drawn as a curve, as multiples of capacity. */
const CURVE = [0.5, 1, 2, 3];
/** The load of the table, as a multiple of capacity. */
export const TABLE_LOAD = 3;

/**
 * Goodput under open-loop traffic. `mix` has each route's share of the requests, and the work that an answer counts for.
 * The routes are those of contenders/overload.js. The contenders of a row that `usesLittleCpu` run at the same time.
 */
const surge = (id, work, { loads = [TABLE_LOAD], harmless, usesLittleCpu, ...load }) => ({
  id,
  work,
  loads,
  harmless,
  usesLittleCpu,
  file: 'overload',
  entrants: [OURS, NONE, UNDER_PRESSURE, OVERLOAD_PROTECTION]
    .filter((name) => !(load.onExpress && name === UNDER_PRESSURE))
    .filter((name) => !load.isChain || name === OURS || name === NONE)
    .map((name) => ({ label: name, name, load })),
});

const only = (route) => [{ route, share: 1, work: 1 }];

/** Each period is requests a second, its length, and perhaps the time that a `slowing` route takes at each moment. */
const harmless = (id, work, { connections = 400, periods, ...load }) =>
  surge(id, work, { ...load, patienceMs: 5000, harmless: { connections, periods } });

// prettier-ignore
export const surges = [
  surge('overload/pool', 'A guard and a handler that query PostgreSQL',
    { mix: only('query'), loads: CURVE, onPostgres: true }),
  surge('overload/mixed', 'Cheap and costly queries, beside routes that make none',
    { mix: [
      { route: 'query', share: 0.7, work: 1 },
      { route: 'report', share: 0.1, work: 4 },
      { route: 'cached', share: 0.15, work: 0 },
      { route: 'remote', share: 0.05, work: 0 },
    ], patienceMs: 2000, onPostgres: true }),
  surge('overload/chain', 'An outer service that calls the first app three times',
    { mix: only('chain'), isChain: true, patienceMs: 2000, onPostgres: true }),
  surge('overload/cpu', 'Handlers that take 5 ms of CPU',
    { mix: only('cpu'), loads: CURVE }),
  surge('overload/express', 'The same, on Express',
    { mix: only('cpu'), onExpress: true }),
  surge('overload/connect', 'The same, with a new connection for each request',
    { mix: only('cpu'), newConnections: true }),
  surge('overload/bodies', 'The same, with 50 kB JSON bodies',
    { mix: only('cpu'), bodyBytes: 50_000 }),

  harmless('overload/slower', 'A dependency that slows from 0.1 to 2 s, with no queue',
    { mix: only('slowing'), usesLittleCpu: true,
      periods: [[30, 15_000, (at) => Math.min(Math.max(100 + 0.38 * (at - 4000), 100), 2000)]] }),
  harmless('overload/burst-pool', 'A second at three times the capacity of the pool',
    { mix: only('query'), onPostgres: true, usesLittleCpu: true, periods: [[20, 3000], [280, 1000], [20, 3000]] }),
  harmless('overload/burst-cpu', 'A burst of 400 requests that take 5 ms of CPU',
    { mix: only('cpu'), periods: [[20, 1000], [4000, 100], [20, 2500]] }),
  harmless('overload/middleware', 'Middleware of 3 ms, and a new connection for each request',
    { mix: only('cached'), middlewareMs: 3, newConnections: true, periods: [[150, 1500], [350, 1000], [150, 2500]] }),
];

// prettier-ignore
export const races = [
  race('overload/idle', 'Nest on Fastify, load shedding with nothing to shed', 'CPU second', 'overload',
    { inFlight: 64, keys: 1 },
    [NONE]),
];
