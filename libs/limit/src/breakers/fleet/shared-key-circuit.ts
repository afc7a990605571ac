import { type FleetRecord, NO_RECORD, type Report } from '../../storage/fleet.js';
import type { Timer } from '../../time/timer-heap.js';
import type { FleetStats } from '../breaker.js';
import type { Circuit } from '../circuit/circuit.js';
import type { FleetLink } from './fleet-link.js';
import { FleetReporter, NO_CALLS } from './fleet-reporter.js';
import type { Force } from '../circuit/permit.js';
import { SharedCircuit } from './shared-circuit.js';

const hasFaults = ({ failures, slowCalls }: Report): boolean => failures + slowCalls > 0;

/** Says nothing of a key until it fails here, or its record shows that it has failed elsewhere. */
class KeyReporter extends FleetReporter {
  override report(): Report {
    const report = super.report();
    return this.link.record || hasFaults(report) ? report : NO_CALLS;
  }

  override noteCall(mayMatter: boolean): void {
    if (mayMatter || this.link.record) super.noteCall(mayMatter);
  }

  /** Only a report that is judged makes the record. */
  protected override showsTrouble(report: Report): boolean {
    return (!this.link.record && hasFaults(report)) || super.showsTrouble(report);
  }
}

/** The shared circuit of one key. Its record also carries an operator's force or reset, and does not last for ever. */
export class SharedKeyCircuit extends SharedCircuit {
  /** The record whose force was last put on. */
  private forcedBy: string | undefined = undefined;
  /** Set while that force holds. */
  private forceEnd: Timer | undefined = undefined;

  constructor(
    local: Circuit,
    link: FleetLink,
    /** Has the force of the whole breaker, to which a key returns. */
    private readonly whole: { readonly forced?: Force },
  ) {
    super(local, link, new KeyReporter(local, link));
    if (link.record) this.follow(link.record);
  }

  override async fleetStats(): Promise<FleetStats> {
    await this.link.runtime.session.start();
    return this.link.record ? super.fleetStats() : this.local.fleetStats();
  }

  // A command for the whole breaker also replaces this key's record, which is what ends the key's own force.
  override force(force: Force | undefined): void {
    if (!this.forceEnd) super.force(force);
  }

  override reset(): void {
    if (!this.forceEnd) super.reset();
  }

  override follow(record: FleetRecord | undefined): void {
    if (!record || record.id === NO_RECORD) this.restoreForce(this.link.record);
    else if (record.force && record.force.remainingMs() > 0) this.hold(record.id, record.force);
    else if (record.id !== this.link.recordId) this.release(record.reason === 'reset');
    super.follow(record);
  }

  override stop(): void {
    super.stop();
    this.clearForceEnd();
  }

  /** Nobody has called the key for an hour, so the fleet forgets it. */
  protected override replace(lost: FleetRecord): void {
    if (lost.hasExpired()) this.local.close('reset', 'fleet');
    else super.replace(lost);
  }

  /** Most replicas have no calls for most keys, so only those that refuse some are waited for. */
  protected override volunteers(): boolean {
    return false;
  }

  private hold(recordId: string, force: NonNullable<FleetRecord['force']>): void {
    if (recordId === this.forcedBy) return;
    const { clock } = this.link.runtime;
    const endsAt = clock.now() + force.remainingMs();
    this.clearForceEnd();
    this.forcedBy = recordId;
    this.forceEnd = clock.setTimer(endsAt, () => this.release(false));
    this.local.force({ state: force.state, endsAt }, 'fleet');
  }

  private release(isReset: boolean): void {
    const wasHeld = this.forceEnd !== undefined;
    this.clearForceEnd();
    if (isReset) this.local.reset('fleet');
    else if (wasHeld) this.local.force(this.whole.forced, 'fleet');
  }

  private restoreForce(lost: FleetRecord | undefined): void {
    if (!lost?.force || lost.force.remainingMs() <= 0) return;
    const force = { state: lost.force.state, durationMs: lost.force.remainingMs() };
    void this.link.send({ type: 'close', reason: 'forced', force, isLost: true });
  }

  private clearForceEnd(): void {
    this.link.runtime.clock.clearTimer(this.forceEnd);
    this.forceEnd = undefined;
  }
}
