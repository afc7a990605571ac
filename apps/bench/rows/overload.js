import { OURS, race } from './kinds.js';

const NONE = 'no protection';
const UNDER_PRESSURE = '@fastify/under-pressure';
const OVERLOAD_PROTECTION = 'overload-protection';

/** The loads of a row that is drawn as a curve, as multiples of capacity. */
const CURVE = [0.5, 0.7, 1, 2, 3, 4];
/** The load of the table, as a multiple of capacity. */
export const TABLE_LOAD = 3;

/**
 * Goodput under open-loop traffic. `mix` has each route's share of the requests, and the work that an answer counts for.
 * The routes are those of contenders/overload.js.
 */
const surge = (id, work, { loads = [TABLE_LOAD], ...load }) => ({
  id,
  work,
  loads,
  file: 'overload',
  entrants: [OURS, NONE, UNDER_PRESSURE, OVERLOAD_PROTECTION]
    .filter((name) => !(load.onExpress && name === UNDER_PRESSURE))
    .map((name) => ({ label: name, name, load })),
});

const only = (route) => [{ route, share: 1, work: 1 }];

// prettier-ignore
export const surges = [
  surge('overload/cpu', 'Handlers that take 5 ms of CPU',
    { mix: only('cpu'), loads: CURVE }),
  surge('overload/express', 'The same, on Express',
    { mix: only('cpu'), onExpress: true }),
  surge('overload/connect', 'The same, with a new connection for each request',
    { mix: only('cpu'), newConnections: true }),
  surge('overload/bodies', 'The same, with 50 kB JSON bodies',
    { mix: only('cpu'), bodyBytes: 50_000 }),
  surge('overload/pool', 'A pool of 10 connections, each held for 20 ms',
    { mix: only('query'), loads: CURVE }),
  surge('overload/mixed', 'Routes of 20 and 100 ms on that pool, beside two that do not use it',
    { mix: [
      { route: 'query', share: 0.7, work: 1 },
      { route: 'report', share: 0.1, work: 5 },
      { route: 'cached', share: 0.15, work: 0 },
      { route: 'remote', share: 0.05, work: 0 },
    ] }),
];

// prettier-ignore
export const races = [
  race('overload/idle', 'Nest on Fastify, load shedding with nothing to shed', 'CPU second', 'overload',
    { inFlight: 64, keys: 1 },
    [NONE]),
];
