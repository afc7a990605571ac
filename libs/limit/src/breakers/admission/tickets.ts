import { LimitException } from '../../exceptions.js';
import { type CallSetup, isGivenUp } from '../call/work.js';
import type { Outcome } from '../failures/verdict.js';
import { bulkheadStep } from './bulkhead-step.js';
import { circuitStep } from './circuit-step.js';
import { type Applicant, paceStep, type Step } from './step.js';
import type { Ticket } from './ticket.js';

/** No caller sees it: the attempt has ended with its own reason. */
const WITHDRAWN = new DOMException('The attempt has ended', 'AbortError');

/** Who is told whether an attempt may start. */
export interface Candidate {
  onAdmitted(): void;
  onRefused(error: unknown): void;
}

/** Takes one attempt through the steps, keeps its tickets, and hands them back. */
export class Tickets implements Applicant {
  isWaiting = true;
  waitsFor: Step | undefined = undefined;
  private circuit: Ticket | undefined = undefined;
  private slot: Ticket | undefined = undefined;
  private pace: Ticket | undefined = undefined;
  private controller: AbortController | undefined = undefined;

  constructor(
    readonly call: CallSetup,
    private readonly candidate: Candidate,
  ) {}

  get signal(): AbortSignal {
    return (this.controller ??= new AbortController()).signal;
  }

  get isProbe(): boolean {
    return this.circuit?.isProbe === true;
  }

  /** Goes as far as it can. After a wait it starts from the top, as a circuit may have opened meanwhile. */
  collect(): void {
    const { call } = this;
    if (isGivenUp(call) || !this.isWaiting) return;
    try {
      if (call.breaker.enforces) {
        if (!(this.circuit &&= confirmed(this.circuit)) && !this.take(circuitStep, circuitStep(this))) return;
        if (!(this.slot &&= confirmed(this.slot)) && !this.take(bulkheadStep, bulkheadStep(this))) return;
      }
      // The pace comes last, so that an attempt which another step refuses spends nothing.
      if (call.work.pace && !this.pace && !this.take(paceStep, paceStep(this))) return;
    } catch (error) {
      return this.candidate.onRefused(error);
    }
    this.isWaiting = false;
    this.controller = undefined;
    this.candidate.onAdmitted();
  }

  /** A promise, unlike a callback, carries the caller's async context across the wait. */
  collectAfter(wait: Promise<Ticket | void>, step?: Step): void {
    this.waitsFor = step;
    wait.then(
      (ticket) => {
        if (ticket) this.keep(step!, ticket);
        this.collect();
      },
      (error) => this.candidate.onRefused(error),
    );
  }

  onFirstValue(): void {
    this.slot?.onFirstValue?.();
  }

  record(outcome: Outcome): void {
    this.circuit?.record?.(outcome);
    this.slot?.record?.(outcome);
  }

  /** Ends any wait, and frees all that the attempt holds. */
  release(): void {
    this.isWaiting = false;
    this.controller?.abort(WITHDRAWN);
    this.circuit?.release?.();
    this.slot?.release?.();
    this.pace?.release?.();
  }

  /** Gives whether the attempt has passed the step. */
  private take(step: Step, answer: ReturnType<Step>): boolean {
    if (answer instanceof Promise) this.collectAfter(answer, step);
    else if (answer instanceof LimitException) this.candidate.onRefused(answer);
    else return this.keep(step, answer);
    return false;
  }

  private keep(step: Step, ticket: Ticket): boolean {
    if (!this.isWaiting) handBackUnused(ticket);
    else if (step === circuitStep) this.circuit = ticket;
    else if (step === bulkheadStep) this.slot = ticket;
    else this.pace = ticket;
    return this.isWaiting;
  }
}

const confirmed = (ticket: Ticket): Ticket | undefined =>
  (ticket.confirm?.() ?? true) ? ticket : handBackUnused(ticket);

function handBackUnused(ticket: Ticket): undefined {
  ticket.record?.(undefined);
  ticket.release?.();
}
