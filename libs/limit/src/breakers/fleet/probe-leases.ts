import { randomUUID } from 'node:crypto';
import type { ProbeResult } from '../../storage/fleet.js';
import type { Circuit } from '../circuit/circuit.js';
import type { Permit } from '../circuit/permit.js';
import type { FleetLink } from './fleet-link.js';

/** The fleet's leases behind this replica's probes: claimed, renewed, and handed back with a result. */
export class ProbeLeases {
  /** How many claims, and how many results, are on their way to the fleet. */
  readonly underWay = { claims: 0, results: 0 };
  private readonly held = new Map<Permit, { readonly id: string; endsAt: number }>();
  /** By lease, the results that an outage may have swallowed. Until one arrives, its lease holds up the fleet. */
  private readonly stranded = new Map<string, ProbeResult>();

  constructor(
    private readonly local: Circuit,
    private readonly link: FleetLink,
    private readonly onReturned: () => void,
  ) {}

  /** Asks for a lease. If one is granted, it goes to the permit that `takeUp` gives, or else straight back. */
  async claim(leaseMs: number, takeUp: () => Permit | undefined): Promise<'unanswered' | Permit | undefined> {
    const [id, endsAt] = [randomUUID(), this.local.now() + leaseMs];
    this.underWay.claims++;
    const reply = await this.link.send({ type: 'claim', lease: id, leaseMs });
    this.underWay.claims--;
    // By the time that the grant is heard, the fleet may have begun another round of probes without it.
    const permit = reply?.granted && this.link.record?.leases?.[id] ? takeUp() : undefined;
    if (permit) this.held.set(permit, { id, endsAt });
    // An outage may have swallowed the grant.
    else if (reply?.granted ?? !this.link.fleet.reachable) void this.deliver(id, 'ignored');
    return reply ? permit : 'unanswered';
  }

  renew(permit: Permit, leaseMs: number): void {
    const lease = this.held.get(permit);
    if (!lease) return;
    lease.endsAt = this.local.now() + leaseMs;
    void this.link.send({ type: 'renew', lease: lease.id, leaseMs });
  }

  /** Gives the time at which the permit's lease was to end, if it had one. */
  handBack(permit: Permit, result: ProbeResult): number | undefined {
    const lease = this.held.get(permit);
    if (this.held.delete(permit)) void this.deliver(lease!.id, result);
    return lease?.endsAt;
  }

  /** A replica that stops while it probes need not keep the others waiting. */
  handBackAll(): void {
    for (const permit of this.held.keys()) this.handBack(permit, 'ignored');
  }

  deliverStranded(): void {
    for (const [id, result] of this.stranded) void this.deliver(id, result);
  }

  private async deliver(id: string, result: ProbeResult): Promise<void> {
    this.stranded.delete(id);
    this.underWay.results++;
    const reply = await this.link.send({ type: 'verdict', lease: id, verdict: result });
    this.underWay.results--;
    if (reply) this.onReturned();
    else this.stranded.set(id, result);
  }
}
