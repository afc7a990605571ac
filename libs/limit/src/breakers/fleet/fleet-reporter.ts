import { MILLION } from '../../config/values.js';
import type { Report } from '../../storage/fleet.js';
import { oneAtATime } from '../../time/one-at-a-time.js';
import { Wakeup } from '../../time/wakeup.js';
import type { Circuit } from '../circuit/circuit.js';
import type { FleetLink } from './fleet-link.js';

const NO_CALLS: Report = { calls: 0, failures: 0, slowCalls: 0, failuresInARow: 0 };

const TICK_MS = 250;
/** Beyond this many, failures wait for the tick too: a dependency in trouble must not take Redis with it. */
const URGENT_PER_TICK = 20;
/** How old healthy counts may grow, at most. */
const REFRESH_MS = 2000;

const isFarFrom = (a: number, b: number): boolean => a !== b && Math.max(a, b) >= 2 * Math.min(a, b);

/**
 * Tells the fleet what a replica sees of a circuit. Signs of trouble go at once, to be judged; healthy counts are
 * merely stored, and seldom. While its window is empty, it does nothing at all.
 */
export class FleetReporter {
  private sent = NO_CALLS;
  private sentAt = -Infinity;
  private sentThisTick = 0;
  private hasNews = false;
  private readonly ticker: Wakeup;
  private isStopped = false;
  private failedAloneAt = -Infinity;
  private refusalToldAt = -Infinity;
  /** When the pause ends that the fleet may not have heard of. */
  private untoldPauseEnd = 0;

  constructor(
    private readonly local: Circuit,
    private readonly link: FleetLink,
  ) {
    this.ticker = new Wakeup(local.breaker.runtime.clock, () => this.tick());
  }

  report(): Report {
    const { local } = this;
    // Failures under a forced state must not open the fleet's circuit behind it.
    if (local.forced) return NO_CALLS;
    const { window, minimumCalls } = this.local.breaker.settings;
    const { calls, failures, slowCalls } = local.totals();
    // An open circuit's window runs empty. Its failed probe speaks for it, or replicas that each opened alone
    // would never find out about each other.
    if (local.state !== 'closed' && this.local.now() < this.failedAloneAt + window)
      return { calls: calls + 1, failures: failures + 1, slowCalls, failuresInARow: minimumCalls };
    if (!this.link.isWatched && failures + slowCalls === 0) return NO_CALLS;
    return { calls, failures, slowCalls, failuresInARow: local.failuresInARow };
  }

  /**
   * `mayMatter` if the call failed, was slow, or ended a run of failures. A first call is sent at once too: until the
   * fleet hears of a healthy replica, it has no say in the quorum.
   */
  noteCall(mayMatter: boolean): void {
    if (!mayMatter && !this.link.isWatched) return;
    this.hasNews = true;
    const isUrgent = mayMatter && this.sentThisTick < URGENT_PER_TICK && this.isUrgent(this.report());
    if (isUrgent || !this.ticker.isSet) void this.sendNow();
  }

  /** For a probe that this replica made without the fleet. */
  noteFailedProbe(now: number): void {
    this.failedAloneAt = now;
    this.noteCall(true);
  }

  /** A replica whose calls are refused has none in its window, but must keep its say in the quorum. */
  noteRefusal(): void {
    const now = this.local.now();
    if (now < this.refusalToldAt + this.local.breaker.settings.window / 2) return;
    this.refusalToldAt = now;
    void this.link.send({ type: 'refusing' });
  }

  notePause(endsAt: number): void {
    this.untoldPauseEnd = Math.max(this.untoldPauseEnd, endsAt);
    void this.tellPause();
  }

  /** For when the fleet may have lost or refused what it was told. */
  repeat(): void {
    void this.tellPause();
    if ((this.link.record?.state ?? 'closed') === 'closed') this.refusalToldAt = -Infinity;
    void this.sendNow();
  }

  stop(): void {
    this.isStopped = true;
    this.ticker.stop();
  }

  /** Whether the report could help to open the fleet's circuit. A stray failure among many successes cannot. */
  private showsTrouble({ calls, failures, slowCalls, failuresInARow }: Report): boolean {
    // Only a report that is judged makes a key's record.
    if (!this.link.isWatched && failures + slowCalls > 0) return true;
    const { failureRate, slowCallRate, minimumCalls, consecutiveFailures } = this.local.breaker.settings;
    const isHalfway = (count: number, rate: number): boolean =>
      count > 0 && 2 * count * MILLION >= rate * calls;
    const runCounts = failuresInARow > 0 && (calls < minimumCalls || consecutiveFailures < Infinity);
    return runCounts || isHalfway(failures, failureRate) || isHalfway(slowCalls, slowCallRate);
  }

  private isUrgent(report: Report): boolean {
    return this.showsTrouble(report) || this.showsTrouble(this.sent);
  }

  /** One message at a time, since every call under way may come back with a delay of its own. */
  private readonly tellPause = oneAtATime(async () => {
    const endsAt = this.untoldPauseEnd;
    const delayMs = Math.ceil(endsAt - this.local.now());
    if (delayMs <= 0 || this.local.forced) return;
    const reply = await this.link.send({ type: 'pause', delayMs });
    if (reply && this.untoldPauseEnd === endsAt) this.untoldPauseEnd = 0;
  });

  /** At once, or straight after the report under way. */
  private readonly sendNow = oneAtATime(async () => {
    this.hasNews = false;
    const report = this.report();
    if (this.isStopped || (report.calls === 0 && this.sent.calls === 0)) return;
    this.sent = report;
    this.sentAt = this.local.now();
    this.sentThisTick++;
    this.keepTicking();
    const reply = await this.link.send({ type: this.showsTrouble(report) ? 'report' : 'counts', report });
    if (reply?.isEarly) this.hasNews = true;
  });

  /** The breakers of one replica tick together, so that their counts share a script, and apart from other replicas. */
  private keepTicking(): void {
    if (this.sent.calls === 0) return this.ticker.cancel();
    const offset = parseInt(this.local.breaker.runtime.replica.slice(0, 4), 16);
    this.ticker.by((Math.floor((this.local.now() - offset) / TICK_MS) + 1) * TICK_MS + offset);
  }

  /** The totals also fall as the window rolls, so ticks go on until it is empty. */
  private tick(): void {
    this.sentThisTick = 0;
    // With no heartbeat, the last report is left to expire.
    if (!this.hasNews && !this.link.fleet.heartbeat) return;
    if (this.isWorthSending(this.report())) void this.sendNow();
    else this.keepTicking();
  }

  private isWorthSending(report: Report): boolean {
    const { sent } = this;
    if (!this.hasNews && report.calls === sent.calls) return false;
    return (
      this.local.now() - this.sentAt >= Math.min(REFRESH_MS, this.local.breaker.settings.window / 4) ||
      isFarFrom(report.calls, sent.calls) ||
      isFarFrom(report.failures, sent.failures) ||
      isFarFrom(report.slowCalls, sent.slowCalls) ||
      this.isUrgent(report)
    );
  }
}
