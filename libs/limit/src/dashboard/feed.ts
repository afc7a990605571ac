import { Injectable, type OnModuleDestroy } from '@nestjs/common';
import { Observable, Subject, type Subscription } from 'rxjs';
import { Runtime } from '../runtime.js';
import { Wakeup } from '../time/wakeup.js';
import { ChangeLog } from './change-log.js';
import { Peers } from './peers.js';
import { isApart } from './remembered.js';
import { older, type Report } from './report.js';
import { Reporter } from './reporter.js';
import { STANDS_MS } from './roster.js';
import { combine } from './view.js';

const TICK_MS = 1000;
/** The first view waits this long for the other replicas to answer. */
const FIRST_TICK_MS = 250;

/** While a page is open on any replica, each replica reports every second. Otherwise nothing runs. */
@Injectable()
export class Feed implements OnModuleDestroy {
  /** The whole fleet, each second. Completes at shutdown. */
  readonly views$ = new Observable<object>((viewer) => {
    viewer.add(this.views.subscribe(viewer));
    if (!this.views.observed) return;
    this.watchedAt = this.runtime.clock.now();
    this.peers.listen();
    this.wake(FIRST_TICK_MS);
  });

  private readonly views = new Subject<object>();
  private readonly subscription: Subscription;
  private readonly peers: Peers;
  private readonly ticker: Wakeup;
  private watchedAt = -Infinity;

  constructor(
    private readonly runtime: Runtime,
    private readonly reporter: Reporter,
    private readonly changeLog: ChangeLog,
  ) {
    this.peers = new Peers(runtime);
    this.ticker = new Wakeup(runtime.clock, () => this.tick());
    this.subscription = this.peers.asked$.subscribe(() => this.wake(TICK_MS));
  }

  /** The first hook of a shutdown: the HTTP server, which closes later, waits for every stream to end. */
  onModuleDestroy(): void {
    this.subscription.unsubscribe();
    this.peers.stopListening();
    this.ticker.stop();
    this.views.complete();
  }

  private wake(tickInMs: number): void {
    if (this.ticker.isSet) return;
    this.reporter.startAfresh();
    this.publish(tickInMs);
  }

  private tick(): void {
    const { peers, views, runtime } = this;
    const now = runtime.clock.now();
    if (views.observed) this.watchedAt = now;
    // A page that renews its stream is back within this time.
    if (now - this.watchedAt >= STANDS_MS) {
      peers.stopListening();
      if (!peers.wantReports) return;
    }
    const report = this.publish(TICK_MS);
    const fleet = views.observed && peers.latest();
    if (!fleet) return;
    const { others, ...headcount } = fleet;
    const heard = [{ report, heardAt: now }, ...others];
    const changes = heard.map(({ report, heardAt }) => older(report.changes, now - heardAt));
    views.next({
      ...combine(heard, headcount.replicas, now),
      ...headcount,
      changes: this.changeLog.share(changes),
      storage: { kind: runtime.session.storage.kind, isUp: runtime.session.isUp, isApart: isApart(runtime) },
      enabled: runtime.enabled,
    });
  }

  private publish(tickInMs: number): Report {
    this.ticker.within(tickInMs);
    const report = this.reporter.report();
    this.peers.send(report, this.views.observed);
    return report;
  }
}
