import { TOGETHER_MS } from './history.js';
import type { HeardReport } from './peers.js';
import {
  type BreakerReport,
  type LimitReport,
  mapValues,
  MOST_PROBES,
  older,
  type Probe,
  type SheddingReport,
} from './report.js';

/** The figures of all replicas, as one. Settings, overrides and forced states are the first report's that has the name. */
export function combine(heard: readonly HeardReport[], replicas: number, now: number) {
  const limits = heard.flatMap(({ report }) => report.limits);
  const breakers = heard.flatMap(({ report, heardAt }) =>
    report.breakers.map((breaker) => ({ ...breaker, probes: older(breaker.probes, now - heardAt) })),
  );
  const sheddings = heard.flatMap(({ report }) => report.shedding ?? []);
  return {
    limits: byName(limits, addLimits),
    // A replica says nothing of a breaker that is closed and idle.
    breakers: byName(breakers, addBreakers).map(({ states, ...breaker }) => ({
      ...breaker,
      states: { ...states, closed: Math.max(0, replicas - states.open - states['half-open']) },
    })),
    shedding: sheddings.length > 0 ? sheddings.reduce(addSheddings) : undefined,
  };
}

function byName<T extends { name: string }>(entries: T[], add: (a: T, b: T) => T): T[] {
  const totals = new Map<string, T>();
  for (const entry of entries) {
    const total = totals.get(entry.name);
    totals.set(entry.name, total ? add(total, entry) : entry);
  }
  return [...totals.values()];
}

const sum = <Field extends string>(a: Record<Field, number>, b: Record<Field, number>) =>
  mapValues(a, (value, field) => value + b[field]);

const most = <Field extends string>(a: Record<Field, number>, b: Record<Field, number>) =>
  mapValues(a, (value, field) => Math.max(value, b[field]));
const sumIfAny = (a: number | undefined, b: number | undefined) => (a === undefined ? b : a + (b ?? 0));
const leastIfAny = (a: number | undefined, b: number | undefined) =>
  a === undefined ? b : Math.min(a, b ?? a);

const isSameProbe = (a: Probe, b: Probe): boolean =>
  a.hasPassed === b.hasPassed && Math.abs(a.agoMs - b.agoMs) <= TOGETHER_MS;

const addLimits = (a: LimitReport, b: LimitReport): LimitReport => ({
  ...a,
  slotsInUse: a.slotsInUse + b.slotsInUse,
  perSecond: sum(a.perSecond, b.perSecond),
});

const addBreakers = (a: BreakerReport, b: BreakerReport): BreakerReport => ({
  ...a,
  states: sum(a.states, b.states),
  reason: a.reason ?? b.reason,
  probeInMs: leastIfAny(a.probeInMs, b.probeInMs),
  probes: [...a.probes, ...b.probes.filter((probe) => !a.probes.some((known) => isSameProbe(known, probe)))]
    .sort((x, y) => x.agoMs - y.agoMs)
    .slice(0, MOST_PROBES),
  // Every replica that uses a shared key has the same circuit for it.
  keyed: a.sharesKeys ? most(a.keyed, b.keyed) : sum(a.keyed, b.keyed),
  window: sum(a.window, b.window),
  inFlight: a.inFlight + b.inFlight,
  queued: a.queued + b.queued,
  adaptiveLimit: sumIfAny(a.adaptiveLimit, b.adaptiveLimit),
  // Percentiles do not add up. The slowest replica's are an upper bound on the fleet's.
  latencyMs: most(a.latencyMs, b.latencyMs),
  perSecond: sum(a.perSecond, b.perSecond),
});

const addSheddings = (a: SheddingReport, b: SheddingReport): SheddingReport => ({
  ...a,
  replicas: a.replicas + b.replicas,
  reason: a.reason ?? b.reason,
  queued: sum(a.queued, b.queued),
  groups: byName([...a.groups, ...b.groups], (x, y) => ({
    name: x.name,
    limit: sumIfAny(x.limit, y.limit),
    inFlight: x.inFlight + y.inFlight,
  })),
  perSecond: sum(a.perSecond, b.perSecond),
});
