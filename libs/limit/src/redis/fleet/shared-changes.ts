import { BehaviorSubject } from 'rxjs';
import { z } from 'zod';
import type { ChangeStore, LiveChange } from '../../storage/live-changes.js';
import { toJson } from '../../storage/message-bus.js';
import { CHANGE, type SharedState } from './shared-state.js';
import { REWRITE_CHANGE, WRITE_CHANGE } from './state-scripts.js';

const changeSchema = z.object({
  stamp: z.string(),
  at: z.number(),
  endsAt: z.number(),
  expiresAt: z.number(),
  value: z.unknown(),
});

type StoredChange = z.infer<typeof changeSchema> & LiveChange & { readonly text: string };

/** The live changes in the shared state. The latest of each is remembered, and written again if Redis loses it. */
export class SharedChanges implements ChangeStore {
  readonly inForce$ = new BehaviorSubject<ReadonlyMap<string, LiveChange>>(new Map());
  /** By field. */
  private readonly latest = new Map<string, StoredChange>();
  // Private in earnest, so that logging the storage shows no password.
  #state!: SharedState;

  open(state: SharedState): void {
    this.#state = state;
    this.latest.clear();
  }

  async publish(id: string, value: unknown, durationMs: number): Promise<void> {
    await this.#state.write(WRITE_CHANGE, CHANGE + id, [], [toJson(value), durationMs]);
  }

  /** Takes in those of these fields that are changes. */
  update(fields: string[], isAfterOutage: boolean): void {
    const { latest } = this;
    const changed = fields.filter((field) => field.startsWith(CHANGE));
    if (changed.length === 0 && !isAfterOutage) return;
    const now = this.#state.now();
    for (const field of new Set(isAfterOutage ? [...changed, ...latest.keys()] : changed))
      this.compare(field, now);

    const inForce = new Map<string, LiveChange>();
    for (const [field, change] of latest) {
      if (change.endsAt > now) inForce.set(field.slice(CHANGE.length), change);
      else if (change.expiresAt <= now) latest.delete(field);
    }
    this.inForce$.next(inForce);
  }

  private compare(field: string, now: number): void {
    const state = this.#state;
    const [known, text] = [this.latest.get(field), state.text(field)];
    if (text === known?.text) return;
    const entry = state.entry(field, changeSchema);
    if (known && known.expiresAt > now && (text === undefined || (entry && entry.at < known.at))) {
      state.write(REWRITE_CHANGE, field, [], [known.text]).catch(() => {});
    } else if (entry) {
      const remainingMs = (): number => entry.endsAt - state.now();
      this.latest.set(field, { ...entry, text: text!, durationMs: entry.endsAt - entry.at, remainingMs });
    } else this.latest.delete(field);
  }
}
