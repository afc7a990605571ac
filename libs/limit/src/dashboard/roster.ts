import { type FleetMemory, MISSED_FOR_MS } from './fleet-memory.js';

/** How long a replica's message stands, both as its report and as its wish to hear from the others. */
export const STANDS_MS = 3500;
/** A replica that joins the fleet is taken to replace another until it has run for this long. */
const SETTLES_MS = 2 * 60_000;

interface Member {
  readonly startedAt: number;
  readonly heardAt: number;
  /** How many replicas were running when it was last counted. */
  among: number;
}

export interface Headcount {
  readonly replicas: number;
  /** For each replica that is missing, how long ago it was last heard. */
  readonly silentForMs: number[];
}

/** Counts the replicas. They have new names after a restart, so it is their number that tells whether one is missing. */
export class Roster {
  private readonly members = new Map<string, Member>();

  constructor(private readonly memory: FleetMemory) {}

  hear(replica: string, startedAt: number, now: number): void {
    const known = this.members.get(replica);
    if (!known) this.forgetOld(now);
    this.members.set(replica, {
      startedAt: known?.startedAt ?? startedAt,
      heardAt: now,
      among: known?.among ?? 0,
    });
  }

  /** Those that were heard just now. */
  running(now: number): string[] {
    return [...this.members]
      .filter(([, { heardAt }]) => now - heardAt < STANDS_MS)
      .map(([replica]) => replica);
  }

  /** To be called each second. */
  count(now: number): Headcount {
    this.forgetOld(now);
    const all = [...this.members.values()];
    const running = this.running(now).map((replica) => this.members.get(replica)!);
    const newest = all.reduce((a, b) => (b.startedAt >= a.startedAt ? b : a));
    const size = this.memory.size();

    // A rollout runs more replicas for a while. It was none if the newest is the one that has gone.
    const settledAt = now - Math.min(size?.watchedForMs ?? 0, SETTLES_MS);
    const settled = running.filter(({ startedAt }) => startedAt <= settledAt).length;
    const expected = Math.max(size?.replicas ?? 0, settled, running.includes(newest) ? 0 : newest.among);
    // One that has not spoken since the newest started may be the one that it replaces.
    const spoke = running.filter(({ heardAt }) => heardAt > newest.startedAt).length;
    const replicas = Math.min(running.length, Math.max(expected, spoke));
    for (const member of all) member.among = running.includes(member) ? replicas : 0;
    if (replicas >= expected || expected > (size?.replicas ?? 0)) this.memory.noteSize(expected);

    const silences = all
      .map(({ heardAt }) => now - heardAt)
      .filter((ms) => ms >= STANDS_MS)
      .sort((a, b) => a - b);
    const silentForMs = Array.from(
      { length: expected - replicas },
      (_, index) => silences[index] ?? size?.agoMs ?? 0,
    );
    return { replicas, silentForMs };
  }

  private forgetOld(now: number): void {
    for (const [replica, { heardAt }] of this.members)
      if (now - heardAt >= MISSED_FOR_MS) this.members.delete(replica);
  }
}
