import { Injectable } from '@nestjs/common';
import type { BreakerEvent } from '../events.js';
import { Runtime } from '../runtime.js';
import type { LiveChangeEvent } from '../storage/live-changes.js';
import { type BreakerReport, type Change, MOST_CHANGES, MOST_PROBES, type Probe } from './report.js';
import { fieldsText } from './settings-text.js';

/** A probe stays on its breaker's card for this long. */
const PROBE_SHOWN_MS = 5 * 60_000;
/** Of load shedding's override, among the live changes. */
export const SHEDDING_ID = 'shedding:load-shedding';
const OVERRIDE_WORDS = { began: 'overridden', ended: 'restored', expired: 'override-ended' };

type Dated<T> = Omit<T, 'agoMs'> & { at: number };

const aged = <T>({ at, ...rest }: T & { at: number }, now: number) => ({
  ...rest,
  agoMs: Math.round(now - at),
});

/** Keyed circuits and probes come by the hundred in a long incident, and would push its beginning off the page. */
function replaces(change: Dated<Change>, old: Dated<Change>): boolean {
  if (change.stamp || old.breaker !== change.breaker || old.isKeyed !== change.isKeyed) return false;
  const isNextFailure = old.reason === 'probe-failed' && change.reason === 'probe-failed';
  return old.isKeyed || old.reason === 'probing' || isNextFailure;
}

/** What has changed on this replica. It is kept from start-up, so that a page opened in an incident shows how it began. */
@Injectable()
export class ChangeLog {
  /** Newest first. */
  private changes: Dated<Change>[] = [];
  /** By breaker, for its circuit without a key. */
  private readonly circuits = new Map<string, { latest: BreakerEvent; probes: Dated<Probe>[] }>();

  constructor(private readonly runtime: Runtime) {
    const { events, changes } = runtime;
    events.breakers$.subscribe((event) => this.noteTransition(event));
    events.storage$.subscribe(({ at, status }) => this.note({ at, to: status }));
    events.shedding$.subscribe(({ at, shedding, reason }) =>
      this.note({ at, isShedding: true, to: shedding ? 'started' : 'stopped', reason }),
    );
    changes.events$.subscribe((event) => this.noteLiveChange(event));
  }

  latest(now: number): Change[] {
    return this.changes.map((change) => aged(change, now));
  }

  /** What a reading of the circuit's state would miss. */
  circuit(breaker: string, now: number): Pick<BreakerReport, 'reason' | 'probes'> {
    const { latest, probes = [] } = this.circuits.get(breaker) ?? {};
    return {
      reason: latest?.to === 'open' ? latest.reason : undefined,
      probes: probes.filter(({ at }) => now - at < PROBE_SHOWN_MS).map((probe) => aged(probe, now)),
    };
  }

  note(change: Dated<Change>): void {
    this.changes = [change, ...this.changes.filter((old) => !replaces(change, old))].slice(0, MOST_CHANGES);
  }

  private noteTransition(event: BreakerEvent): void {
    const { at, name, key, to, reason } = event;
    if (key !== undefined) return this.note({ at, breaker: name, isKeyed: true, to, reason });

    const { latest, probes = [] } = this.circuits.get(name) ?? {};
    const endsProbe = reason === 'probe-failed' || reason === 'probe-succeeded';
    if (endsProbe) probes.unshift({ at, hasPassed: to === 'closed' });
    this.circuits.set(name, { latest: event, probes: probes.slice(0, MOST_PROBES) });
    const durationMs = endsProbe && latest?.to === 'half-open' ? Math.round(at - latest.at) : undefined;
    this.note({ at, breaker: name, isKeyed: false, to, reason, durationMs });
  }

  private noteLiveChange({ id, type, change }: LiveChangeEvent): void {
    const [, kind, name] = /^(limit|breaker|force|shedding):(.*)$/s.exec(id) ?? [];
    if (!kind) return;
    const { stamp, value, durationMs } = change;
    const now = this.runtime.clock.now();
    // A replica that starts later hears of the change later.
    const at = type === 'began' ? Math.min(now, now + change.remainingMs() - (durationMs ?? 0)) : now;
    const span = type === 'began' ? { durationMs } : {};

    if (kind !== 'force') {
      const fields = type === 'began' ? fieldsText(value) : undefined;
      const subject = kind === 'shedding' ? { isShedding: true } : { [kind]: name };
      this.note({ at, stamp, ...subject, to: OVERRIDE_WORDS[type], fields, ...span });
    } else if (value !== 'reset') {
      const to = type === 'began' ? `forced-${value as string}` : 'force-ended';
      this.note({ at, stamp, breaker: name, to, ...span });
    } else if (type === 'began') this.note({ at, stamp, breaker: name, to: 'reset' });
  }
}
