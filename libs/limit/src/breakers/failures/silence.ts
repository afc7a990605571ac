import type { BreakerCore } from '../breaker-core.js';
import type { PermitSource } from '../circuit/permit.js';

/** A shorter wait says nothing if a caller outside `trust` chose it. */
const LONG_WAIT_MS = 1000;
/** A run of give-ups is unusual beyond this many times the longest recent run that an answer ended. */
const UNUSUAL = 4;
/** What each answer leaves of the memory of that run. */
const KEPT_PER_ANSWER = 0.95;

const impatience = new WeakSet<object>();

/** Marks the error of a caller's own deadline, so that a breaker further out knows it for what it is. */
export const markImpatience = (error: object): void => void impatience.add(error);

export const isImpatience = (error: unknown): boolean => impatience.has(error as object);

/**
 * Tells a dependency that hangs from callers who are impatient. How long calls take cannot tell alone, since only the
 * fast calls of impatient callers are ever seen to end. But a healthy dependency goes on answering somebody.
 */
export class Silence {
  private answeredAt = -Infinity;
  /** The attempts that their callers have given up since the last answer. */
  private run: { length: number; readonly since: number; readonly stop: () => void } | undefined = undefined;
  private usualLength = 0;

  constructor(
    private readonly breaker: Pick<BreakerCore, 'settings' | 'latency' | 'runtime'>,
    private readonly circuit: PermitSource,
  ) {}

  onAnswer(at: number): void {
    if (at <= this.answeredAt) return;
    this.answeredAt = at;
    this.usualLength = Math.max(this.usualLength * KEPT_PER_ANSWER, this.run?.length ?? 0);
    this.endRun();
  }

  /** Notes that a caller has stopped waiting for an attempt, and gives whether that counts as a timeout. */
  showsHang(startedAt: number, isStrangers: boolean): boolean {
    const { settings, latency, runtime } = this.breaker;
    const now = runtime.clock.now();
    if (isStrangers && now - startedAt < LONG_WAIT_MS) return false;
    // The silence of an open circuit is not the dependency's, so no run goes on through it.
    if (this.circuit.state === 'open') return this.answeredAt <= startedAt;
    const run = (this.run ??= {
      length: 0,
      since: startedAt,
      stop: this.circuit.onOpen(() => this.endRun()),
    });
    run.length++;
    if (this.answeredAt > startedAt || run.length <= UNUSUAL * this.usualLength) return false;
    // With no answer to go by, a probe that is cut short gives way to another, whose caller may wait longer.
    const usualMs = latency.successes.median ?? (this.circuit.state === 'closed' ? 0 : LONG_WAIT_MS);
    return now - startedAt >= usualMs || now - Math.max(run.since, this.answeredAt) >= settings.window / 2;
  }

  private endRun(): void {
    this.run?.stop();
    this.run = undefined;
  }
}
