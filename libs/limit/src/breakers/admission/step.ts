import type { LimitException } from '../../exceptions.js';
import type { CallSetup, ReleaseSlots } from '../call/work.js';
import type { Ticket } from './ticket.js';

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
