import { CircuitOpenException } from '../../exceptions.js';
import type { Timer } from '../../time/timer-heap.js';
import type { Permit } from '../circuit/permit.js';
import { type CallSetup, timeoutOf } from '../call/work.js';
import type { Outcome } from '../failures/verdict.js';
import { type Applicant, paceStep, type Step } from './step.js';
import type { Ticket } from './ticket.js';

/** How long a probe without a timeout holds its slot, and the margin of one that has a timeout. */
const [UNTIMED_LEASE_MS, LEASE_MARGIN_MS] = [30_000, 1000];

/** Asks the circuit. Only the fleet's makes an attempt wait, and only for a probe. */
export const circuitStep: Step = (applicant) => {
  const { call } = applicant;
  const permit = call.partition.circuit.admit(leaseOf(call));
  if (permit instanceof Promise) return ticketLater(applicant, permit);
  return permit ? ticketFor(applicant, permit) : refusal(call);
};

function leaseOf(call: CallSetup): number {
  const timeoutMs = timeoutOf(call);
  return timeoutMs > 0 ? timeoutMs + LEASE_MARGIN_MS : UNTIMED_LEASE_MS;
}

function refusal({ breaker, partition: { circuit } }: CallSetup): CircuitOpenException {
  return breaker.refuse(new CircuitOpenException(breaker.name, circuit.retryAfterMs(), circuit.lastFailure));
}

async function ticketLater(applicant: Applicant, answer: Promise<Permit | undefined>): Promise<Ticket> {
  const permit = await answer;
  if (!permit) throw refusal(applicant.call);
  return ticketFor(applicant, permit);
}

function ticketFor(applicant: Applicant, permit: Permit): Ticket {
  return permit.isProbe ? new ProbeTicket(applicant, permit) : new CircuitTicket(applicant.call, permit);
}

class CircuitTicket implements Ticket {
  constructor(
    protected readonly call: CallSetup,
    protected readonly permit: Permit,
  ) {}

  confirm(): boolean {
    return this.call.partition.circuit.honours(this.permit);
  }

  record(outcome: Outcome | undefined): void {
    const { circuit } = this.call.partition;
    if (!outcome) return circuit.record(this.permit, 'ignored', false, 0);
    const { verdict, result, at, durationMs = 0 } = outcome;
    const { slowCall } = this.call.breaker.settings;
    const failure = verdict.counts === 'failure' ? result : undefined;
    circuit.record(this.permit, verdict.counts, slowCall > 0 && durationMs > slowCall, at, failure);
  }
}

/**
 * Keeps a probe's lease while it waits for its pace, or a long queue would outlast every probe. A wait for the
 * bulkhead has no bound, so there the lease runs out, and another replica may probe.
 */
class ProbeTicket extends CircuitTicket {
  readonly isProbe = true;
  private leasedAt = this.call.breaker.runtime.clock.now();
  private renewal: Timer | undefined = undefined;

  constructor(
    private readonly applicant: Applicant,
    permit: Permit,
  ) {
    super(applicant.call, permit);
    if (this.call.work.pace) this.renewLater();
  }

  override confirm(): boolean {
    if (!super.confirm()) return false;
    // What is left of the lease must cover the whole timeout.
    if (this.call.breaker.runtime.clock.now() - this.leasedAt > LEASE_MARGIN_MS / 2) this.renew();
    return true;
  }

  release(): void {
    this.call.breaker.runtime.clock.clearTimer(this.renewal);
  }

  private renew(): void {
    this.leasedAt = this.call.breaker.runtime.clock.now();
    this.call.partition.circuit.renew(this.permit, leaseOf(this.call));
  }

  private renewLater(): void {
    const { clock } = this.call.breaker.runtime;
    this.renewal = clock.setTimer(clock.now() + leaseOf(this.call) / 2, () => {
      if (!this.applicant.isWaiting) return;
      if (this.applicant.waitsFor === paceStep) this.renew();
      this.renewLater();
    });
  }
}
