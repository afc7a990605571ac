import { TUNING } from '../adaptive/tuning.js';
import type { SheddingReason } from '../events.js';
import { log } from '../log.js';
import type { Runtime } from '../runtime.js';
import type { Timer } from '../time/timer-heap.js';
import type { PriorityLevel } from '../context/priority.js';

const CAUSES: Record<SheddingReason, string> = {
  'event-loop': 'the event loop cannot keep up',
  latency: 'requests are queueing at a dependency',
};

/** Counts refusals, and announces when shedding starts and when it ends. */
export class RefusalLog {
  readonly counts: Record<PriorityLevel, number> = { critical: 0, normal: 0, low: 0 };
  private episode:
    { readonly since: number; lastAt: number; refused: number; reason: SheddingReason } | undefined =
    undefined;
  private timer: Timer | undefined = undefined;

  constructor(private readonly runtime: Runtime) {}

  /** That of the latest refusal, while shedding lasts. */
  get reason(): SheddingReason | undefined {
    return this.episode?.reason;
  }

  add(priority: PriorityLevel, reason: SheddingReason): void {
    const { episode, runtime } = this;
    const at = runtime.clock.now();
    this.counts[priority]++;
    if (episode) {
      episode.lastAt = at;
      episode.refused++;
      episode.reason = reason;
      return;
    }
    this.episode = { since: at, lastAt: at, refused: 1, reason };
    this.endWhenQuiet();
    log.warn(`Load shedding started: ${CAUSES[reason]}`);
    runtime.events.shedding.next({ at, shedding: true, reason });
  }

  end(): void {
    const { episode, runtime } = this;
    if (!episode) return;
    this.episode = undefined;
    runtime.clock.clearTimer(this.timer);
    const seconds = ((episode.lastAt - episode.since) / 1000).toFixed(1);
    log.log(`Load shedding ended: ${episode.refused} refused in ${seconds} s`);
    runtime.events.shedding.next({ at: runtime.clock.now(), shedding: false });
  }

  private endWhenQuiet(): void {
    const { clock } = this.runtime;
    const endsAt = this.episode!.lastAt + TUNING.overloadMs;
    if (endsAt <= clock.now()) this.end();
    else this.timer = clock.setTimer(endsAt, () => this.endWhenQuiet());
  }
}
