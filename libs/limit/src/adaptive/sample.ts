import type { Answer, Workload } from './workload.js';

/** The answers of some period, pooled over their workloads. The times are means. */
export class Sample {
  answers = 0;
  latencyMs = 0;
  usualMs = 0;
  /** The latency beyond which these calls are slow. */
  targetMs = 0;
  concurrency = 0;
  lateShare = 0;
  private squares = 0;
  private readonly parts = new Map<Workload, { answers: number; totalMs: number }>();

  get isSlow(): boolean {
    return this.latencyMs > this.targetMs;
  }

  /** The standard error of `latencyMs`. */
  get errorMs(): number {
    return Math.sqrt(this.squares / (this.answers - 1) / this.answers);
  }

  add({ slot: { workload, concurrency }, latencyMs, isLate }: Answer): void {
    const { usualMs, targetMs } = workload;
    const weight = 1 / ++this.answers;
    this.squares += (latencyMs - this.latencyMs) ** 2 * (1 - weight);
    this.latencyMs += (latencyMs - this.latencyMs) * weight;
    this.usualMs += (usualMs - this.usualMs) * weight;
    this.targetMs += (targetMs - this.targetMs) * weight;
    this.concurrency += (concurrency - this.concurrency) * weight;
    this.lateShare += (Number(isLate) - this.lateShare) * weight;

    let part = this.parts.get(workload);
    if (!part) this.parts.set(workload, (part = { answers: 0, totalMs: 0 }));
    part.answers++;
    part.totalMs += latencyMs;
  }

  /** Counts these answers towards their workloads' usual latencies. */
  teach(now: number): void {
    for (const [workload, { answers, totalMs }] of this.parts)
      workload.learn(totalMs / answers, answers, now);
  }

  /** Makes these answers their workloads' usual latencies. */
  adopt(): void {
    for (const [workload, { answers, totalMs }] of this.parts) workload.relearn(totalMs / answers);
  }
}
