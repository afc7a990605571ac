import type { BreakerSnapshot } from '../breakers/breaker-snapshot.js';
import type { LimitSnapshot } from '../limits/limit-snapshot.js';
import type { SheddingSnapshot } from '../shedding/shedding-snapshot.js';
import { type Counters, statesOf } from './counters.js';

type Labels = Record<string, string>;
type Sample = readonly [value: number, labels: Labels];
type Reader = (counters: Counters) => Sample[];

export interface Metric {
  /** By OpenTelemetry's conventions, like `unit`. Prometheus's name follows from the two. */
  readonly name: string;
  readonly unit: string;
  /** A counter only grows. A level goes up and down, and adds up over processes; a gauge or a summary does not. */
  readonly kind: 'counter' | 'level' | 'gauge' | 'summary';
  /** Of a gauge or a summary: which process's value stands for several. */
  readonly worst?: 'min' | 'max';
  readonly description: string;
  readonly read: Reader;
}

/** No sample where a feature is not in use. */
const one = (value: number | undefined): Sample[] => (value === undefined ? [] : [[value, {}]]);

/** A sample for each field, with the field's name under `label`. */
const each = (label: string, values: Record<string, number>): Sample[] =>
  Object.entries(values).map(([field, value]) => [value, { [label]: field }]);

const labelled = (labels: Labels, samples: Sample[]): Sample[] =>
  samples.map(([value, own]) => [value, { ...labels, ...own }]);

const ofLimits =
  (read: (limit: LimitSnapshot) => Sample[]): Reader =>
  (counters) =>
    counters.limits().flatMap((limit) => labelled({ limit: limit.name }, read(limit)));

const ofBreakers =
  (read: (breaker: BreakerSnapshot) => Sample[]): Reader =>
  (counters) =>
    counters.breakers().flatMap((breaker) => labelled({ breaker: breaker.name }, read(breaker)));

const ofShedding =
  (read: (shedding: SheddingSnapshot) => Sample[]): Reader =>
  (counters) => {
    const shedding = counters.shedding();
    return shedding.configured ? read(shedding) : [];
  };

export const METRICS: readonly Metric[] = [
  {
    name: 'limit.decisions',
    unit: '{decision}',
    kind: 'counter',
    description: 'Calls that a rate limit decided',
    read: ofLimits(({ decisions }) => each('outcome', decisions)),
  },
  {
    name: 'limit.slots.in_use',
    unit: '{slot}',
    kind: 'level',
    description: 'Slots that are held, over all keys of a limit with maxConcurrent',
    read: ofLimits(({ slotsInUse }) => one(slotsInUse)),
  },
  {
    name: 'limit.lookup.failures',
    unit: '{lookup}',
    kind: 'counter',
    description: 'Lookups that threw, gave bad fields or took too long',
    read: ofLimits(({ lookupFailures }) => one(lookupFailures)),
  },
  {
    name: 'limit.breaker.state',
    unit: '{circuit}',
    kind: 'level',
    description: "1 for the state that a breaker's circuit is in, 0 for the others",
    read: ofBreakers((breaker) => each('state', statesOf(breaker))),
  },
  {
    name: 'limit.breaker.calls',
    unit: '{call}',
    kind: 'counter',
    description: 'Attempts, refusals, retries, hedges and fallbacks of protected calls',
    read: ofBreakers(({ calls }) => each('outcome', calls)),
  },
  {
    name: 'limit.breaker.transitions',
    unit: '{transition}',
    kind: 'counter',
    description: "Changes of state of a breaker's circuits",
    read: ofBreakers(({ transitions }) => each('to', transitions)),
  },
  {
    name: 'limit.breaker.in_flight',
    unit: '{call}',
    kind: 'level',
    description: 'Protected calls that are running',
    read: ofBreakers(({ inFlight }) => one(inFlight)),
  },
  {
    name: 'limit.breaker.queued',
    unit: '{call}',
    kind: 'level',
    description: 'Protected calls that are waiting for a slot',
    read: ofBreakers(({ queued }) => one(queued)),
  },
  {
    name: 'limit.breaker.concurrency_limit',
    unit: '{call}',
    kind: 'level',
    description: "The limit that maxConcurrent: 'auto' has found, or 0 while it needs none",
    read: ofBreakers(({ settings, adaptiveLimit = 0 }) =>
      settings.maxConcurrent === 'auto' ? one(adaptiveLimit) : [],
    ),
  },
  {
    name: 'limit.breaker.open_keys',
    unit: '{circuit}',
    kind: 'gauge',
    worst: 'max',
    description: "A breaker's keyed circuits that are not closed",
    read: ofBreakers((breaker) => one(breaker.keyed().open)),
  },
  {
    name: 'limit.breaker.latency',
    unit: 's',
    kind: 'summary',
    worst: 'max',
    description: "Duration of attempts within the breaker's latencyWindow, or 0 if there were none",
    read: ofBreakers((breaker) => {
      const { p50, p95, p99 } = breaker.latency();
      return each('quantile', { '0.5': p50 / 1000, '0.95': p95 / 1000, '0.99': p99 / 1000 });
    }),
  },
  {
    name: 'limit.shedding.active',
    unit: '{process}',
    kind: 'level',
    description: '1 while load is shed for this reason, else 0',
    read: ofShedding(({ reason }) =>
      each('reason', {
        'event-loop': Number(reason === 'event-loop'),
        latency: Number(reason === 'latency'),
      }),
    ),
  },
  {
    name: 'limit.shedding.refused',
    unit: '{request}',
    kind: 'counter',
    description: 'Requests that were refused for overload',
    read: ofShedding(({ refused }) => each('priority', refused)),
  },
  {
    name: 'limit.shedding.queued',
    unit: '{request}',
    kind: 'level',
    description: 'Requests that load shedding is holding',
    read: ofShedding(({ queued }) => each('priority', queued)),
  },
  {
    name: 'limit.shedding.in_flight',
    unit: '{request}',
    kind: 'level',
    description: 'Requests of a load group that are running',
    read: ofShedding(({ groups }) => groups.map(({ name, inFlight }) => [inFlight, { group: name }])),
  },
  {
    name: 'limit.shedding.concurrency_limit',
    unit: '{request}',
    kind: 'level',
    description: 'The concurrency limit that a load group has found, or 0 while it needs none',
    // A series that merely stopped would keep its last value in OpenTelemetry's SDK.
    read: ofShedding(({ groups }) => groups.map(({ name, limit = 0 }) => [limit, { group: name }])),
  },
  {
    name: 'limit.events.held',
    unit: '{event}',
    kind: 'level',
    description: 'Events that are held until a limit or a breaker lets them run',
    read: (counters) => one(counters.events()?.held),
  },
  {
    name: 'limit.events.dropped',
    unit: '{event}',
    kind: 'counter',
    description: 'Events that were turned away and will never run',
    read: (counters) => each('reason', counters.events()?.dropped ?? {}),
  },
  {
    name: 'limit.storage.up',
    unit: '',
    kind: 'gauge',
    worst: 'min',
    description: '1 while the storage answers, 0 during an outage',
    read: (counters) => one(Number(counters.storage().isUp)),
  },
  {
    name: 'limit.storage.errors',
    unit: '{error}',
    kind: 'counter',
    description: 'Storage commands and attempts to connect that failed',
    read: (counters) => one(counters.storage().errors),
  },
];
