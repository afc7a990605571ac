import { Inject, Injectable, type OnApplicationBootstrap } from '@nestjs/common';
import { z } from 'zod';
import type { BreakerEvent } from '../events.js';
import { RUNTIME } from '../nest/tokens.js';
import { Runtime } from '../runtime.js';
import type { LiveChangeEvent } from '../storage/live-changes.js';
import { isSpell, type Line, linesOf, replaces, standsFor } from './history.js';
import { isApart, Remembered } from './remembered.js';
import {
  type BreakerReport,
  type Change,
  changeSchema,
  MOST_CHANGES,
  MOST_PROBES,
  older,
  type Probe,
} from './report.js';
import { fieldsText } from './settings-text.js';

/** A probe stays on its breaker's card for this long. */
const PROBE_SHOWN_MS = 5 * 60_000;
const LINES_KEPT_MS = 86_400_000;
/** Of load shedding's override, among the live changes. */
export const SHEDDING_ID = 'shedding:load-shedding';
const OVERRIDE_WORDS = { began: 'overridden', ended: 'restored', expired: 'override-ended' };

const linesSchema = z.array(changeSchema.extend({ replicas: z.number() }));

type Dated<T> = Omit<T, 'agoMs'> & { at: number };

/** `cause` is why it has opened, and its probes are newest first. */
type CircuitLog = { latest: BreakerEvent; cause?: string; probes: Dated<Probe>[] };

const aged = <T>({ at, ...rest }: T & { at: number }, now: number) => ({
  ...rest,
  agoMs: Math.round(now - at),
});

/** What has changed on this replica. It is kept from start-up, so that a page opened in an incident shows how it began. */
@Injectable()
export class ChangeLog implements OnApplicationBootstrap {
  /** Newest first. */
  private changes: Dated<Change>[] = [];
  /** By breaker, for its circuit without a key. */
  private readonly circuits = new Map<string, CircuitLog>();
  private readonly stored: Remembered<Line[]>;
  private hasStarted = false;

  constructor(@Inject(RUNTIME) private readonly runtime: Runtime) {
    this.stored = new Remembered(runtime, 'dashboard:lines', linesSchema, LINES_KEPT_MS);
    const { events, changes } = runtime;
    events.breakers$.subscribe((event) => this.noteTransition(event));
    events.storage$.subscribe(({ at, status }) => this.note({ at, to: status }));
    events.shedding$.subscribe(({ at, shedding, reason }) =>
      this.note({ at, isShedding: true, to: shedding ? 'started' : 'stopped', reason }),
    );
    changes.events$.subscribe((event) => this.noteLiveChange(event));
  }

  onApplicationBootstrap(): void {
    this.hasStarted = true;
  }

  latest(now: number): Change[] {
    return this.changes.map((change) => aged(change, now));
  }

  /** What a reading of the circuit's state would miss. */
  circuit(breaker: string, now: number): Pick<BreakerReport, 'reason' | 'probes'> {
    const { cause, probes = [] } = this.circuits.get(breaker) ?? {};
    return {
      reason: cause,
      probes: probes.filter(({ at }) => now - at < PROBE_SHOWN_MS).map((probe) => aged(probe, now)),
    };
  }

  /** Adds these replicas' changes to the stored lines, and gives them all. */
  share(lists: readonly (readonly Change[])[]): Line[] {
    const { value = [], agoMs = 0 } = this.stored.read() ?? {};
    const stored = older(value, agoMs);
    const lines = linesOf(lists, stored);
    // Among replicas that are apart, only what an operator did concerns the others.
    const shared = lines.filter(({ stamp }) => stamp || !isApart(this.runtime));
    const isStored = (line: Line): boolean => stored.some((old) => standsFor(old, line));
    if (!shared.every(isStored)) this.stored.write(shared);
    return lines;
  }

  note(change: Dated<Change>): void {
    this.changes = [change, ...this.changes.filter((old) => !replaces(change, old))].slice(0, MOST_CHANGES);
    if (!isSpell(change)) return;
    const lines = linesOf([this.latest(change.at)]);
    this.changes = lines.map(({ agoMs, replicas: _one, ...line }) => ({ ...line, at: change.at - agoMs }));
  }

  private noteTransition(event: BreakerEvent): void {
    const { at, name, key, to, reason } = event;
    const durationMs = key === undefined ? this.followCircuit(event) : undefined;
    // A replica that starts takes the fleet's state, which is no change to it.
    if (this.hasStarted || event.scope !== 'fleet')
      this.note({ at, breaker: name, isKeyed: key !== undefined, to, reason, durationMs });
  }

  /** Gives how long the probe took, if the event ends one. */
  private followCircuit(event: BreakerEvent): number | undefined {
    const { at, name, to, reason } = event;
    const { latest, cause: earlier, probes = [] } = this.circuits.get(name) ?? {};
    const endsProbe = reason === 'probe-failed' || reason === 'probe-succeeded';
    if (endsProbe) probes.unshift({ at, hasPassed: to === 'closed' });
    // A pause is over once a probe has failed without asking for another.
    const goesOn = reason === 'probing' || (reason === 'probe-failed' && earlier !== 'retry-after');
    const cause = to === 'closed' ? undefined : goesOn ? earlier : reason;
    this.circuits.set(name, { latest: event, cause, probes: probes.slice(0, MOST_PROBES) });
    return endsProbe && latest?.to === 'half-open' ? Math.round(at - latest.at) : undefined;
  }

  private noteLiveChange({ id, type, change }: LiveChangeEvent): void {
    const [, kind, name] = /^(limit|breaker|force|shedding):(.*)$/s.exec(id) ?? [];
    if (!kind) return;
    const { stamp, value, durationMs } = change;
    const now = this.runtime.clock.now();
    // A replica that starts later hears of the change later.
    const at = type === 'began' ? Math.min(now, now + change.remainingMs() - (durationMs ?? 0)) : now;
    const span = type === 'began' ? { durationMs, ...(!this.hasStarted && { isInherited: true }) } : {};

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
