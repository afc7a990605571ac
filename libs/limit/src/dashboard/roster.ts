import { z } from 'zod';
import type { Runtime } from '../runtime.js';
import { isApart, Remembered } from './remembered.js';

/** How long a replica's message stands, both as its report and as its wish to hear from the others. */
export const STANDS_MS = 3500;
/** How long a replica that went silent is missed. */
const MISSED_FOR_MS = 5 * 60_000;
/** A replica that joins the fleet is taken to replace another until it has run for this long. */
const SETTLES_MS = 2 * 60_000;
/** While all replicas are there, their number is stored anew this often. */
const RENEW_MS = 10_000;

/** How many replicas to expect, and for how long pages have been counting them without a break of `MISSED_FOR_MS`. */
const sizeSchema = z.object({ replicas: z.number(), watchedForMs: z.number() });

interface Member {
  readonly name: string;
  readonly startedAt: number;
  readonly heardAt: number;
  /** How many replicas were running when it was last counted. */
  among: number;
}

/** Counts the replicas. They have new names after a restart, so it is their number that tells whether one is missing. */
export class Roster {
  private readonly members = new Map<string, Member>();
  private readonly size: Remembered<z.infer<typeof sizeSchema>>;

  constructor(private readonly runtime: Runtime) {
    this.size = new Remembered(runtime, 'dashboard:size', sizeSchema, MISSED_FOR_MS);
  }

  hear(name: string, startedAt: number, now: number): void {
    const known = this.members.get(name);
    if (!known) this.forgetOld(now);
    this.members.set(name, { name, startedAt, among: 0, ...known, heardAt: now });
  }

  /** Those that were heard just now. */
  running(now: number): Member[] {
    return [...this.members.values()].filter(({ heardAt }) => now - heardAt < STANDS_MS);
  }

  /** To be called each second. `silentForMs` has, for each replica that is missing, how long ago it was last heard. */
  count(now: number): { replicas: number; silentForMs: number[] } {
    this.forgetOld(now);
    const all = [...this.members.values()];
    const running = this.running(now);
    const newest = all.reduce((a, b) => (b.startedAt >= a.startedAt ? b : a));
    const { value: size, agoMs = 0 } = this.size.read() ?? {};
    const stored = size?.replicas ?? 0;
    const watchedForMs = (size?.watchedForMs ?? 0) + agoMs;

    // A rollout runs more replicas for a while. It was none if the newest is the one that has gone.
    const settled = running.filter(({ startedAt }) => now - startedAt >= Math.min(watchedForMs, SETTLES_MS));
    const expected = Math.max(stored, settled.length, running.includes(newest) ? 0 : newest.among);
    // One that has not spoken since the newest started may be the one that it replaces.
    const spoke = running.filter(({ heardAt }) => heardAt > newest.startedAt);
    const replicas = Math.min(running.length, Math.max(expected, spoke.length));
    for (const member of all) member.among = running.includes(member) ? replicas : 0;

    // The number is not renewed while a replica is missing, so a smaller one is taken once it has run out.
    const isNews = expected > stored || (replicas >= expected && agoMs >= RENEW_MS);
    if (isNews && !isApart(this.runtime)) this.size.write({ replicas: expected, watchedForMs });

    const silences = all.filter((member) => !running.includes(member)).map(({ heardAt }) => now - heardAt);
    silences.sort((a, b) => a - b);
    return {
      replicas,
      silentForMs: Array.from({ length: expected - replicas }, (_, i) => silences[i] ?? agoMs),
    };
  }

  private forgetOld(now: number): void {
    for (const { name, heardAt } of this.members.values())
      if (now - heardAt >= MISSED_FOR_MS) this.members.delete(name);
  }
}
