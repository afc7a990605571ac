import { Injectable, type OnModuleDestroy } from '@nestjs/common';
import { Observable, Subject, type Subscription } from 'rxjs';
import { z } from 'zod';
import { Counters } from '../metrics/counters.js';
import { Runtime } from '../runtime.js';
import type { Timer } from '../time/timer-heap.js';
import { type Report, reportSchema, withoutIdle } from './report.js';
import { Reporter } from './reporter.js';
import { combine, type FleetView } from './view.js';

const TICK_MS = 1000;
/** The first view waits this long for the other replicas to answer. */
const FIRST_TICK_MS = 250;
/** How long a replica's message stands, both as its report and as its wish to hear from the others. */
const STANDS_MS = 3500;

const messageSchema = z.object({
  version: z.literal(1),
  replica: z.string(),
  isWatched: z.boolean(),
  /** Checked only where a page shows it: every replica hears every other, each second. */
  report: z.unknown(),
});

export interface View extends FleetView {
  storage: { kind: string; isUp: boolean };
  enabled: boolean;
}

/** While a page is open on any replica, each replica broadcasts a report every second. Otherwise nothing runs. */
@Injectable()
export class Feed implements OnModuleDestroy {
  /** The whole fleet, each second. Completes at shutdown. */
  readonly views$ = new Observable<View>((viewer) => {
    viewer.add(this.views.subscribe(viewer));
    if (this.views.observed) this.wake(FIRST_TICK_MS);
  });

  private readonly views = new Subject<View>();
  private readonly others = new Map<string, { report: unknown; heardAt: number }>();
  private readonly subscription: Subscription;
  private wantedUntil = -Infinity;
  private timer?: Timer;

  constructor(
    private readonly runtime: Runtime,
    private readonly counters: Counters,
    private readonly reporter: Reporter,
  ) {
    this.subscription = runtime.session.storage.bus.messages$.subscribe((message) => this.hear(message));
  }

  /** The first hook of a shutdown: the HTTP server, which closes later, waits for every stream to end. */
  onModuleDestroy(): void {
    this.subscription.unsubscribe();
    this.runtime.clock.clearTimer(this.timer);
    this.views.complete();
  }

  private hear(message: unknown): void {
    const { replica, clock } = this.runtime;
    const data = this.read(messageSchema, message);
    if (!data || data.replica === replica) return;
    if (data.isWatched) {
      this.wantedUntil = clock.now() + STANDS_MS;
      this.wake(TICK_MS);
    }
    if (this.timer) this.others.set(data.replica, { report: data.report, heardAt: clock.now() });
  }

  private read<T>(schema: z.ZodType<T>, input: unknown): T | undefined {
    const { data } = schema.safeParse(input);
    if (!data)
      this.runtime.warnings.once('The dashboard leaves out a replica whose reports this version cannot read');
    return data;
  }

  private wake(tickInMs: number): void {
    if (this.timer) return;
    this.reporter.startAfresh();
    this.publish(tickInMs);
  }

  private tick(): void {
    const { clock, enabled } = this.runtime;
    const now = clock.now();
    if (!this.views.observed && now >= this.wantedUntil) {
      this.timer = undefined;
      return this.others.clear();
    }
    const report = this.publish(TICK_MS);
    for (const [replica, { heardAt }] of this.others)
      if (now - heardAt >= STANDS_MS) this.others.delete(replica);
    if (!this.views.observed) return;
    const { kind, isUp } = this.counters.storage();
    const others = [...this.others.values()].flatMap(({ report: unread, heardAt }) => {
      const report = this.read(reportSchema, unread);
      return report ? { report, heardAt } : [];
    });
    const fleet = combine([{ report, heardAt: now }, ...others], now);
    this.views.next({ ...fleet, storage: { kind, isUp }, enabled });
  }

  private publish(tickInMs: number): Report {
    const { clock, replica, session } = this.runtime;
    this.timer = clock.setTimer(clock.now() + tickInMs, () => this.tick());
    const report = this.reporter.report();
    session.storage.bus.send({
      version: 1,
      replica,
      isWatched: this.views.observed,
      report: withoutIdle(report),
    } satisfies z.input<typeof messageSchema>);
    return report;
  }
}
