import type { DropReason, EventHub } from '../events.js';
import { log, show } from '../log.js';
import type { Clock } from '../time/clock.js';
import { Wakeup } from '../time/wakeup.js';
import type { IncomingEvent } from './step.js';

/** Drops come in floods, so the log gets the first at once, and then their number this often. */
const SUMMARY_MS = 10_000;

const EXPLANATIONS: Record<DropReason, string> = {
  full: 'too many are held already',
  shutdown: 'the app is closing, and their transport cannot deliver them again',
  'never-passes': 'they cost more than it ever allows, so they are skipped, or rejected without requeueing',
};

/** Counts, reports and logs the events that will never run. */
export class Drops {
  readonly counts: Record<DropReason, number> = { full: 0, shutdown: 0, 'never-passes': 0 };
  /** By what the log is to say of them. */
  private readonly unlogged = new Map<string, number>();
  private readonly summary: Wakeup;

  constructor(
    private readonly clock: Clock,
    private readonly events: EventHub,
  ) {
    this.summary = new Wakeup(clock, () => this.flush());
  }

  add(event: IncomingEvent, name: string, reason: DropReason): void {
    const handler = event.handler();
    this.counts[reason]++;
    this.events.drops.next({ at: this.clock.now(), name, handler, reason, data: event.data });
    const what = `Events for ${show(handler)} that ${show(name)} turned away are dropped: ${EXPLANATIONS[reason]}`;
    const count = this.unlogged.get(what);
    const isFirst = count === undefined && reason !== 'shutdown';
    if (isFirst) log.warn(`${what}. Dropped: 1`);
    this.unlogged.set(what, isFirst ? 0 : (count ?? 0) + 1);
    this.summary.within(SUMMARY_MS);
  }

  flush(): void {
    this.summary.cancel();
    for (const [what, count] of this.unlogged) if (count > 0) log.warn(`${what}. Dropped: ${count}`);
    this.unlogged.clear();
  }
}
