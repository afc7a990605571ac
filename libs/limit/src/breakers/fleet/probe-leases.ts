import { randomUUID } from 'node:crypto';
import type { ProbeResult } from '../../storage/fleet.js';
import type { FleetLink } from './fleet-link.js';
import type { Permit } from '../circuit/permit.js';

interface Lease {
  readonly id: string;
  endsAt: number;
}

/** The fleet's leases behind this replica's probes: claimed, renewed, and handed back with a verdict. */
export class ProbeLeases {
  claimsUnderWay = 0;
  verdictsUnderWay = 0;
  private readonly held = new Map<Permit, Lease>();
  /** Verdicts that an outage may have swallowed, by lease. Until they arrive, their leases hold up the fleet. */
  private readonly undelivered = new Map<string, ProbeResult>();

  constructor(
    private readonly link: FleetLink,
    private readonly onDelivered: () => void,
  ) {}

  /** Asks for a lease. If one is granted, it goes to the permit that `takeUp` gives, or else straight back. */
  async claim(leaseMs: number, takeUp: () => Permit | undefined): Promise<'unanswered' | Permit | undefined> {
    const lease = { id: randomUUID(), endsAt: this.link.runtime.clock.now() + leaseMs };
    this.claimsUnderWay++;
    const reply = await this.link.send({ type: 'claim', lease: lease.id, leaseMs });
    this.claimsUnderWay--;
    const permit = reply?.granted ? takeUp() : undefined;
    if (permit) this.held.set(permit, lease);
    // An outage may have swallowed the grant.
    else if (reply?.granted ?? !this.link.fleet.reachable) void this.deliver(lease.id, 'ignored');
    return reply ? permit : 'unanswered';
  }

  /** When the lease of this permit ends, if it has one. */
  endOf(permit: Permit): number | undefined {
    return this.held.get(permit)?.endsAt;
  }

  renew(permit: Permit, leaseMs: number): void {
    const lease = this.held.get(permit);
    if (!lease) return;
    lease.endsAt = this.link.runtime.clock.now() + leaseMs;
    void this.link.send({ type: 'renew', lease: lease.id, leaseMs });
  }

  handBack(permit: Permit, verdict: ProbeResult): void {
    const lease = this.held.get(permit);
    this.held.delete(permit);
    if (lease) void this.deliver(lease.id, verdict);
  }

  /** A replica that stops while it probes need not keep the others waiting. */
  handBackAll(): void {
    for (const permit of this.held.keys()) this.handBack(permit, 'ignored');
  }

  deliverAgain(): void {
    for (const [lease, verdict] of this.undelivered) void this.deliver(lease, verdict);
  }

  private async deliver(lease: string, verdict: ProbeResult): Promise<void> {
    this.undelivered.delete(lease);
    this.verdictsUnderWay++;
    const reply = await this.link.send({ type: 'verdict', lease, verdict });
    this.verdictsUnderWay--;
    if (reply) this.onDelivered();
    else this.undelivered.set(lease, verdict);
  }
}
