import { type Listed, OrderedList } from '../ordered-list.js';
import { Baseline } from './baseline.js';

const LEAST_PATIENCE_MS = 2000;
/** A route is stalled when so many calls are overdue and none has been answered meanwhile. */
const TELLING_OVERDUE = 8;
/** Fewer answers than this do not tell what is overdue. */
const FEWEST_ANSWERS = 20;
const TELLING_PROMPT_ANSWERS = 20;
const TELLING_DELAYED_ANSWERS = 5;

/** One call, which began `at` that time. */
export interface Slot extends Listed<Slot> {
  readonly workload: Workload;
  /** The calls that were running under the same limit when it began. */
  readonly concurrency: number;
  isRunning: boolean;
}

/** Calls that take about as long as each other, such as those of one route. */
export class Workload {
  readonly baseline = new Baseline();
  /** Not a `Set`, which would make a new table every few requests. */
  readonly running = new OrderedList<Slot>();
  /** Its dependency has stopped answering altogether, so there is no latency to go by. */
  isStalled = false;
  private hasTrial = false;
  /** How many answers in a row have come with next to no delay, and when the first of those calls began. */
  private promptAnswers = 0;
  private promptSince = 0;
  /** How many answers in a row have been delayed, and when the last of those calls began. */
  private delayedAnswers = 0;
  private delayedAt = 0;
  private answeredAt = 0;
  private slowestMs = 0;

  answer(latencyMs: number, now: number): void {
    const { baseline } = this;
    baseline.count(latencyMs);
    const delay = (latencyMs - baseline.ms) / baseline.slackMs;
    this.promptAnswers = delay <= 0.25 ? this.promptAnswers + 1 : 0;
    this.delayedAnswers = delay >= 0.75 ? this.delayedAnswers + 1 : 0;
    if (this.promptAnswers === 1) this.promptSince = now - latencyMs;
    if (this.delayedAnswers > 0) this.delayedAt = now - latencyMs;
    this.slowestMs = Math.max(latencyMs, 0.99 * this.slowestMs);
    this.answeredAt = now;
    this.isStalled = false;
  }

  get isPrompt(): boolean {
    return this.promptAnswers >= TELLING_PROMPT_ANSWERS;
  }

  /** Whether its calls have met a queue all the while that another workload's have met none. */
  isDelayedBeside(prompt: Workload): boolean {
    return this.delayedAnswers >= TELLING_DELAYED_ANSWERS && this.delayedAt > prompt.promptSince;
  }

  /** A stalled workload gets one call after each review, to find out when its dependency is back. */
  takeTrial(): boolean {
    const { hasTrial } = this;
    this.hasTrial = false;
    return hasTrial;
  }

  /** Notices a stall, and gives the calls that are so late that they may never end. */
  review(now: number): Slot[] {
    const patienceMs = Math.max(LEAST_PATIENCE_MS, 2 * this.slowestMs);
    const overdue: Slot[] = [];
    for (let slot = this.running.first; slot && now - slot.at >= patienceMs; slot = slot.next)
      overdue.push(slot);
    this.hasTrial = true;
    this.isStalled =
      overdue.length >= TELLING_OVERDUE &&
      now - this.answeredAt >= patienceMs &&
      this.baseline.answers >= FEWEST_ANSWERS;
    return overdue.filter(({ at }) => now - at > 2.5 * patienceMs);
  }
}
