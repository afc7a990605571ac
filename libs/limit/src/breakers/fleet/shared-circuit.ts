import type { CircuitState } from '../../events.js';
import type { FleetRecord, Totals } from '../../storage/fleet.js';
import type { FleetStats } from '../breaker.js';
import { type Circuit, HALF_OPEN_RETRY_MS } from '../circuit/circuit.js';
import type { FleetLink } from './fleet-link.js';
import { adopt, mustYield, needsVolunteer, reopening } from './fleet-record.js';
import type { FleetReporter } from './fleet-reporter.js';
import type { CountsAs, Force, PermitSource, Permit } from '../circuit/permit.js';
import { ProbeLeases } from './probe-leases.js';

/**
 * A replica's side of the fleet's circuit. The local circuit always holds the state in force here: it follows
 * the fleet's record while that is not closed, and decides alone otherwise, and while Redis is unavailable.
 */
export class SharedCircuit implements PermitSource {
  /** Made for the first probe, which most circuits never see. */
  private leases: ProbeLeases | undefined = undefined;

  constructor(
    protected readonly local: Circuit,
    protected readonly link: FleetLink,
    private readonly reporter: FleetReporter,
  ) {}

  get state(): CircuitState {
    return this.local.state;
  }

  get lastFailure(): unknown {
    return this.local.lastFailure;
  }

  admit(leaseMs: number): Permit | undefined | Promise<Permit | undefined> {
    const starting = this.link.runtime.session.start();
    if (starting) return starting.then(() => this.admit(leaseMs));
    const record = this.governingRecord();
    if (!record) return this.local.admit(leaseMs);
    return this.mayClaim(record) ? this.claim(leaseMs) : this.refuse();
  }

  honours(permit: Permit): boolean {
    return this.local.honours(permit);
  }

  renew(permit: Permit, leaseMs: number): void {
    this.local.renew(permit, leaseMs);
    this.leases?.renew(permit, leaseMs);
  }

  record(permit: Permit, outcome: CountsAs, isSlow: boolean, now: number, failure?: unknown): void {
    const { local } = this;
    const pauseMs = outcome === 'failure' ? local.pauseAskedBy(failure, now) : 0;
    if (pauseMs > 0) {
      this.reporter.notePause(now + pauseMs);
      this.leases?.handBack(permit, 'failed');
      return local.record(permit, outcome, isSlow, now, failure, this.scope);
    }
    if (permit.isProbe) return this.recordProbe(permit, outcome, isSlow, now, failure);
    if (outcome === 'ignored' || !local.honours(permit)) return;
    const mayMatter = outcome === 'failure' || isSlow || local.failuresInARow > 0;
    local.record(permit, outcome, isSlow, now, failure);
    if (!local.forced) this.reporter.noteCall(mayMatter);
  }

  retryAfterMs(): number | undefined {
    // Whoever wins the claim, the circuit is about to be half-open.
    if (this.leases?.claimsUnderWay) return HALF_OPEN_RETRY_MS;
    const [record, ownMs] = [this.governingRecord(), this.local.retryAfterMs()];
    // Our own time is the later one while a pause is on its way to the fleet.
    return record?.state === 'open' ? Math.max(0, ownMs ?? 0, Math.ceil(this.probeInMs(record))) : ownMs;
  }

  onOpen(listener: () => void): () => void {
    return this.local.onOpen(listener);
  }

  totals(): Totals {
    return this.local.totals();
  }

  async fleetStats(): Promise<FleetStats> {
    await this.link.runtime.session.start();
    const reply = await this.link.send({ type: 'report', report: this.reporter.report() });
    if (!reply) return this.local.fleetStats();
    const { calls, failures, slowCalls, replicas } = reply;
    return { calls, failures, slowCalls, replicas };
  }

  force(force: Force | undefined): void {
    this.local.force(force, 'fleet');
    if (!force) this.follow(this.link.record);
  }

  reset(): void {
    // A reset closes the record first, so a record that is open has opened since, and stands.
    if (!this.governingRecord()) this.local.reset('fleet');
    this.follow(this.link.record);
  }

  /** Takes the fleet's record when it changes, and after an outage. */
  follow(record: FleetRecord | undefined): void {
    const { link, local } = this;
    const previous = link.record;
    link.record = record;
    this.leases?.deliverAgain();
    if (local.forced) return;
    if (record && !this.isAheadOf(record, previous)) adopt(local, record, previous);
    if (!record && previous && previous.state !== 'closed' && local.state !== 'closed')
      this.replace(previous);
    if (record && this.volunteers(record)) void link.send({ type: 'volunteer' });
    this.reporter.repeat();
  }

  stop(): void {
    this.reporter.stop();
    this.leases?.handBackAll();
  }

  /** For a record that has vanished while its outage still holds here. */
  protected replace(lost: FleetRecord): void {
    void this.link.send(reopening(lost));
  }

  protected volunteers(record: FleetRecord): boolean {
    return needsVolunteer(record, this.link.runtime.replica);
  }

  private get scope(): 'fleet' | 'instance' {
    return this.link.fleet.reachable ? 'fleet' : 'instance';
  }

  /** Our probe's outcome holds here at once, so that no call waits for its verdict to reach the fleet. */
  private get isAhead(): boolean {
    return this.leases !== undefined && this.leases.verdictsUnderWay > 0;
  }

  /** Whether the record is older than our own state, or only confirms the closing that we have made. */
  private isAheadOf(record: FleetRecord, previous: FleetRecord | undefined): boolean {
    return (
      this.isAhead && (record.id === previous?.id || (record.state === 'closed' && this.state === 'closed'))
    );
  }

  private governingRecord(): FleetRecord | undefined {
    const { record, fleet } = this.link;
    if (!record || record.state === 'closed' || !fleet.reachable || this.local.forced) return undefined;
    return this.isAhead && this.state === 'closed' ? undefined : record;
  }

  private probeInMs(record: FleetRecord): number {
    const { runtime, breaker } = this.link;
    return record.probeInMs() + (mustYield(record, runtime.replica) ? breaker.settings.openFor : 0);
  }

  private mayClaim(record: FleetRecord): boolean {
    if ((this.leases?.claimsUnderWay ?? 0) >= this.link.breaker.settings.probes) return false;
    return this.isAhead ? this.state === 'half-open' : this.probeInMs(record) <= 0;
  }

  private async claim(leaseMs: number): Promise<Permit | undefined> {
    this.leases ??= new ProbeLeases(this.link, () => this.catchUp());
    const answer = await this.leases.claim(
      leaseMs,
      () => this.governingRecord() && this.local.addProbe(leaseMs),
    );
    if (typeof answer === 'object') return answer;
    return answer === 'unanswered' || !this.governingRecord() ? this.local.admit(leaseMs) : this.refuse();
  }

  private refuse(): undefined {
    this.reporter.noteRefusal();
  }

  private recordProbe(
    permit: Permit,
    outcome: CountsAs,
    isSlow: boolean,
    now: number,
    failure: unknown,
  ): void {
    const { local, leases } = this;
    const verdict = outcome === 'ignored' ? outcome : outcome === 'failure' || isSlow ? 'failed' : 'passed';
    const leaseEnd = leases?.endOf(permit);
    if (leaseEnd !== undefined) {
      leases!.handBack(permit, verdict);
      // After its lease, only the fleet knows whether a probe still counts.
      return local.record(permit, now < leaseEnd ? outcome : 'ignored', isSlow, now, failure, this.scope);
    }
    const counts = !this.governingRecord() && local.honours(permit);
    local.record(permit, counts ? outcome : 'ignored', isSlow, now, failure);
    if (counts && verdict === 'failed') this.reporter.noteFailedProbe(now);
  }

  /** The fleet may not have decided as we took for granted. */
  private catchUp(): void {
    const { record } = this.link;
    if (record && !this.isAhead && !this.local.forced) adopt(this.local, record, record);
  }
}
