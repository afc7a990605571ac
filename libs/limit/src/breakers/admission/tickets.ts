import { LimitException } from '../../exceptions.js';
import { type CallSetup, isGivenUp, type Outcome } from '../call/work.js';
import { bulkheadStep } from './bulkhead.js';
import { circuitStep } from './circuit-step.js';
import { type Applicant, paceStep, type Step, type Ticket } from './step.js';

/** In order. The pace comes last, so that an attempt which another step refuses spends nothing. */
const STEPS: readonly Step[] = [circuitStep, bulkheadStep, paceStep];
const PACE_ALONE: readonly Step[] = [paceStep];

/** Who is told whether an attempt may start. */
export interface Candidate {
  onAdmitted(): void;
  onRefused(error: unknown): void;
}

/** Takes one attempt through the steps, keeps its tickets, and hands them back. */
export class Tickets implements Applicant {
  isWaiting = true;
  waitsFor: Step | undefined = undefined;
  private readonly steps: readonly Step[];
  /** One for each step that has been passed. */
  private readonly tickets: (Ticket | undefined)[];
  private controller: AbortController | undefined = undefined;

  constructor(
    readonly call: CallSetup,
    private readonly candidate: Candidate,
  ) {
    this.steps = call.breaker.enforces ? STEPS : PACE_ALONE;
    // oxlint-disable-next-line unicorn/no-new-array -- `Array.from` costs more than the rest of a call.
    this.tickets = new Array<Ticket | undefined>(this.steps.length);
  }

  get signal(): AbortSignal {
    return (this.controller ??= new AbortController()).signal;
  }

  get isProbe(): boolean {
    for (const ticket of this.tickets) if (ticket?.isProbe) return true;
    return false;
  }

  /** Goes as far as it can. After a wait it starts from the top, as a circuit may have opened meanwhile. */
  collect(): void {
    if (isGivenUp(this.call)) return;
    const { steps, tickets } = this;
    for (let i = 0; i < steps.length && this.isWaiting; i++) {
      if (tickets[i] && this.confirm(i)) continue;
      try {
        const answer = steps[i](this);
        if (answer instanceof Promise) return this.collectAfter(answer, i);
        if (answer instanceof LimitException) return this.candidate.onRefused(answer);
        this.keep(i, answer);
      } catch (error) {
        return this.candidate.onRefused(error);
      }
    }
    if (!this.isWaiting) return;
    this.isWaiting = false;
    this.controller = undefined;
    this.candidate.onAdmitted();
  }

  /** A promise, unlike a callback, carries the caller's async context across the wait. */
  collectAfter(wait: Promise<Ticket | void>, step?: number): void {
    this.waitsFor = step === undefined ? undefined : this.steps[step];
    wait.then(
      (ticket) => {
        if (ticket) this.keep(step!, ticket);
        this.collect();
      },
      (error) => this.candidate.onRefused(error),
    );
  }

  onFirstValue(): void {
    for (const ticket of this.tickets) ticket?.onFirstValue?.();
  }

  record(outcome: Outcome): void {
    for (const ticket of this.tickets) ticket?.record?.(outcome);
  }

  /** Ends any wait, and frees all that the attempt holds. */
  release(): void {
    this.isWaiting = false;
    this.controller?.abort(WITHDRAWN);
    for (const ticket of this.tickets) ticket?.release?.();
  }

  private keep(step: number, ticket: Ticket): void {
    if (this.isWaiting) this.tickets[step] = ticket;
    else handBackUnused(ticket);
  }

  private confirm(step: number): boolean {
    const ticket = this.tickets[step]!;
    if (ticket.confirm?.() ?? true) return true;
    this.tickets[step] = undefined;
    handBackUnused(ticket);
    return false;
  }
}

function handBackUnused(ticket: Ticket): void {
  ticket.record?.(undefined);
  ticket.release?.();
}

/** No caller sees it: the attempt has ended with its own reason. */
const WITHDRAWN = new DOMException('The attempt has ended', 'AbortError');
