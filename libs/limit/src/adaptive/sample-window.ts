import type { Baseline } from './baseline.js';

const SHORTEST_MS = 100;
const ENOUGH_ANSWERS = 20;
const FEWEST_ANSWERS = 5;

/** What the calls under a limit did during one window. The times are means. */
export interface Sample {
  /** Answers a millisecond. */
  readonly throughput: number;
  readonly concurrency: number;
  readonly latencyMs: number;
  /** Of the answers alone. It lags behind `latencyMs`, but a change of the limit does not distort it. */
  readonly answerMs: number;
  readonly baselineMs: number;
  readonly targetMs: number;
}

/** Measures latency by Little's law. A mean of the answers would favour the calls that end soonest. */
export class SampleWindow {
  private answers = 0;
  private answersMs = 0;
  private busyMs = 0;
  private baselinesMs = 0;
  private targetsMs = 0;
  private countedUntil: number;

  constructor(readonly since: number) {
    this.countedUntil = since;
  }

  /** Call it before each change of the calls in flight. */
  elapse(inFlight: number, now: number): void {
    this.busyMs += inFlight * (now - this.countedUntil);
    this.countedUntil = now;
  }

  addAnswer(baseline: Baseline, latencyMs: number): void {
    this.answers++;
    this.answersMs += latencyMs;
    this.baselinesMs += baseline.ms;
    this.targetsMs += baseline.targetMs;
  }

  /** Gives the sample once the window has lasted one call, and has enough answers. */
  read(callLength: 'baseline' | 'target'): Sample | undefined {
    const { answers, busyMs } = this;
    const lengthMs = this.countedUntil - this.since;
    const [baselineMs, targetMs] = [this.baselinesMs / answers, this.targetsMs / answers];
    if (answers < (lengthMs < 3 * targetMs ? ENOUGH_ANSWERS : FEWEST_ANSWERS)) return undefined;
    if (lengthMs < Math.max(SHORTEST_MS, callLength === 'target' ? targetMs : baselineMs)) return undefined;
    const [throughput, concurrency] = [answers / lengthMs, busyMs / lengthMs];
    const [latencyMs, answerMs] = [busyMs / answers, this.answersMs / answers];
    return { throughput, concurrency, latencyMs, answerMs, baselineMs, targetMs };
  }
}
