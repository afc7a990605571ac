import { deflateSync, inflateSync } from 'node:zlib';
import { Injectable } from '@nestjs/common';
import { filter, type Observable, type Subscription } from 'rxjs';
import { z } from 'zod';
import { Runtime } from '../runtime.js';
import { forVersion1, type Report, reportSchema, withoutIdle } from './report.js';

/** How long a replica's message stands, both as its report and as its wish to hear from the others. */
export const STANDS_MS = 3500;
/** How long a replica that went silent is spoken of. */
const MISSED_FOR_MS = 5 * 60_000;
/** A new listener has had every replica's report after this long. */
const ROUND_MS = 1200;
const LARGEST_REPORT_BYTES = 16 * 2 ** 20;

/** Every replica hears this topic, version 1.0 included. Only one with a page open hears the other. */
const [BEACONS, REPORTS] = ['broadcast', 'reports'];
const NO_REPORT: Report = { limits: [], breakers: [], changes: [] };

const beaconSchema = z.object({
  version: z.literal(1),
  replica: z.string(),
  isWatched: z.boolean(),
  /** Version 1.0 has no topic for reports, and knows only this one. */
  report: z.unknown(),
  reportsApart: z.boolean().default(false),
});

const pack = (report: Report): string => deflateSync(JSON.stringify(report), { level: 1 }).toString('base64');

function unpack(text: string): unknown {
  try {
    return JSON.parse(
      inflateSync(Buffer.from(text, 'base64'), { maxOutputLength: LARGEST_REPORT_BYTES }).toString(),
    );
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
@Injectable()
export class Peers {
  /** Emits whenever a replica with a page open asks for reports. */
  readonly asked$: Observable<unknown>;
  private readonly roster = new Map<string, { heardAt: number; isSilent: boolean }>();
  private readonly reports = new Map<string, HeardReport>();
  /** Until when a report is wanted on its own topic, and until when inside the beacon. */
  private readonly wanted = { apart: -Infinity, inBeacon: -Infinity };
  private listening?: { since: number; subscription: Subscription };
  /** Since when this replica could have heard the others without a break, and when it last looked. */
  private hearing = { since: 0, at: -Infinity };

  constructor(private readonly runtime: Runtime) {
    this.asked$ = runtime.session.storage.bus
      .listen(BEACONS)
      .pipe(filter((message) => this.hearBeacon(message)));
  }

  get wantReports(): boolean {
    return this.runtime.clock.now() < Math.max(this.wanted.apart, this.wanted.inBeacon);
  }

  send(report: Report, isWatched: boolean): void {
    const { clock, replica, session } = this.runtime;
    const { bus } = session.storage;
    const [now, news] = [clock.now(), withoutIdle(report)];
    if (now < this.wanted.apart) bus.send(REPORTS, { replica, report: pack(news) });
    bus.send(BEACONS, {
      version: 1,
      replica,
      isWatched,
      report: now < this.wanted.inBeacon ? forVersion1(news) : NO_REPORT,
      reportsApart: true,
    } satisfies z.input<typeof beaconSchema>);
  }

  listen(): void {
    const { clock, session } = this.runtime;
    this.listening ??= {
      since: clock.now(),
      subscription: session.storage.bus.listen(REPORTS).subscribe((message) => {
        const packed = this.read(packedSchema, message);
        if (packed) this.keep(packed.replica, packed.report);
      }),
    };
  }

  stopListening(): void {
    this.listening?.subscription.unsubscribe();
    this.listening = undefined;
    this.reports.clear();
  }

  /** Called each second. Silence counts only while this replica was awake, running and in reach of the storage. */
  checkRoster(): void {
    const { clock, session } = this.runtime;
    const now = clock.now();
    const wasHearing = session.isUp && now - this.hearing.at < STANDS_MS / 2;
    this.hearing = { since: wasHearing ? this.hearing.since : now, at: now };
    for (const [replica, peer] of this.roster) {
      peer.isSilent ||= now - Math.max(peer.heardAt, this.hearing.since) >= STANDS_MS;
      if (now - peer.heardAt >= MISSED_FOR_MS) this.roster.delete(replica);
    }
    for (const [replica, { heardAt }] of this.reports)
      if (now - heardAt >= STANDS_MS) this.reports.delete(replica);
  }

  /** `undefined` while some are still on their way, as after a page has moved here from another replica. */
  latestReports(): HeardReport[] | undefined {
    const now = this.runtime.clock.now();
    const isAwaited = ([replica, { heardAt }]: [string, { heardAt: number }]): boolean =>
      now - heardAt < STANDS_MS && !this.reports.has(replica);
    const isEarly = now - this.listening!.since < ROUND_MS;
    return isEarly && [...this.roster].some(isAwaited) ? undefined : [...this.reports.values()];
  }

  /** How long ago each replica that went silent was last heard. */
  silences(): number[] {
    const now = this.runtime.clock.now();
    return [...this.roster.values()].filter(({ isSilent }) => isSilent).map(({ heardAt }) => now - heardAt);
  }

  /** Gives whether it asks for reports. */
  private hearBeacon(message: unknown): boolean {
    const beacon = this.read(beaconSchema, message);
    if (!beacon || beacon.replica === this.runtime.replica) return false;
    const now = this.runtime.clock.now();
    this.roster.set(beacon.replica, { heardAt: now, isSilent: false });
    if (beacon.isWatched) this.wanted[beacon.reportsApart ? 'apart' : 'inBeacon'] = now + STANDS_MS;
    if (this.listening && !beacon.reportsApart) {
      const report = this.read(reportSchema, beacon.report);
      if (report) this.keep(beacon.replica, report);
      else this.roster.delete(beacon.replica);
    }
    return beacon.isWatched;
  }

  private keep(replica: string, report: Report): void {
    if (replica !== this.runtime.replica)
      this.reports.set(replica, { report, heardAt: this.runtime.clock.now() });
  }

  private read<T>(schema: z.ZodType<T>, input: unknown): T | undefined {
    const { data } = schema.safeParse(input);
    if (!data)
      this.runtime.warnings.once('The dashboard leaves out a replica whose reports this version cannot read');
    return data;
  }
}
