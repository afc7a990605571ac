import { Injectable } from '@nestjs/common';
import type { BreakerSnapshot } from '../breakers/breaker-snapshot.js';
import type { LimitSnapshot } from '../limits/limit-snapshot.js';
import { Counters, statesOf } from '../metrics/counters.js';
import { Runtime } from '../runtime.js';
import type { ChangeInForce } from '../storage/live-changes.js';
import { mapValues } from './map-values.js';
import { type BreakerReport, type Change, type LimitReport, MOST_CHANGES, type Report } from './report.js';
import { breakerSettingsText, limitSettingsText } from './settings-text.js';

const overrideReport = (override: ChangeInForce | undefined, now: number): LimitReport['override'] =>
  override && { fields: mapValues(override.value as object, String), endsInMs: override.endsAt - now };

type Noted = Omit<Change, 'agoMs'> & { at: number };

/** These come by the hundred in a long incident, and would push its beginning off the page. */
const isRoutine = ({ isKeyed, reason }: Noted): boolean =>
  isKeyed || reason === 'probing' || reason === 'probe-failed';

/** Describes this replica: its counters as rates since the last report, and its latest changes of state. */
@Injectable()
export class Reporter {
  /** Newest first. They are kept from start-up, so that a page opened during an incident shows how it began. */
  private changes: Noted[] = [];
  private readonly lastCounts = new Map<string, Record<string, number>>();
  private lastAt?: number;

  constructor(
    private readonly runtime: Runtime,
    private readonly counters: Counters,
  ) {
    const { breakers$, storage$ } = runtime.events;
    breakers$.subscribe(({ at, name, key, to, reason }) =>
      this.note({ at, breaker: name, isKeyed: key !== undefined, to, reason }),
    );
    storage$.subscribe(({ at, status }) => this.note({ at, to: status }));
  }

  /** The next report has rates of 0, rather than an average over the time when nobody looked. */
  startAfresh(): void {
    this.lastAt = undefined;
  }

  report(): Report {
    const now = this.runtime.clock.now();
    const report = {
      limits: this.counters.limits().map((limit) => this.limitReport(limit, now)),
      breakers: this.counters.breakers().map((breaker) => this.breakerReport(breaker, now)),
      changes: this.changes.map(({ at, ...change }) => ({ ...change, agoMs: Math.round(now - at) })),
    };
    this.lastAt = now;
    return report;
  }

  private note(change: Noted): void {
    const isReplaced = (old: Noted): boolean =>
      isRoutine(old) && old.breaker === change.breaker && old.isKeyed === change.isKeyed;
    this.changes = [change, ...this.changes.filter((old) => !isReplaced(old))].slice(0, MOST_CHANGES);
  }

  private limitReport(
    { name, settings, limit, override, decisions }: LimitSnapshot,
    now: number,
  ): LimitReport {
    return {
      name,
      algorithm: settings?.algorithm,
      settings: settings && limitSettingsText(settings, limit!),
      override: overrideReport(override, now),
      perSecond: this.perSecond(`limit:${name}`, decisions, now),
    };
  }

  private breakerReport(breaker: BreakerSnapshot, now: number): BreakerReport {
    const { name, force, inFlight } = breaker;
    const { hedge: _hedge, ...calls } = breaker.calls;
    return {
      name,
      settings: breakerSettingsText(breaker.settings),
      override: overrideReport(breaker.override, now),
      force: force && { state: force.state, endsInMs: force.endsAt - now },
      states: statesOf(breaker),
      probeInMs: breaker.probeInMs,
      keyed: breaker.keyed(),
      window: breaker.window,
      inFlight,
      latencyMs: breaker.latency(),
      perSecond: this.perSecond(`breaker:${name}`, calls, now),
    };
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
