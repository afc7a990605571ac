import { Injectable } from '@nestjs/common';
import type { BreakerSnapshot } from '../breakers/breaker-core.js';
import { BreakerRegistry } from '../breakers/breaker-registry.js';
import type { LimitSettings } from '../config/limit-schema.js';
import { LimiterRegistry, type LimitSnapshot } from '../limits/limiter-registry.js';
import { statesOf } from '../metrics/metrics.js';
import { Runtime } from '../runtime.js';
import { Shedder } from '../shedding/shedder.js';
import type { ChangeInForce } from '../storage/live-changes.js';
import { ChangeLog, SHEDDING_ID } from './change-log.js';
import {
  type BreakerReport,
  type LimitReport,
  mapValues,
  type Report,
  type SheddingReport,
} from './report.js';
import { breakerText, fieldsText, fixedText, limitText, sheddingText } from './settings-text.js';

/** Counts carry over between settings for which this is the same. */
const countingOf = (settings: LimitSettings | undefined): string | undefined =>
  settings?.algorithm.endsWith('window')
    ? `${settings.algorithm} ${settings.rate!.periodMs}`
    : settings?.algorithm;

/** Describes this replica: its counters as rates since the last report, and its latest changes. */
@Injectable()
export class Reporter {
  private readonly lastCounts = new Map<string, Record<string, number>>();
  private lastAt?: number;

  constructor(
    private readonly runtime: Runtime,
    private readonly limiters: LimiterRegistry,
    private readonly breakers: BreakerRegistry,
    private readonly shedder: Shedder,
    private readonly changeLog: ChangeLog,
  ) {}

  /** The next report has rates of 0, rather than an average over the time when nobody looked. */
  startAfresh(): void {
    this.lastAt = undefined;
  }

  report(): Report {
    const now = this.runtime.clock.now();
    const report = {
      limits: this.limiters.snapshots().map((limit) => this.limitReport(limit, now)),
      breakers: this.breakers.snapshots().map((breaker) => this.breakerReport(breaker, now)),
      shedding: this.sheddingReport(now),
      changes: this.changeLog.latest(now),
    };
    this.lastAt = now;
    return report;
  }

  private limitReport(limit: LimitSnapshot, now: number): LimitReport {
    const { name, settings, declared, override, decisions, lookupFailures } = limit;
    return {
      name,
      algorithm: settings?.algorithm,
      settings: settings && limitText(settings, limit.limit!),
      fixed: settings ? fixedText(settings) : {},
      override: this.overrideReport(`limit:${name}`, override, now, () => limitText(declared!)),
      countsApart: countingOf(settings) !== countingOf(declared),
      tracksKeys: settings?.trackKeys ?? false,
      slotsInUse: limit.slotsInUse ?? 0,
      perSecond: this.perSecond(`limit:${name}`, { ...decisions, lookup_failed: lookupFailures ?? 0 }, now),
    };
  }

  private breakerReport(breaker: BreakerSnapshot, now: number): BreakerReport {
    const { name, settings, force, probeInMs, window, inFlight, queued, adaptiveLimit, calls } = breaker;
    return {
      name,
      settings: breakerText(settings),
      override: this.overrideReport(`breaker:${name}`, breaker.override, now, () =>
        breakerText(this.breakers.core(name).settingsWith({})),
      ),
      force: force && { state: force.state, ...this.termsOf(`force:${name}`, force.endsAt, now) },
      states: statesOf(breaker),
      ...this.changeLog.circuit(name, now),
      probeInMs,
      keyed: breaker.keyed(),
      sharesKeys: settings.sharedKeys,
      window,
      inFlight,
      queued,
      adaptiveLimit,
      latencyMs: breaker.latency(),
      perSecond: this.perSecond(`breaker:${name}`, calls, now),
    };
  }

  private sheddingReport(now: number): SheddingReport | undefined {
    const { configured, settings, override, shedding, reason, queued, refused, groups } =
      this.shedder.snapshot();
    if (!configured) return undefined;
    return {
      settings: sheddingText(settings),
      override: this.overrideReport(SHEDDING_ID, override, now, () =>
        sheddingText(this.shedder.settingsWith({})),
      ),
      replicas: Number(shedding),
      reason,
      queued,
      groups: groups.map(({ name, limit, inFlight }) => ({ name, limit, inFlight })),
      perSecond: this.perSecond(SHEDDING_ID, refused, now),
    };
  }

  private overrideReport(
    id: string,
    override: ChangeInForce | undefined,
    now: number,
    declared: () => Record<string, string>,
  ): LimitReport['override'] {
    if (!override) return undefined;
    const [fields, settings] = [fieldsText(override.value), declared()];
    const configured = Object.fromEntries(Object.entries(settings).filter(([field]) => field in fields));
    return { fields, configured, ...this.termsOf(id, override.endsAt, now) };
  }

  private termsOf(id: string, endsAt: number, now: number) {
    return { endsInMs: endsAt - now, stamp: this.runtime.changes.inForce(id)?.stamp };
  }

  private perSecond<Counts extends Record<string, number>>(id: string, counts: Counts, now: number) {
    const before = this.lastCounts.get(id);
    this.lastCounts.set(id, counts);
    const seconds = (now - (this.lastAt ?? now)) / 1000;
    return mapValues(counts, (count, outcome) =>
      seconds > 0 ? Number(((count - (before?.[outcome] ?? 0)) / seconds).toFixed(2)) : 0,
    );
  }
}
