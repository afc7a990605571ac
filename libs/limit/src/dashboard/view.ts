import { mapValues } from './map-values.js';
import type { HeardReport } from './peers.js';
import {
  type BreakerReport,
  type Change,
  type LimitReport,
  MOST_CHANGES,
  MOST_PROBES,
  type Report,
  type SheddingReport,
} from './report.js';

/** Replicas that make the same change within this time of each other are shown as one change. */
const TOGETHER_MS = 1500;

/** The reports of all replicas, as one. */
export interface FleetView extends Report {
  replicas: number;
  changes: (Change & { replicas: number })[];
}

/** Settings, overrides and forced states are those of the first report that has the name. */
export function combine(heard: readonly HeardReport[], now: number): FleetView {
  const replicas = heard.length;
  const breakers = byName(
    heard.flatMap(({ report, heardAt }) =>
      report.breakers.map((breaker) => ({ ...breaker, probes: older(breaker.probes, now - heardAt) })),
    ),
    addBreakers,
  );
  const sheddings = heard.flatMap(({ report }) => report.shedding ?? []);
  return {
    replicas,
    limits: byName(
      heard.flatMap(({ report }) => report.limits),
      addLimits,
    ),
    // A replica says nothing of a breaker that is closed and idle.
    breakers: breakers.map(({ states, ...breaker }) => ({
      ...breaker,
      states: { ...states, closed: replicas - states.open - states['half-open'] },
    })),
    shedding: sheddings.length > 0 ? sheddings.reduce(addSheddings) : undefined,
    changes: together(
      heard.map(({ report, heardAt }) => older(report.changes, now - heardAt)),
      isSameChange,
    ).slice(0, MOST_CHANGES),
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
  probes: together([a.probes, b.probes], (x, y) => x.hasPassed === y.hasPassed && isAtOnce(x, y))
    .slice(0, MOST_PROBES)
    .map(({ agoMs, hasPassed }) => ({ agoMs, hasPassed })),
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

type Aged = { agoMs: number };

const older = <T extends Aged>(events: T[], byMs: number): T[] =>
  events.map((event) => ({ ...event, agoMs: event.agoMs + Math.round(byMs) }));

const isAtOnce = (a: Aged, b: Aged): boolean => Math.abs(a.agoMs - b.agoMs) <= TOGETHER_MS;

const isSameChange = (a: Change, b: Change): boolean =>
  (['breaker', 'limit', 'isShedding', 'isKeyed', 'to', 'reason', 'stamp'] as const).every(
    (field) => a[field] === b[field],
  ) &&
  (a.stamp !== undefined || isAtOnce(a, b));

/** Each replica's events as one list, newest first, in which an event that several replicas saw comes once. */
function together<T extends Aged>(
  lists: T[][],
  isSame: (a: T, b: T) => boolean,
): (T & { replicas: number })[] {
  const all: (T & { replicas: number })[] = [];
  for (const events of lists) {
    const unmatched = new Set(all);
    for (const event of events) {
      const match = [...unmatched].find((other) => isSame(event, other));
      if (!match) all.push({ ...event, replicas: 1 });
      else if (unmatched.delete(match)) match.replicas++;
    }
  }
  return all.sort((a, b) => a.agoMs - b.agoMs);
}
