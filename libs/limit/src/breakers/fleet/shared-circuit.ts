import type { CircuitState } from '../../events.js';
import { type FleetRecord, NO_RECORD, type Totals } from '../../storage/fleet.js';
import type { FleetStats } from '../breaker.js';
import { type Circuit, HALF_OPEN_RETRY_MS, probeResult } from '../circuit/circuit.js';
import type { CountsAs, Force, Permit, PermitSource } from '../circuit/permit.js';
import type { FleetLink } from './fleet-link.js';
import { FleetReporter } from './fleet-reporter.js';
import { ProbeLeases } from './probe-leases.js';

/** Who decides for this replica. Only where the fleet does is there a record. */
type Mode =
  /** An operator does, and the fleet's record waits. */
  | { readonly is: 'forced'; readonly record?: never }
  /** The local circuit does: the fleet's is closed, or out of reach. */
  | { readonly is: 'alone'; readonly record?: never }
  /** The fleet's circuit is open or half-open, and hands out the probes. */
  | { readonly is: 'following'; readonly record: FleetRecord }
  /** The same, but our probe's result is on its way there. It holds here already, so that no call waits for it. */
  | { readonly is: 'ahead'; readonly record: FleetRecord }
  /** That result has closed the local circuit. */
  | { readonly is: 'closing'; readonly record?: never };

const [FORCED, ALONE, CLOSING]: Mode[] = [{ is: 'forced' }, { is: 'alone' }, { is: 'closing' }];

/** A replica's side of the fleet's circuit, a breaker's or a key's. The local circuit holds the state in force here. */
export class SharedCircuit implements PermitSource {
  private readonly reporter: FleetReporter;
  private readonly leases: ProbeLeases;

  constructor(
    private readonly local: Circuit,
    private readonly link: FleetLink,
  ) {
    this.reporter = new FleetReporter(local, link);
    this.leases = new ProbeLeases(local, link, () => this.catchUp());
    if (link.record) this.follow(link.record);
  }

  get state(): CircuitState {
    return this.local.state;
  }

  get lastFailure(): unknown {
    return this.local.lastFailure;
  }

  admit(leaseMs: number): Permit | undefined | Promise<Permit | undefined> {
    const { local, mode } = this;
    const starting = local.breaker.runtime.session.start();
    if (starting) return starting.then(() => this.admit(leaseMs));
    if (!mode.record) return local.admit(leaseMs);
    const isDue = mode.is === 'ahead' ? this.state === 'half-open' : this.probeInMs(mode.record) <= 0;
    const hasRoom = this.leases.underWay.claims < local.breaker.settings.probes;
    return isDue && hasRoom ? this.claim(leaseMs) : this.refuse();
  }

  honours(permit: Permit): boolean {
    return this.local.honours(permit);
  }

  renew(permit: Permit, leaseMs: number): void {
    this.local.renew(permit, leaseMs);
    this.leases.renew(permit, leaseMs);
  }

  record(permit: Permit, outcome: CountsAs, isSlow: boolean, now: number, failure?: unknown): void {
    const { local, reporter } = this;
    const pauseMs = outcome === 'failure' ? local.pauseAskedBy(failure, now) : 0;
    if (pauseMs > 0) reporter.notePause(now + pauseMs);
    const leaseEnd = permit.isProbe ? this.leases.handBack(permit, probeResult(outcome, isSlow)) : undefined;
    if (pauseMs > 0 || leaseEnd !== undefined) {
      // After its lease, only the fleet knows whether a probe still counts.
      const counted = pauseMs > 0 || now < leaseEnd! ? outcome : 'ignored';
      local.record(permit, counted, isSlow, now, failure, this.link.fleet.reachable ? 'fleet' : 'instance');
    } else if (permit.isProbe) {
      // A probe of this replica alone counts only while the fleet has no say.
      const counts = !this.mode.record && local.honours(permit);
      local.record(permit, counts ? outcome : 'ignored', isSlow, now, failure);
      if (counts && probeResult(outcome, isSlow) === 'failed') reporter.noteFailedProbe(now);
    } else if (outcome !== 'ignored' && local.honours(permit)) {
      const mayMatter = outcome === 'failure' || isSlow || local.failuresInARow > 0;
      local.record(permit, outcome, isSlow, now, failure);
      if (!local.forced) reporter.noteCall(mayMatter);
    }
  }

  forgive(failures: number): void {
    this.local.forgive(failures);
  }

  retryAfterMs(): number | undefined {
    // Whoever wins the claim, the circuit is about to be half-open.
    if (this.leases.underWay.claims > 0) return HALF_OPEN_RETRY_MS;
    const [{ record }, ownMs] = [this.mode, this.local.retryAfterMs()];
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
    const { link } = this;
    await this.local.breaker.runtime.session.start();
    const reply = link.isWatched && (await link.send({ type: 'report', report: this.reporter.report() }));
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
    if (!this.mode.record) this.local.reset('fleet');
    this.follow(this.link.record);
  }

  /** Takes the fleet's record when it changes, and after an outage. */
  follow(record: FleetRecord | undefined): void {
    const { link, mode } = this;
    const previous = link.record;
    link.record = record;
    this.leases.deliverStranded();
    if (mode.is === 'forced') return;
    if (record) {
      const isOvertaken = (mode.is === 'ahead' || mode.is === 'closing') && record.id === previous?.id;
      const onlyConfirms = mode.is === 'closing' && record.state === 'closed';
      if (!isOvertaken && !onlyConfirms) this.adopt(record, previous);
      this.volunteer(record);
    } else if (previous && previous.state !== 'closed' && this.state !== 'closed') this.replace(previous);
    this.reporter.repeat();
  }

  stop(): void {
    this.reporter.stop();
    this.leases.handBackAll();
  }

  private get mode(): Mode {
    const { record, fleet } = this.link;
    if (this.local.forced) return FORCED;
    if (!record || record.state === 'closed' || !fleet.reachable) return ALONE;
    if (this.leases.underWay.results === 0) return { is: 'following', record };
    return this.state === 'closed' ? CLOSING : { is: 'ahead', record };
  }

  /** A replica whose probe has lately failed lets others go first, so that sick ones cannot keep the circuit open. */
  private probeInMs(record: FleetRecord): number {
    const { runtime, settings } = this.local.breaker;
    const { hasVolunteer, failedBy, yielding } = record;
    const yields = (hasVolunteer && failedBy === runtime.replica) || yielding?.includes(runtime.replica);
    return record.probeInMs() + (yields ? settings.openFor : 0);
  }

  private async claim(leaseMs: number): Promise<Permit | undefined> {
    const answer = await this.leases.claim(leaseMs, () => this.mode.record && this.local.addProbe(leaseMs));
    if (typeof answer === 'object') return answer;
    return answer === 'unanswered' || !this.mode.record ? this.local.admit(leaseMs) : this.refuse();
  }

  private refuse(): undefined {
    this.reporter.noteRefusal();
  }

  /** The fleet may not have decided on our probe as we took for granted. */
  private catchUp(): void {
    const { mode } = this;
    if (mode.is === 'following') this.adopt(mode.record, mode.record);
  }

  /** Brings the local circuit into the record's state. */
  private adopt(record: FleetRecord, previous: FleetRecord | undefined): void {
    const { local } = this;
    const { state, reason, openForMs } = record;
    const isNew = record.id !== (previous?.id ?? NO_RECORD);
    // A quick probe can begin and end between two readings. Subscribers still see each legal step.
    if (isNew && previous?.state === 'open' && local.state === 'open' && reason.startsWith('probe-'))
      local.halfOpen(openForMs, 'fleet');
    if (state === 'closed') return isNew ? local.close(reason, 'fleet') : undefined;
    if (state === 'open' || local.state === 'closed')
      local.open(openForMs, record.probeInMs(), reason, 'fleet');
    if (state === 'half-open' && local.state === 'open') local.halfOpen(openForMs, 'fleet');
  }

  /** Offers to take the probe after another replica's has failed. Not for a key, for which most have no calls. */
  private volunteer({ failedBy, hasVolunteer }: FleetRecord): void {
    const { key, breaker } = this.local;
    if (key === undefined && failedBy && failedBy !== breaker.runtime.replica && !hasVolunteer)
      void this.link.send({ type: 'volunteer' });
  }

  /** Writes an open record again that has vanished, so that all close together, unless it is an abandoned key's. */
  private replace(lost: FleetRecord): void {
    if (this.local.key !== undefined && lost.hasExpired()) return this.local.close('reset', 'fleet');
    const { id, reason, openForMs } = lost;
    // The probe is due by the lost record, not by our own probes since: they may have failed only here.
    const probeInMs = lost.state === 'open' ? Math.max(0, lost.probeInMs()) : 0;
    void this.link.send({ type: 'reopen', id, reason, openForMs, probeInMs });
  }
}
