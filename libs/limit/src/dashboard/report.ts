import { z } from 'zod';

/** Another release may lack a count, which is then 0, or have one more, which is dropped. */
const counts = <Name extends string>(...names: Name[]) =>
  z.object(
    Object.fromEntries(names.map((name) => [name, z.number().default(0)])) as Record<
      Name,
      z.ZodDefault<z.ZodNumber>
    >,
  );
/** Settings by field, written as the options would take them. */
const settings = z.record(z.string(), z.string());
const liveChange = { endsInMs: z.number(), stamp: z.string().optional() };
/** `configured` has what those fields are without it. */
const override = z.object({ fields: settings, configured: settings.default({}), ...liveChange }).optional();

const limitReport = z.object({
  name: z.string(),
  algorithm: z.string().optional(),
  /** Those that an override can change. */
  settings: settings.optional(),
  /** Those that it cannot. */
  fixed: settings.default({}),
  override,
  /** Whether the override keeps its counts apart from those of the declared limit. */
  countsApart: z.boolean().default(false),
  tracksKeys: z.boolean().default(false),
  slotsInUse: z.number().default(0),
  perSecond: counts('allowed', 'delayed', 'refused', 'dry_run_refused', 'lookup_failed'),
});

const probe = z.object({ agoMs: z.number(), hasPassed: z.boolean() });

const breakerReport = z.object({
  name: z.string(),
  settings,
  override,
  force: z.object({ state: z.string(), ...liveChange }).optional(),
  /** How many replicas are in each state. */
  states: counts('closed', 'open', 'half-open'),
  /** Why the circuit has opened, however many probes have failed since. */
  reason: z.string().optional(),
  probeInMs: z.number().optional(),
  /** Newest first. */
  probes: z.array(probe).default([]),
  /** How many keyed circuits there are, and how many of them are not closed. */
  keyed: counts('all', 'open'),
  /** Whether they are the fleet's. */
  sharesKeys: z.boolean().default(false),
  window: counts('calls', 'failures', 'slowCalls'),
  inFlight: z.number(),
  queued: z.number().default(0),
  /** What `maxConcurrent: 'auto'` has found. */
  adaptiveLimit: z.number().optional(),
  latencyMs: counts('p50', 'p95', 'p99'),
  perSecond: counts(
    'success',
    'failure',
    'timeout',
    'ignored',
    'rejected',
    'retry',
    'hedge',
    'fallback',
    'merged',
    'stale',
  ),
});

const sheddingReport = z.object({
  settings,
  override,
  /** How many replicas are shedding, and why. */
  replicas: z.number(),
  reason: z.string().optional(),
  queued: counts('critical', 'normal', 'low'),
  groups: z.array(z.object({ name: z.string(), limit: z.number().optional(), inFlight: z.number() })),
  /** Refusals. */
  perSecond: counts('critical', 'normal', 'low'),
});

export const changeSchema = z.object({
  agoMs: z.number(),
  /** What changed is named by one of these three, or else it is the storage. */
  breaker: z.string().optional(),
  limit: z.string().optional(),
  isShedding: z.boolean().optional(),
  isKeyed: z.boolean().optional(),
  /** A state, or what an operator did. */
  to: z.string(),
  reason: z.string().optional(),
  /** Of the live change, if it was one. */
  stamp: z.string().optional(),
  fields: settings.optional(),
  /** Whether the replica only found it in force when it started. */
  isInherited: z.boolean().optional(),
  /** How long it is to last, how long shedding has lasted or, after a probe, how long the circuit was half-open. */
  durationMs: z.number().optional(),
  /** What the reset of a key has forgotten. */
  used: z.number().optional(),
});

/** What one replica tells the others. It holds no key, and no time of day: replicas' clocks may differ. */
export const reportSchema = z.object({
  limits: z.array(limitReport),
  breakers: z.array(breakerReport),
  shedding: sheddingReport.optional(),
  changes: z.array(changeSchema),
});

export type Report = z.output<typeof reportSchema>;
export type LimitReport = z.output<typeof limitReport>;
export type BreakerReport = z.output<typeof breakerReport>;
export type SheddingReport = z.output<typeof sheddingReport>;
export type Probe = z.output<typeof probe>;
export type Change = z.output<typeof changeSchema>;

/** How many changes a report, and the page, hold. */
export const MOST_CHANGES = 20;
/** How many probes they hold of each breaker. */
export const MOST_PROBES = 8;

const hasAny = (counts: Record<string, number>): boolean => Object.values(counts).some(Boolean);

/** Leaves out what would add nothing to the fleet's figures, which in a large app is most of it. */
export const withoutIdle = ({ limits, breakers, ...rest }: Report): Report => ({
  ...rest,
  limits: limits.filter(({ perSecond, slotsInUse }) => slotsInUse > 0 || hasAny(perSecond)),
  breakers: breakers.filter(
    ({ states, inFlight, perSecond, window, latencyMs, keyed }) =>
      !states.closed || inFlight > 0 || [perSecond, window, latencyMs, keyed].some(hasAny),
  ),
});

export const older = <T extends { agoMs: number }>(events: readonly T[], byMs: number): T[] =>
  events.map((event) => ({ ...event, agoMs: event.agoMs + Math.round(byMs) }));

export const mapValues = <T extends object, Result>(
  record: T,
  map: (value: T[keyof T], field: keyof T & string) => Result,
): Record<keyof T, Result> =>
  Object.fromEntries(
    Object.entries(record).map(([field, value]) => [field, map(value, field as keyof T & string)]),
  ) as Record<keyof T, Result>;
