import { Injectable, type OnModuleDestroy } from '@nestjs/common';
import { Observable, Subject, type Subscription } from 'rxjs';
import { Counters } from '../metrics/counters.js';
import { Runtime } from '../runtime.js';
import type { Timer } from '../time/timer-heap.js';
import { FleetMemory } from './fleet-memory.js';
import type { Line } from './history.js';
import { Peers } from './peers.js';
import { older, type Report } from './report.js';
import { Reporter } from './reporter.js';
import { type Headcount, STANDS_MS } from './roster.js';
import { combine, type Figures } from './view.js';

const TICK_MS = 1000;
/** The first view waits this long for the other replicas to answer. */
const FIRST_TICK_MS = 250;

export interface View extends Figures, Headcount {
  changes: Line[];
  storage: { kind: string; isUp: boolean; isApart: boolean };
  enabled: boolean;
}

/** While a page is open on any replica, each replica reports every second. Otherwise nothing runs. */
@Injectable()
export class Feed implements OnModuleDestroy {
  /** The whole fleet, each second. Completes at shutdown. */
  readonly views$ = new Observable<View>((viewer) => {
    viewer.add(this.views.subscribe(viewer));
    if (!this.views.observed) return;
    this.watchedAt = this.runtime.clock.now();
    this.peers.listen();
    this.wake(FIRST_TICK_MS);
  });

  private readonly views = new Subject<View>();
  private readonly subscription: Subscription;
  private watchedAt = -Infinity;
  private timer?: Timer;

  constructor(
    private readonly runtime: Runtime,
    private readonly counters: Counters,
    private readonly reporter: Reporter,
    private readonly peers: Peers,
    private readonly memory: FleetMemory,
  ) {
    this.subscription = peers.asked$.subscribe(() => this.wake(TICK_MS));
  }

  /** The first hook of a shutdown: the HTTP server, which closes later, waits for every stream to end. */
  onModuleDestroy(): void {
    this.subscription.unsubscribe();
    this.peers.stopListening();
    this.runtime.clock.clearTimer(this.timer);
    this.views.complete();
  }

  private wake(tickInMs: number): void {
    if (this.timer) return;
    this.reporter.startAfresh();
    this.publish(tickInMs);
  }

  private tick(): void {
    const { peers, views } = this;
    const now = this.runtime.clock.now();
    if (views.observed) this.watchedAt = now;
    // A page that renews its stream is back within this time.
    if (now - this.watchedAt >= STANDS_MS) {
      peers.stopListening();
      if (!peers.wantReports) return void (this.timer = undefined);
    }
    const report = this.publish(TICK_MS);
    const fleet = views.observed && peers.latest();
    if (!fleet) return;
    const { others, ...headcount } = fleet;
    const heard = [{ report, heardAt: now }, ...others];
    const { kind, isUp } = this.counters.storage();
    views.next({
      ...combine(heard, headcount.replicas, now),
      ...headcount,
      changes: this.memory.lines(heard.map(({ report, heardAt }) => older(report.changes, now - heardAt))),
      storage: { kind, isUp, isApart: this.memory.isApart },
      enabled: this.runtime.enabled,
    });
  }

  private publish(tickInMs: number): Report {
    const { clock } = this.runtime;
    this.timer = clock.setTimer(clock.now() + tickInMs, () => this.tick());
    const report = this.reporter.report();
    this.peers.send(report, this.views.observed);
    return report;
  }
}
