import type { z } from 'zod';
import type { Runtime } from '../runtime.js';

/** Whether other replicas use the storage, but keep their circuits and figures to themselves. */
export const isApart = ({ session: { storage } }: Runtime): boolean =>
  storage.kind !== 'memory' && !storage.fleet;

/** Something that the page must still know when the replicas that knew it have gone. It is stored as a live change. */
export class Remembered<T> {
  constructor(
    private readonly runtime: Runtime,
    private readonly id: string,
    private readonly schema: z.ZodType<T>,
    private readonly keptForMs: number,
  ) {}

  read(): { value: T; agoMs: number } | undefined {
    const change = this.runtime.session.storage.changes.inForce$.value.get(this.id);
    const value = this.schema.safeParse(change?.value).data;
    const remainingMs = change?.remainingMs() ?? 0;
    if (!value || remainingMs <= 0) return undefined;
    return { value, agoMs: Math.max(0, Math.round((change!.durationMs ?? 0) - remainingMs)) };
  }

  /** The storage reports its own outages, and the next view tries again. */
  write(value: T): void {
    const { session } = this.runtime;
    if (session.isUp) session.publish('dashboard', this.id, value, this.keptForMs).catch(() => {});
  }
}
