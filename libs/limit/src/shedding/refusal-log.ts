import { TUNING } from '../adaptive/tuning.js';
import type { PriorityLevel } from '../context/request-context.js';
import type { SheddingReason } from '../events.js';
import { log } from '../log.js';
import type { Runtime } from '../runtime.js';
import { Wakeup } from '../time/wakeup.js';

const CAUSES: Record<SheddingReason, string> = {
  'event-loop': 'the event loop cannot keep up',
  latency: 'requests are queueing at a dependency',
};

/** Counts refusals, and announces when shedding starts and when it ends. */
export class RefusalLog {
  readonly counts: Record<PriorityLevel, number> = { critical: 0, normal: 0, low: 0 };
  /** That of the latest refusal, while shedding lasts. */
  reason: SheddingReason | undefined = undefined;
  private episode = { since: 0, lastAt: 0, refused: 0 };
  private readonly ending: Wakeup;

  constructor(private readonly runtime: Runtime) {
    this.ending = new Wakeup(runtime.clock, () => this.endWhenQuiet());
  }

  add(priority: PriorityLevel, reason: SheddingReason): void {
    const at = this.runtime.clock.now();
    const isFirst = this.reason === undefined;
    if (isFirst) this.episode = { since: at, lastAt: at, refused: 0 };
    this.reason = reason;
    this.counts[priority]++;
    this.episode.lastAt = at;
    this.episode.refused++;
    if (!isFirst) return;
    this.endWhenQuiet();
    log.warn(`Load shedding started: ${CAUSES[reason]}`);
    this.runtime.events.shedding.next({ at, shedding: true, reason });
  }

  end(): void {
    if (this.reason === undefined) return;
    const { since, lastAt, refused } = this.episode;
    this.reason = undefined;
    this.ending.cancel();
    log.log(`Load shedding ended: ${refused} refused in ${((lastAt - since) / 1000).toFixed(1)} s`);
    this.runtime.events.shedding.next({ at: this.runtime.clock.now(), shedding: false });
  }

  private endWhenQuiet(): void {
    const endsAt = this.episode.lastAt + TUNING.overloadMs;
    if (endsAt <= this.runtime.clock.now()) this.end();
    else this.ending.by(endsAt);
  }
}
