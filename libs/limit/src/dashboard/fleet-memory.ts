import { Injectable } from '@nestjs/common';
import { z } from 'zod';
import { Runtime } from '../runtime.js';
import { isAlike, type Line, linesOf, TOGETHER_MS } from './history.js';
import { type Change, changeSchema, older } from './report.js';

/** How long a replica that went silent is missed. */
export const MISSED_FOR_MS = 5 * 60_000;
/** While all replicas are there, their number is stored anew this often. */
const RENEW_MS = 10_000;
const LINES_KEPT_MS = 86_400_000;
const [SIZE, LINES] = ['dashboard:size', 'dashboard:lines'];

const sizeSchema = z.object({ replicas: z.number(), watchedForMs: z.number() });
const linesSchema = z.array(changeSchema.extend({ replicas: z.number() }));

/** The number of replicas that a page expects. */
export interface FleetSize {
  readonly replicas: number;
  /** For how long pages have been counting them, without a break of `MISSED_FOR_MS`. */
  readonly watchedForMs: number;
  /** When all of them were last counted. */
  readonly agoMs: number;
}

/** What the page must still know when the replicas that knew it have gone. It is stored as live changes are. */
@Injectable()
export class FleetMemory {
  constructor(private readonly runtime: Runtime) {}

  /** Whether other replicas use the storage, but keep their circuits and figures to themselves. */
  get isApart(): boolean {
    const { kind, fleet } = this.runtime.session.storage;
    return kind !== 'memory' && !fleet;
  }

  size(): FleetSize | undefined {
    const stored = this.read(SIZE, sizeSchema);
    return (
      stored && {
        ...stored.value,
        watchedForMs: stored.value.watchedForMs + stored.agoMs,
        agoMs: stored.agoMs,
      }
    );
  }

  /** A smaller number is taken only once the larger one has run out. */
  noteSize(replicas: number): void {
    const size = this.size();
    if (size && (replicas < size.replicas || (replicas === size.replicas && size.agoMs < RENEW_MS))) return;
    if (!this.isApart) this.write(SIZE, { replicas, watchedForMs: size?.watchedForMs ?? 0 }, MISSED_FOR_MS);
  }

  /** Adds these replicas' changes to the stored lines, and gives them all. */
  lines(lists: readonly (readonly Change[])[]): Line[] {
    const { value = [], agoMs = 0 } = this.read(LINES, linesSchema) ?? {};
    const stored = older(value, agoMs);
    const lines = linesOf(lists, stored);
    // Among replicas that are apart, only what an operator did concerns the others.
    const shared = lines.filter(({ stamp }) => stamp || !this.isApart);
    const isStored = (line: Line): boolean =>
      stored.some(
        (old) => isAlike(old, line) && old.replicas === line.replicas && old.agoMs - line.agoMs < TOGETHER_MS,
      );
    if (!shared.every(isStored)) this.write(LINES, shared, LINES_KEPT_MS);
    return lines;
  }

  private read<T>(id: string, schema: z.ZodType<T>): { value: T; agoMs: number } | undefined {
    const change = this.runtime.session.storage.changes.inForce$.value.get(id);
    const value = schema.safeParse(change?.value).data;
    const remainingMs = change?.remainingMs() ?? 0;
    if (!value || remainingMs <= 0) return undefined;
    return { value, agoMs: Math.max(0, Math.round((change!.durationMs ?? 0) - remainingMs)) };
  }

  /** The storage reports its own outages, and the next view tries again. */
  private write(id: string, value: unknown, durationMs: number): void {
    const { session } = this.runtime;
    if (session.isUp) session.publish('dashboard', id, value, durationMs).catch(() => {});
  }
}
