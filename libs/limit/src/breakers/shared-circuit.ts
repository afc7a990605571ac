import { randomUUID } from 'node:crypto';
import type { BreakerSettings } from '../config/breaker-schema.js';
import type { CircuitState } from '../events.js';
import type { Runtime } from '../runtime.js';
import {
  type Fleet,
  type FleetMessage,
  type FleetRecord,
  type FleetReply,
  NO_RECORD,
  type Report,
  type Totals,
  type Verdict,
} from '../storage/fleet.js';
import type { FleetStats } from './breaker.js';
import type { Circuit } from './circuit.js';
import { FleetReporter } from './fleet-reporter.js';
import type { Force, Gate, Outcome, Permit } from './gate.js';

const NO_CALLS: Report = { calls: 0, failures: 0, slowCalls: 0, failuresInARow: 0 };

/**
 * A replica's side of the fleet's circuit. The local circuit always holds the state in force here: it follows
 * the fleet's record while that is not closed, and decides alone otherwise, and while Redis is away.
 */
export class SharedCircuit implements Gate {
  private fleetRecord?: FleetRecord;
  private readonly reporter: FleetReporter;
  /** The fleet's lease behind each of our probes. */
  private readonly leases = new Map<Permit, string>();
  /** Verdicts that an outage may have swallowed, by lease. Until they arrive, their leases hold up the fleet. */
  private readonly undelivered = new Map<string, Verdict>();
  /** When a probe last failed that this replica made alone. */
  private failedAloneAt = -Infinity;
  private claimsUnderWay = 0;
  private verdictUnderWay?: Promise<void>;

  constructor(
    private readonly local: Circuit,
    private readonly breaker: { readonly name: string; readonly settings: BreakerSettings },
    private readonly fleet: Fleet,
    private readonly runtime: Runtime,
  ) {
    this.reporter = new FleetReporter(
      runtime.clock,
      () => this.report(),
      (report) => this.send({ type: 'report', report }),
    );
    runtime.onStop(fleet.watch(breaker.name, (record) => this.follow(record)));
    runtime.onStop(() => this.stop());
  }

  get state(): CircuitState {
    return this.local.state;
  }

  get lastFailure(): unknown {
    return this.local.lastFailure;
  }

  admit(leaseMs: number): Permit | undefined | Promise<Permit | undefined> {
    // A caller who comes straight after our probe should meet the state that the probe brought about.
    const pending = this.runtime.session.start() ?? this.verdictUnderWay;
    if (pending) return pending.then(() => this.admit(leaseMs));
    const record = this.governingRecord();
    if (!record) return this.local.admit(leaseMs);
    const mayClaim = this.claimsUnderWay < this.breaker.settings.probes && this.probeInMs(record) <= 0;
    return mayClaim ? this.claim(leaseMs) : undefined;
  }

  honours(permit: Permit): boolean {
    return this.local.honours(permit);
  }

  record(permit: Permit, outcome: Outcome, isSlow: boolean, now: number, failure?: unknown): void {
    if (permit.isProbe) return this.recordProbe(permit, outcome, isSlow, now);
    if (outcome === 'ignored' || !this.local.honours(permit)) return;
    const isUrgent = outcome === 'failure' || isSlow || this.local.failuresInARow > 0;
    this.local.record(permit, outcome, isSlow, now, failure);
    if (!this.local.forced) this.reporter.noteCall(isUrgent);
  }

  retryAfterMs(): number | undefined {
    const record = this.governingRecord();
    return record?.state === 'open'
      ? Math.max(0, Math.ceil(this.probeInMs(record)))
      : this.local.retryAfterMs();
  }

  totals(): Totals {
    return this.local.totals();
  }

  async fleetStats(): Promise<FleetStats> {
    await this.runtime.session.start();
    const reply = await this.send({ type: 'report', report: this.report() });
    if (!reply) return this.local.fleetStats();
    const { calls, failures, slowCalls, replicas } = reply;
    return { calls, failures, slowCalls, replicas };
  }

  force(force: Force | undefined): void {
    this.local.force(force, 'fleet');
    if (!force) this.follow(this.fleetRecord);
  }

  reset(): void {
    // A reset closes the record first, so a record that is open has opened since, and stands.
    if (!this.governingRecord()) this.local.reset('fleet');
    this.follow(this.fleetRecord);
  }

  /** Closes the fleet's record, for an operator. Gives whether that reached the storage. */
  async closeRecord(reason: 'forced' | 'reset'): Promise<boolean> {
    await this.runtime.session.start();
    return (await this.send({ type: 'close', reason })) !== undefined;
  }

  /** A replica that is shut down while it probes need not keep the others waiting for its lease. */
  private stop(): void {
    this.reporter.stop();
    for (const lease of this.leases.values()) void this.deliver(lease, 'ignored');
    this.leases.clear();
  }

  private governingRecord(): FleetRecord | undefined {
    const record = this.fleetRecord;
    return record && record.state !== 'closed' && this.fleet.reachable && !this.local.forced
      ? record
      : undefined;
  }

  /** The replica whose probe failed lets a volunteer go first, so that a sick one cannot keep the circuit open. */
  private probeInMs(record: FleetRecord): number {
    const yields = record.hasVolunteer && record.failedBy === this.runtime.replica;
    return record.probeInMs() + (yields ? this.breaker.settings.openFor : 0);
  }

  private report(): Report {
    const { local } = this;
    // Failures under a forced state must not open the fleet's circuit behind it.
    if (local.forced) return NO_CALLS;
    const { window, minimumCalls } = this.breaker.settings;
    const { calls, failures, slowCalls } = local.totals();
    // An open circuit's window runs empty. Its failed probe speaks for it, or replicas that each opened alone
    // would never find out about each other.
    return local.state !== 'closed' && this.runtime.clock.now() < this.failedAloneAt + window
      ? { calls: calls + 1, failures: failures + 1, slowCalls, failuresInARow: minimumCalls }
      : { calls, failures, slowCalls, failuresInARow: local.failuresInARow };
  }

  private async claim(leaseMs: number): Promise<Permit | undefined> {
    const lease = randomUUID();
    this.claimsUnderWay++;
    const reply = await this.send({ type: 'claim', lease, leaseMs });
    this.claimsUnderWay--;
    const isGoverned = reply !== undefined && this.governingRecord() !== undefined;
    const permit = isGoverned && reply.granted ? this.local.addProbe(leaseMs) : undefined;
    if (permit) this.leases.set(permit, lease);
    // An outage may have swallowed the grant.
    else if (reply?.granted ?? !this.fleet.reachable) void this.deliver(lease, 'ignored');
    return isGoverned ? permit : this.local.admit(leaseMs);
  }

  private recordProbe(permit: Permit, outcome: Outcome, isSlow: boolean, now: number): void {
    const lease = this.leases.get(permit);
    const verdict = outcome === 'ignored' ? outcome : outcome === 'failure' || isSlow ? 'failed' : 'passed';
    if (!lease) {
      const counts = !this.governingRecord() && this.local.honours(permit);
      this.local.record(permit, counts ? outcome : 'ignored', isSlow, now);
      if (!counts || verdict !== 'failed') return;
      this.failedAloneAt = now;
      return this.reporter.noteCall(true);
    }
    this.leases.delete(permit);
    const underWay = this.deliver(lease, verdict).then((isDelivered) => {
      if (this.verdictUnderWay === underWay) this.verdictUnderWay = undefined;
      this.local.record(permit, isDelivered ? 'ignored' : outcome, isSlow, now);
    });
    this.verdictUnderWay = underWay;
  }

  private async deliver(lease: string, verdict: Verdict): Promise<boolean> {
    this.undelivered.delete(lease);
    const reply = await this.send({ type: 'verdict', lease, verdict });
    if (!reply) this.undelivered.set(lease, verdict);
    return reply !== undefined;
  }

  private follow(record: FleetRecord | undefined): void {
    const previous = this.fleetRecord;
    this.fleetRecord = record;
    this.undelivered.forEach((verdict, lease) => void this.deliver(lease, verdict));
    if (this.local.forced) return;
    if (record) this.adopt(record, previous);
    else this.replaceLost(previous);
    const isOthersFailure = record?.failedBy !== undefined && record.failedBy !== this.runtime.replica;
    if (isOthersFailure && !record.hasVolunteer) void this.send({ type: 'volunteer' });
    this.reporter.repeat();
  }

  private adopt(record: FleetRecord, previous: FleetRecord | undefined): void {
    const { local } = this;
    const { state, reason, openForMs } = record;
    const isNew = record.id !== previous?.id;
    // A quick probe can begin and end between two readings. Subscribers still see each legal step.
    if (isNew && previous?.state === 'open' && local.state === 'open' && reason.startsWith('probe-')) {
      local.halfOpen(openForMs, 'fleet');
    }
    if (state === 'closed') {
      if (isNew) local.close(reason, 'fleet');
      return;
    }
    if (state === 'open' || local.state === 'closed')
      local.open(openForMs, record.probeInMs(), reason, 'fleet');
    if (state === 'half-open' && local.state === 'open') local.halfOpen(openForMs, 'fleet');
  }

  /**
   * Redis came back empty. An outage that still holds here is written again, so that all close together. The probe
   * is due by the lost record, not by our own probes since: they may have failed only here.
   */
  private replaceLost(lost: FleetRecord | undefined): void {
    if (!lost || lost.state === 'closed' || this.local.state === 'closed') return;
    const { id, reason, openForMs } = lost;
    const probeInMs = lost.state === 'open' ? Math.max(0, lost.probeInMs()) : 0;
    void this.send({ type: 'reopen', id, reason, openForMs, probeInMs });
  }

  private send(message: FleetMessage): Promise<FleetReply | undefined> {
    const { name: circuit, settings: rule } = this.breaker;
    const recordId = this.fleetRecord?.id ?? NO_RECORD;
    return this.fleet.send({ circuit, replica: this.runtime.replica, recordId, rule }, message);
  }
}
