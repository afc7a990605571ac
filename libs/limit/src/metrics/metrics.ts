import { Inject, Injectable } from '@nestjs/common';
import type { BreakerSnapshot } from '../breakers/breaker-core.js';
import { BreakerRegistry } from '../breakers/breaker-registry.js';
import { LimiterRegistry, type LimitSnapshot } from '../limits/limiter-registry.js';
import { RUNTIME } from '../nest/tokens.js';
import { Runtime } from '../runtime.js';
import { Shedder, type SheddingSnapshot } from '../shedding/shedder.js';

/** 1 for the state in force, 0 for the others. */
export const statesOf = ({ state }: BreakerSnapshot) => ({ closed: 0, open: 0, 'half-open': 0, [state]: 1 });

/** The parts of an app that count. Limits and breakers can appear later, so each reading lists them anew. */
@Injectable()
export class Counters {
  constructor(
    @Inject(RUNTIME) readonly runtime: Runtime,
    readonly limiters: LimiterRegistry,
    readonly breakers: BreakerRegistry,
    readonly shedder: Shedder,
  ) {}
}

type Labels = Record<string, string>;
type Sample = readonly [value: number, labels: Labels];
type Reader = (counters: Counters) => Sample[];

/** A counter only grows. A level goes up and down, and adds up over processes; a gauge or a summary does not. */
type Kind = 'counter' | 'level' | 'gauge' | 'summary';
/** How the values of several processes come to one. */
type Aggregator = 'sum' | 'min' | 'max';

function definer(kind: Kind) {
  return (unit: string, help: string, aggregator: Aggregator = 'sum') => ({ kind, unit, help, aggregator });
}
const [counter, level, gauge, summary] = (['counter', 'level', 'gauge', 'summary'] as const).map(definer);

/** Names and units follow OpenTelemetry's conventions. Prometheus's names follow from the two. */
const DEFINITIONS = {
  'limit.decisions': counter('{decision}', 'Calls that a rate limit decided'),
  'limit.slots.in_use': level('{slot}', 'Slots that are held, over all keys of a limit with maxConcurrent'),
  'limit.lookup.failures': counter('{lookup}', 'Lookups that threw, gave bad fields or took too long'),
  'limit.breaker.state': level(
    '{circuit}',
    "1 for the state that a breaker's circuit is in, 0 for the others",
  ),
  'limit.breaker.calls': counter(
    '{call}',
    'Attempts, refusals, retries, hedges and fallbacks of protected calls',
  ),
  'limit.breaker.transitions': counter('{transition}', "Changes of state of a breaker's circuits"),
  'limit.breaker.in_flight': level('{call}', 'Protected calls that are running'),
  'limit.breaker.queued': level('{call}', 'Protected calls that are waiting for a slot'),
  'limit.breaker.concurrency_limit': level(
    '{call}',
    "The limit that maxConcurrent: 'auto' has found, or 0 while it needs none",
  ),
  'limit.breaker.open_keys': gauge('{circuit}', "A breaker's keyed circuits that are not closed", 'max'),
  'limit.breaker.latency': summary(
    's',
    "Duration of attempts within the breaker's latencyWindow, or 0 if there were none",
    'max',
  ),
  'limit.shedding.active': level('{process}', '1 while load is shed for this reason, else 0'),
  'limit.shedding.refused': counter('{request}', 'Requests that were refused for overload'),
  'limit.shedding.queued': level('{request}', 'Requests that load shedding is holding'),
  'limit.shedding.in_flight': level('{request}', 'Requests of a load group that are running'),
  'limit.shedding.concurrency_limit': level(
    '{request}',
    'The concurrency limit that a load group has found, or 0 while it needs none',
  ),
  'limit.events.held': level('{event}', 'Events that are held until a limit or a breaker lets them run'),
  'limit.events.dropped': counter('{event}', 'Events that were turned away and will never run'),
  'limit.storage.up': gauge('', '1 while the storage answers, 0 during an outage', 'min'),
  'limit.storage.errors': counter('{error}', 'Storage commands and attempts to connect that failed'),
};

/** No sample where a feature is not in use. */
const one = (value: number | undefined): Sample[] => (value === undefined ? [] : [[value, {}]]);

/** A sample for each field, with the field's name under `label`. */
const each = (label: string, values: Record<string, number>): Sample[] =>
  Object.entries(values).map(([field, value]) => [value, { [label]: field }]);

const labelled = (labels: Labels, samples: Sample[]): Sample[] =>
  samples.map(([value, own]) => [value, { ...labels, ...own }]);

const ofLimits =
  (read: (limit: LimitSnapshot) => Sample[]): Reader =>
  ({ limiters }) =>
    limiters.snapshots().flatMap((limit) => labelled({ limit: limit.name }, read(limit)));

const ofBreakers =
  (read: (breaker: BreakerSnapshot) => Sample[]): Reader =>
  ({ breakers }) =>
    breakers.snapshots().flatMap((breaker) => labelled({ breaker: breaker.name }, read(breaker)));

const ofShedding =
  (read: (shedding: SheddingSnapshot) => Sample[]): Reader =>
  ({ shedder }) =>
    shedder.configured ? read(shedder.snapshot()) : [];

function latencyOf(breaker: BreakerSnapshot): Sample[] {
  const { p50, p95, p99 } = breaker.latency();
  return each('quantile', { '0.5': p50 / 1000, '0.95': p95 / 1000, '0.99': p99 / 1000 });
}

const READERS: Record<keyof typeof DEFINITIONS, Reader> = {
  'limit.decisions': ofLimits(({ decisions }) => each('outcome', decisions)),
  'limit.slots.in_use': ofLimits(({ slotsInUse }) => one(slotsInUse)),
  'limit.lookup.failures': ofLimits(({ lookupFailures }) => one(lookupFailures)),
  'limit.breaker.state': ofBreakers((breaker) => each('state', statesOf(breaker))),
  'limit.breaker.calls': ofBreakers(({ calls }) => each('outcome', calls)),
  'limit.breaker.transitions': ofBreakers(({ transitions }) => each('to', transitions)),
  'limit.breaker.in_flight': ofBreakers(({ inFlight }) => one(inFlight)),
  'limit.breaker.queued': ofBreakers(({ queued }) => one(queued)),
  'limit.breaker.concurrency_limit': ofBreakers(({ settings, adaptiveLimit = 0 }) =>
    settings.maxConcurrent === 'auto' ? one(adaptiveLimit) : [],
  ),
  'limit.breaker.open_keys': ofBreakers((breaker) => one(breaker.keyed().open)),
  'limit.breaker.latency': ofBreakers(latencyOf),
  'limit.shedding.active': ofShedding(({ reason }) =>
    ['event-loop', 'latency'].map((cause) => [Number(cause === reason), { reason: cause }]),
  ),
  'limit.shedding.refused': ofShedding(({ refused }) => each('priority', refused)),
  'limit.shedding.queued': ofShedding(({ queued }) => each('priority', queued)),
  'limit.shedding.in_flight': ofShedding(({ groups }) =>
    groups.map(({ name, inFlight }) => [inFlight, { group: name }]),
  ),
  // A series that merely stopped would keep its last value in OpenTelemetry's SDK.
  'limit.shedding.concurrency_limit': ofShedding(({ groups }) =>
    groups.map(({ name, limit = 0 }) => [limit, { group: name }]),
  ),
  'limit.events.held': ({ runtime: { backlog } }) => (backlog.isInUse ? one(backlog.held.size) : []),
  'limit.events.dropped': ({ runtime: { backlog } }) =>
    backlog.isInUse ? each('reason', backlog.drops.counts) : [],
  'limit.storage.up': ({ runtime }) => one(Number(runtime.session.isUp)),
  'limit.storage.errors': ({ runtime }) => one(runtime.session.storage.status.errors),
};

export const METRICS = Object.entries(DEFINITIONS).map(([name, definition]) => ({
  ...definition,
  name,
  read: READERS[name as keyof typeof READERS],
}));
