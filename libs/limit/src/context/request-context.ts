import { CallTimeoutException, ClientLeftException, type LimitException } from '../exceptions.js';
import { notifyAll } from '../time/abort.js';
import type { Clock } from '../time/clock.js';
import type { Timer } from '../time/timer-heap.js';

/** How much a request matters. Lower priorities are refused first. */
export type PriorityLevel = 'critical' | 'normal' | 'low';

/** Highest first. */
export const PRIORITIES: readonly PriorityLevel[] = ['critical', 'normal', 'low'];

/** The `policy` of the exceptions that end a request. */
export const REQUEST_POLICY = 'request';

/**
 * How long a request that was given up still stops work. Not for ever: a pooled socket or
 * an interval that the request happened to start keeps its context, and goes on to serve others.
 */
const AFTERMATH_MS = 10 * 60_000;

/** A caller hangs up when its deadline passes, and that may be heard of this much before the deadline here. */
const HANG_UP_MS = 10;

const byStrangers = new WeakSet<object>();

/** Whether a request ended with this reason when anyone at all chose: by leaving, or by a deadline from outside `trust`. */
export const isStrangers = (reason: unknown): boolean => byStrangers.has(reason as object);

/** A time on the app's clock by which a request must be answered. */
export interface Deadline {
  readonly at: number;
  /** Set by a caller outside `trust`, so its passing says little of a dependency. */
  readonly isStrangers: boolean;
}

export const NO_DEADLINE: Deadline = { at: Infinity, isStrangers: false };

type State =
  | { readonly name: 'running'; readonly deadline: Deadline }
  | { readonly name: 'answered' }
  | {
      readonly name: 'aborted';
      readonly deadline: Deadline;
      readonly reason: LimitException;
      readonly at: number;
    };

/** What the work of one request inherits: a deadline, a priority and a way to be cancelled. */
export class RequestContext {
  priority: PriorityLevel = 'normal';
  private state: State = { name: 'running', deadline: NO_DEADLINE };
  private listeners?: Set<(reason: LimitException) => void>;
  private timer?: Timer;
  private controller?: AbortController;
  private answeredBy?: Set<string>;

  constructor(
    private readonly clock: Clock,
    /** Whether the request is a later call of its caller's own request. */
    readonly isLaterCall = false,
    /** A response's first byte lifts the deadline. */
    private readonly response?: { readonly headersSent: boolean },
  ) {}

  /** It may yet be lifted, so work must follow `onAbort` and set no timer of its own by this. */
  get deadline(): Deadline {
    const { state } = this;
    if (state.name === 'aborted') return state.deadline;
    return state.name === 'answered' || this.response?.headersSent ? NO_DEADLINE : state.deadline;
  }

  get remainingMs(): number {
    return this.state.name === 'aborted' ? 0 : Math.max(0, this.deadline.at - this.clock.now());
  }

  /** Why no more work may start, if so. It does not wait for the timer, which a busy event loop holds up. */
  get abortReason(): LimitException | undefined {
    if (this.state.name === 'running' && this.remainingMs === 0) this.expire();
    return this.state.name === 'aborted' ? this.state.reason : undefined;
  }

  /** Whether work that finds this context still belongs to it. */
  get isInForce(): boolean {
    const { state } = this;
    if (state.name === 'answered') return false;
    return this.clock.now() < (state.name === 'aborted' ? state.at : this.deadline.at) + AFTERMATH_MS;
  }

  /** Made only when it is read, as one costs more than a whole protected call. The library uses `onAbort`. */
  get signal(): AbortSignal {
    if (!this.controller) {
      const controller = (this.controller = new AbortController());
      const reason = this.abortReason;
      if (reason) controller.abort(reason);
      else this.onAbort((later) => controller.abort(later));
    }
    return this.controller.signal;
  }

  /** Listens for a later abort, and gives the function that stops listening. It calls back in no async context. */
  onAbort(listener: (reason: LimitException) => void): () => void {
    const listeners = (this.listeners ??= new Set());
    listeners.add(listener);
    if (!this.timer) this.resetTimer();
    return () => {
      if (listeners.delete(listener) && listeners.size === 0) this.resetTimer();
    };
  }

  /** Notes that this breaker's dependency has answered one of the request's calls. */
  noteAnswer(breaker: string): void {
    (this.answeredBy ??= new Set()).add(breaker);
  }

  /** Whether to refuse the request's next call to this dependency would waste work that is done. */
  continues(breaker: string): boolean {
    return this.isLaterCall || this.answeredBy?.has(breaker) === true;
  }

  setDeadline(deadline: Deadline): void {
    if (this.state.name !== 'running' || this.state.deadline.at === deadline.at) return;
    this.state = { name: 'running', deadline };
    this.resetTimer();
  }

  /** Stops the time of the deadline, until the function that it gives is first called. */
  pause(): () => void {
    const { deadline, remainingMs } = this;
    let at: number | undefined;
    this.setDeadline(NO_DEADLINE);
    return () => this.setDeadline({ ...deadline, at: (at ??= this.clock.now() + remainingMs) });
  }

  /** Its client has left. */
  cancel(): void {
    if (this.remainingMs < HANG_UP_MS) this.expire();
    else this.abort(new ClientLeftException(REQUEST_POLICY), true);
  }

  private abort(reason: LimitException, isByStranger: boolean): void {
    if (this.state.name !== 'running') return;
    if (isByStranger) byStrangers.add(reason);
    this.state = { name: 'aborted', deadline: this.deadline, reason, at: this.clock.now() };
    this.resetTimer();
    if (this.listeners) notifyAll(this.listeners, reason);
  }

  /** The request is over. If it was answered in time, whatever work outlives it is on its own. */
  end(): void {
    if (this.state.name !== 'running') return;
    this.state = { name: 'answered' };
    this.listeners = undefined;
    this.resetTimer();
  }

  /** It runs only while someone listens, so a request that is dropped leaves nothing behind, however far its deadline. */
  private resetTimer(): void {
    const { clock, state } = this;
    clock.clearTimer(this.timer);
    const at = state.name === 'running' && this.listeners?.size ? state.deadline.at : Infinity;
    this.timer = at < Infinity ? clock.setTimeLimit(at, () => this.expire()) : undefined;
  }

  private expire(): void {
    const { at, isStrangers } = this.deadline;
    if (at < Infinity) this.abort(new CallTimeoutException(REQUEST_POLICY), isStrangers);
  }
}
