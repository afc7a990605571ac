import { CircuitOpenException } from '../../exceptions.js';
import type { Permit } from '../gate.js';
import type { Outcome } from '../outcome.js';
import { type CallSetup, timeoutOf } from '../work.js';
import type { Applicant, Step, Ticket } from './step.js';

/** How long a probe without a timeout holds its slot, and the margin of one that has a timeout. */
const [UNTIMED_LEASE_MS, LEASE_MARGIN_MS] = [30_000, 1000];

function leaseOf(call: CallSetup): number {
  const timeoutMs = timeoutOf(call);
  return timeoutMs > 0 ? timeoutMs + LEASE_MARGIN_MS : UNTIMED_LEASE_MS;
}

/** Asks the circuit. Only the fleet's makes an attempt wait, and only for a probe. */
export const circuitStep: Step = (applicant) => {
  const { call } = applicant;
  const permit = call.partition.circuit.admit(leaseOf(call));
  if (permit instanceof Promise) return ticketLater(applicant, permit);
  return permit ? ticketFor(applicant, permit) : refusal(call);
};

async function ticketLater(applicant: Applicant, answer: Promise<Permit | undefined>): Promise<Ticket> {
  const permit = await answer;
  if (!permit) throw refusal(applicant.call);
  return ticketFor(applicant, permit);
}

function ticketFor(applicant: Applicant, permit: Permit): Ticket {
  return new CircuitTicket(applicant.call, permit);
}

function refusal({ breaker, partition: { circuit } }: CallSetup): CircuitOpenException {
  return breaker.refuse(new CircuitOpenException(breaker.name, circuit.retryAfterMs(), circuit.lastFailure));
}

class CircuitTicket implements Ticket {
  constructor(
    protected readonly call: CallSetup,
    protected readonly permit: Permit,
  ) {}

  get isProbe(): boolean {
    return this.permit.isProbe;
  }

  confirm(): boolean {
    return this.call.partition.circuit.honours(this.permit);
  }

  record(outcome: Outcome | undefined): void {
    const { breaker, partition } = this.call;
    if (!outcome) return partition.circuit.record(this.permit, 'ignored', false, 0);
    const { verdict, result, at, durationMs = 0 } = outcome;
    const { slowCall } = breaker.settings;
    const failure = verdict.counts === 'failure' ? result : undefined;
    partition.circuit.record(this.permit, verdict.counts, slowCall > 0 && durationMs > slowCall, at, failure);
  }
}
