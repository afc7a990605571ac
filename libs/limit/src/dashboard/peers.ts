import { deflateSync, inflateSync } from 'node:zlib';
import { filter, type Observable, type Subscription } from 'rxjs';
import { z } from 'zod';
import type { Runtime } from '../runtime.js';
import { type Report, reportSchema, withoutIdle } from './report.js';
import { Roster, STANDS_MS } from './roster.js';

/** A new listener has had every replica's report after this long. */
const ROUND_MS = 1200;
const LARGEST_REPORT_BYTES = 16 * 2 ** 20;

/** Every replica hears the first topic. Only one with a page open hears the other. */
const [BEACONS, REPORTS] = ['broadcast', 'reports'];

/** What every beacon of format 1 has. */
const FORMAT = { version: 1, report: null, reportsApart: true } as const;

const beaconSchema = z.object({
  version: z.literal(FORMAT.version),
  reportsApart: z.literal(FORMAT.reportsApart),
  replica: z.string(),
  isWatched: z.boolean(),
  upForMs: z.number().default(Infinity),
});

const pack = (report: Report): string => deflateSync(JSON.stringify(report), { level: 1 }).toString('base64');

function unpack(text: string): unknown {
  try {
    const json = inflateSync(Buffer.from(text, 'base64'), { maxOutputLength: LARGEST_REPORT_BYTES });
    return JSON.parse(json.toString());
  } catch {
    return undefined;
  }
}

const packedSchema = z.object({
  replica: z.string(),
  report: z.string().transform(unpack).pipe(reportSchema),
});

export interface HeardReport {
  readonly report: Report;
  readonly heardAt: number;
}

/** The other replicas, as the dashboard hears them: a small beacon from each to all, and reports to those who watch. */
export class Peers {
  /** Emits whenever a replica with a page open asks for reports. */
  readonly asked$: Observable<unknown>;
  private readonly roster: Roster;
  private readonly reports = new Map<string, HeardReport>();
  private readonly startedAt: number;
  private wantedUntil = -Infinity;
  private listening?: { since: number; subscription: Subscription };
  /** When it last counted the replicas with the storage in reach. */
  private countedAt = -Infinity;
  private hasWaited = false;

  constructor(private readonly runtime: Runtime) {
    this.roster = new Roster(runtime);
    this.startedAt = runtime.clock.now();
    const { bus } = runtime.session.storage;
    this.asked$ = bus.listen(BEACONS).pipe(filter((message) => this.hearBeacon(message)));
  }

  get wantReports(): boolean {
    return this.runtime.clock.now() < this.wantedUntil;
  }

  send(report: Report, isWatched: boolean): void {
    const { clock, replica, session } = this.runtime;
    const { bus } = session.storage;
    if (this.wantReports) bus.send(REPORTS, { replica, report: pack(withoutIdle(report)) });
    bus.send(BEACONS, { ...FORMAT, replica, isWatched, upForMs: Math.round(clock.now() - this.startedAt) });
  }

  listen(): void {
    const { clock, session } = this.runtime;
    this.listening ??= {
      since: clock.now(),
      subscription: session.storage.bus.listen(REPORTS).subscribe((message) => this.hearReport(message)),
    };
  }

  stopListening(): void {
    this.listening?.subscription.unsubscribe();
    this.listening = undefined;
    this.reports.clear();
  }

  /**
   * The fleet as it is now, to be asked for each second. `undefined` for a moment while news may be on its way: after a
   * page has moved here from another replica, and when replicas seem to be missing after a stall or an outage.
   */
  latest(): { replicas: number; silentForMs: number[]; others: HeardReport[] } | undefined {
    const { clock, replica: self, session } = this.runtime;
    const now = clock.now();
    for (const [replica, { heardAt }] of this.reports)
      if (now - heardAt >= STANDS_MS) this.reports.delete(replica);
    const isEarly = now - this.listening!.since < ROUND_MS;
    const isAwaited =
      isEarly && this.roster.running(now).some(({ name }) => name !== self && !this.reports.has(name));
    this.roster.hear(self, this.startedAt, now);
    const { replicas, silentForMs } = this.roster.count(now);
    // During an outage the others cannot be heard, which says nothing of them.
    const isShort = silentForMs.length > 0 && session.isUp;
    const isUnsure = isShort && !this.hasWaited && now - this.countedAt >= STANDS_MS / 2;
    this.hasWaited = isAwaited || isUnsure;
    if (session.isUp) this.countedAt = now;
    if (this.hasWaited) return undefined;
    return { replicas, silentForMs: isShort ? silentForMs : [], others: [...this.reports.values()] };
  }

  /** Gives whether it asks for reports. */
  private hearBeacon(message: unknown): boolean {
    const beacon = this.read(beaconSchema, message);
    if (!beacon) return false;
    const now = this.runtime.clock.now();
    this.roster.hear(beacon.replica, now - beacon.upForMs, now);
    if (beacon.isWatched) this.wantedUntil = now + STANDS_MS;
    return beacon.isWatched;
  }

  private hearReport(message: unknown): void {
    const packed = this.read(packedSchema, message);
    if (packed)
      this.reports.set(packed.replica, { report: packed.report, heardAt: this.runtime.clock.now() });
  }

  /** Gives nothing for this replica's own messages. */
  private read<T extends { replica: string }>(schema: z.ZodType<T>, input: unknown): T | undefined {
    const { data } = schema.safeParse(input);
    if (!data)
      this.runtime.warnings.once('The dashboard leaves out a replica whose reports this version cannot read');
    return data?.replica === this.runtime.replica ? undefined : data;
  }
}
