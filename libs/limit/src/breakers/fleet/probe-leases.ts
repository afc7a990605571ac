import { randomUUID } from 'node:crypto';
import type { ProbeResult } from '../../storage/fleet.js';
import type { Permit } from '../circuit/permit.js';
import type { FleetLink } from './fleet-link.js';

type Lease =
  | { readonly is: 'claimed' }
  | { readonly is: 'held'; readonly permit: Permit; readonly endsAt: number }
  | { readonly is: 'returning' }
  /** An outage may have swallowed its result. Until that arrives, the lease holds up the fleet. */
  | { readonly is: 'stranded'; readonly result: ProbeResult };

/** The fleet's leases behind this replica's probes: claimed, renewed, and handed back with a result. */
export class ProbeLeases {
  private readonly leases = new Map<string, Lease>();

  constructor(
    private readonly link: FleetLink,
    private readonly onReturned: () => void,
  ) {}

  count(stage: Lease['is']): number {
    return [...this.leases.values()].filter(({ is }) => is === stage).length;
  }

  /** Asks for a lease. If one is granted, it goes to the permit that `takeUp` gives, or else straight back. */
  async claim(leaseMs: number, takeUp: () => Permit | undefined): Promise<'unanswered' | Permit | undefined> {
    const [id, endsAt] = [randomUUID(), this.link.now() + leaseMs];
    this.leases.set(id, { is: 'claimed' });
    const reply = await this.link.send({ type: 'claim', lease: id, leaseMs });
    this.leases.delete(id);
    const permit = reply?.granted ? takeUp() : undefined;
    if (permit) this.leases.set(id, { is: 'held', permit, endsAt });
    // An outage may have swallowed the grant.
    else if (reply?.granted ?? !this.link.fleet.reachable) void this.deliver(id, 'ignored');
    return reply ? permit : 'unanswered';
  }

  renew(permit: Permit, leaseMs: number): void {
    const { id } = this.heldBy(permit) ?? {};
    if (!id) return;
    this.leases.set(id, { is: 'held', permit, endsAt: this.link.now() + leaseMs });
    void this.link.send({ type: 'renew', lease: id, leaseMs });
  }

  /** Gives the time at which the permit's lease was to end, if it had one. */
  handBack(permit: Permit, result: ProbeResult): number | undefined {
    const lease = this.heldBy(permit);
    if (lease) void this.deliver(lease.id, result);
    return lease?.endsAt;
  }

  /** A replica that stops while it probes need not keep the others waiting. */
  handBackAll(): void {
    for (const [id, { is }] of this.leases) if (is === 'held') void this.deliver(id, 'ignored');
  }

  deliverStranded(): void {
    for (const [id, lease] of this.leases) if (lease.is === 'stranded') void this.deliver(id, lease.result);
  }

  private heldBy(permit: Permit): { id: string; endsAt: number } | undefined {
    for (const [id, lease] of this.leases)
      if (lease.is === 'held' && lease.permit === permit) return { id, endsAt: lease.endsAt };
    return undefined;
  }

  private async deliver(id: string, result: ProbeResult): Promise<void> {
    this.leases.set(id, { is: 'returning' });
    if (await this.link.send({ type: 'verdict', lease: id, verdict: result })) {
      this.leases.delete(id);
      this.onReturned();
    } else this.leases.set(id, { is: 'stranded', result });
  }
}
