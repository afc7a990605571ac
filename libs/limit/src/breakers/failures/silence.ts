import type { BreakerSettings } from '../../config/breaker-schema.js';
import type { Runtime } from '../../runtime.js';
import type { PermitSource } from '../circuit/permit.js';
import type { Latency } from '../latency/latency.js';
import { IGNORED, SUSPECTED, TIMEOUT, type Verdict } from './verdict.js';

/** A shorter wait may be no more than an answer takes. It says nothing at all if a caller outside `trust` chose it. */
const LONG_WAIT_MS = 1000;
/** A run of give-ups is unusual beyond this many times the longest recent run that an answer ended. */
const UNUSUAL = 4;
/** What each answer leaves of the memory of that run. */
const KEPT_PER_ANSWER = 0.95;

/** What a breaker knows of how long its calls may take, and do. */
export interface TimedBreaker {
  readonly settings: BreakerSettings;
  readonly latency: Latency;
  readonly runtime: Runtime;
  readonly enforces: boolean;
}

/** The attempts that their callers have given up since the last answer. */
interface Run {
  length: number;
  /** Those that count once it is clear that no other attempt is about to be answered. */
  pending: number;
  /** Those that were counted after a short wait, and that an answer clears. */
  doubtful: number;
  readonly since: number;
  readonly stop: () => void;
}

/**
 * Tells a dependency that hangs from callers who are impatient. How long calls take cannot tell alone, since only the
 * fast calls of impatient callers are ever seen to end. But a healthy dependency goes on answering somebody.
 */
export class Silence {
  /** The attempts whose callers are waiting for an answer. */
  awaited = 0;
  private answeredAt = -Infinity;
  private run: Run | undefined = undefined;
  private usualLength = 0;

  constructor(
    private readonly breaker: TimedBreaker,
    private readonly circuit: PermitSource,
  ) {}

  onAnswer(at: number): void {
    const { run } = this;
    if (at <= this.answeredAt) return;
    this.answeredAt = at;
    this.usualLength *= KEPT_PER_ANSWER;
    if (!run) return;
    this.usualLength = Math.max(this.usualLength, run.length);
    if (at - run.since < this.breaker.settings.window / 2) this.circuit.forgive(run.doubtful);
    this.endRun();
  }

  /** Notes that a caller has stopped waiting for an attempt, and gives how that counts. */
  onGivenUp(startedAt: number, isStrangers: boolean, reason: unknown): Verdict {
    const { circuit } = this;
    const { settings, latency, runtime } = this.breaker;
    const now = runtime.clock.now();
    const isShort = now - startedAt < LONG_WAIT_MS;
    if (isStrangers && isShort) return IGNORED;
    // The silence of an open circuit is not the dependency's, so no run goes on through it.
    if (circuit.state === 'open') return this.answeredAt <= startedAt ? TIMEOUT : IGNORED;
    const run = (this.run ??= this.beginRun(startedAt));
    run.length++;
    if (this.answeredAt > startedAt || run.length <= UNUSUAL * this.usualLength) return IGNORED;
    const silentMs = now - Math.max(run.since, this.answeredAt);
    // With no answer to go by, a probe that is cut short gives way to another, whose caller may wait longer.
    const usualMs = latency.successes.summary().median ?? (circuit.state === 'closed' ? 0 : LONG_WAIT_MS);
    if (now - startedAt < usualMs && silentMs < settings.window / 2) return IGNORED;
    if (circuit.state !== 'closed' || !this.breaker.enforces) return TIMEOUT;
    if (this.awaited > 1 && silentMs < LONG_WAIT_MS) {
      run.pending++;
      return SUSPECTED;
    }
    run.doubtful += run.pending + Number(isShort);
    for (; run.pending > 0; run.pending--) this.countPending(now, reason);
    return TIMEOUT;
  }

  private countPending(now: number, reason: unknown): void {
    const permit = this.circuit.state === 'closed' && this.circuit.admit(0);
    if (permit && !(permit instanceof Promise)) this.circuit.record(permit, 'failure', false, now, reason);
  }

  private beginRun(since: number): Run {
    return { length: 0, pending: 0, doubtful: 0, since, stop: this.circuit.onOpen(() => this.endRun()) };
  }

  private endRun(): void {
    this.run?.stop();
    this.run = undefined;
  }
}
