import type { LimitException } from '../../exceptions.js';
import type { CallSetup, Outcome, ReleaseSlots } from '../call/work.js';

/** An attempt that asks to start. */
export interface Applicant {
  readonly call: CallSetup;
  /** Whether it has neither started nor ended. */
  readonly isWaiting: boolean;
  /** The step that last made it wait. */
  readonly waitsFor: Step | undefined;
  /** Aborts if it ends while it waits. It is made when it is first read. */
  readonly signal: AbortSignal;
}

/** What an attempt holds of one step. `record` and `release` are each called exactly once, in either order. */
export interface Ticket {
  /** Whether the attempt decides the state of a half-open circuit. */
  readonly isProbe?: boolean;
  /** Asked after each wait. A ticket that is no longer good is handed back, and its step is taken again. */
  confirm?(): boolean;
  /** A stream has given its first value. */
  onFirstValue?(): void;
  /** Learns how the attempt counts. A stream may run on. `undefined` if the attempt never had the use of it. */
  record?(outcome: Outcome | undefined): void;
  /** The attempt is over. */
  release?(): void;
}

/** One step of admission. It gives a ticket, a wait for one, or a refusal. A wait that fails rejects with its refusal. */
export type Step = (applicant: Applicant) => Ticket | Promise<Ticket> | LimitException;

/** The ticket of a step that has nothing to get back. */
const FREE: Ticket = {};
const ticketFor = (release: ReleaseSlots): Ticket => (release ? { release } : FREE);

/** Charges the attempt to the limits of its method's `@Pace` decorators, and holds the slots that they give. */
export const paceStep: Step = (applicant) => {
  const answer = applicant.call.work.pace!(applicant);
  return answer instanceof Promise ? answer.then(ticketFor) : ticketFor(answer);
};
