import type { Listed } from '../ordered-list.js';
import { TUNING } from './tuning.js';

/** One call, which began `at` that time. */
export interface Slot extends Listed<Slot> {
  readonly workload: Workload;
  /** The calls that were running when it began. Under a limit, those that the limit holds. */
  concurrency: number;
}

/** How a call compares with its workload's usual latency. */
export type Speed = 'prompt' | 'delayed' | 'slow';

/** A call that has ended `at` that time. */
export interface Answer {
  readonly slot: Slot;
  readonly at: number;
  readonly latencyMs: number;
  readonly speed: Speed;
  /** Whether nobody was waiting for it any more. */
  readonly isLate: boolean;
}

export const clamp = (value: number, least: number, most: number): number =>
  Math.min(Math.max(value, least), most);

/** Calls that take about as long as each other, such as those of one route. */
export class Workload {
  running = 0;
  /** When it last had no call running. */
  idleAt = 0;
  /** Prompt answers earn it, and others use it up. */
  private credit = 0;
  private promptAt = -Infinity;
  private meanMs = 0;
  private answers = 0;
  private learnedAt = 0;

  /** `peers` stands in until it has had answers of its own. */
  constructor(private readonly peers?: Workload) {}

  get isKnown(): boolean {
    return this.answers > 0;
  }

  /** The mean latency with no queue. */
  get usualMs(): number {
    return this.peers && !this.isKnown ? this.peers.usualMs : this.meanMs;
  }

  /** The latency beyond which a call is slow. */
  get targetMs(): number {
    const { usualMs } = this;
    return Math.max(usualMs * TUNING.slowFactor, usualMs + TUNING.leastDelayMs);
  }

  /** Whether its latest answers show it to be in a queue. */
  get isDelayed(): boolean {
    return this.credit < 0;
  }

  /** Whether it has had a call running for longer than a slow one takes. */
  isOverdue(now: number): boolean {
    return this.running > 0 && now - this.idleAt > this.targetMs;
  }

  /** A queue delays every call that joins it, so prompt answers since that time clear the workload of being in one. */
  isClearedSince(time = -Infinity): boolean {
    return this.credit > 0 && this.promptAt >= time;
  }

  speedOf(latencyMs: number): Speed {
    const { usualMs, targetMs } = this;
    if (latencyMs <= usualMs + TUNING.promptShare * (targetMs - usualMs)) return 'prompt';
    return latencyMs <= targetMs ? 'delayed' : 'slow';
  }

  /** Credit from before `since` has lapsed. A slow answer uses up `slowWeight` of what is left. */
  count({ speed, at }: Answer, since = -Infinity, slowWeight = 1): void {
    const { promptWeight, mostCredit } = TUNING;
    const credit = this.promptAt >= since ? this.credit : Math.min(this.credit, 0);
    const cost = speed === 'slow' && credit > 0 ? Math.min(slowWeight, credit) : 1;
    this.credit = clamp(credit + (speed === 'prompt' ? promptWeight : -cost), -mostCredit, mostCredit);
    if (speed === 'prompt') this.promptAt = at;
  }

  /** Counts so many answers with that mean towards the usual latency. */
  learn(meanMs: number, answers: number, now: number): void {
    // Until now its answers were judged by what is usual for others.
    if (!this.isKnown) this.credit = Math.max(this.credit, 0);
    const weight =
      (this.answers += answers) <= TUNING.usualAnswers
        ? answers / this.answers
        : Math.min((now - this.learnedAt) / TUNING.usualMs, answers / TUNING.usualAnswers, 1);
    this.meanMs += (meanMs - this.meanMs) * weight;
    this.learnedAt = now;
    this.peers?.learn(meanMs, answers, now);
  }

  /** Replaces the usual latency. */
  relearn(meanMs: number): void {
    this.answers = TUNING.usualAnswers;
    this.meanMs = meanMs;
  }
}
