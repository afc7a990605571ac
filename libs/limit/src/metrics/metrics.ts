import type { BreakerSnapshot } from '../breakers/breaker-snapshot.js';
import { type Counters, statesOf } from './counters.js';

type Sample = readonly [value: number, labels: Record<string, string>];

export interface Metric {
  /** By OpenTelemetry's conventions, like `unit`. Prometheus's name follows from the two. */
  readonly name: string;
  readonly unit: string;
  /** A counter only grows. A level goes up and down, and adds up over processes; a gauge does not add up. */
  readonly kind: 'counter' | 'level' | 'gauge';
  /** Of a gauge: which process's value stands for several. */
  readonly worst?: 'min' | 'max';
  readonly description: string;
  read(counters: Counters): Sample[];
}

/** One sample for each field of each breaker's `values`, with the field's name under `label`. */
const byBreakerAnd =
  (label: string, values: (breaker: BreakerSnapshot) => Record<string, number>): Metric['read'] =>
  (counters) =>
    counters
      .breakers()
      .flatMap((breaker) =>
        Object.entries(values(breaker)).map(([field, value]): Sample => [
          value,
          { breaker: breaker.name, [label]: field },
        ]),
      );

export const METRICS: readonly Metric[] = [
  {
    name: 'limit.decisions',
    unit: '{decision}',
    kind: 'counter',
    description: 'Calls that a rate limit decided',
    read: (counters) =>
      counters
        .limits()
        .flatMap(({ name, decisions }) =>
          Object.entries(decisions).map(([outcome, count]): Sample => [count, { limit: name, outcome }]),
        ),
  },
  {
    name: 'limit.breaker.state',
    unit: '{circuit}',
    kind: 'level',
    description: "1 for the state that a breaker's circuit is in, 0 for the others",
    read: byBreakerAnd('state', statesOf),
  },
  {
    name: 'limit.breaker.calls',
    unit: '{call}',
    kind: 'counter',
    description: 'Attempts, refusals, retries and fallbacks of protected calls',
    read: byBreakerAnd('outcome', ({ calls }) => calls),
  },
  {
    name: 'limit.breaker.transitions',
    unit: '{transition}',
    kind: 'counter',
    description: "Changes of state of a breaker's circuits",
    read: byBreakerAnd('to', ({ transitions }) => transitions),
  },
  {
    name: 'limit.breaker.in_flight',
    unit: '{call}',
    kind: 'level',
    description: 'Protected calls that are running',
    read: (counters) => counters.breakers().map(({ name, inFlight }) => [inFlight, { breaker: name }]),
  },
  {
    name: 'limit.breaker.latency',
    unit: 's',
    kind: 'gauge',
    worst: 'max',
    description: "Duration of attempts within the breaker's latencyWindow, or 0 if there were none",
    read: byBreakerAnd('quantile', (breaker) => {
      const { p50, p95, p99 } = breaker.latency();
      return { '0.5': p50 / 1000, '0.95': p95 / 1000, '0.99': p99 / 1000 };
    }),
  },
  {
    name: 'limit.storage.up',
    unit: '',
    kind: 'gauge',
    worst: 'min',
    description: '1 while the storage answers, 0 during an outage',
    read: (counters) => [[Number(counters.storage().isUp), {}]],
  },
  {
    name: 'limit.storage.errors',
    unit: '{error}',
    kind: 'counter',
    description: 'Storage commands and attempts to connect that failed',
    read: (counters) => [[counters.storage().errors, {}]],
  },
];
