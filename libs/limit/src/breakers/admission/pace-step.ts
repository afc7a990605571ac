import { FREE, type Step, type Ticket } from './step.js';

const ticketFor = (release: (() => void) | undefined): Ticket => (release ? { release } : FREE);

/** Charges the attempt to the limits of its method's `@Pace` decorators, and holds the slots that they give. */
export const paceStep: Step = (applicant) => {
  const answer = applicant.call.work.pace?.(applicant);
  return answer instanceof Promise ? answer.then(ticketFor) : ticketFor(answer);
};
