import type { LiveChange } from '../../storage/live-changes.js';
import { toJson } from '../../storage/message-bus.js';
import { CHANGE, changeSchema } from './entries.js';
import type { SharedState } from './shared-state.js';
import { REWRITE_CHANGE, WRITE_CHANGE } from './state-scripts.js';

interface StoredChange {
  readonly id: string;
  readonly change: LiveChange;
  readonly text: string;
  readonly at: number;
  readonly endsAt: number;
  readonly expiresAt: number;
}

/** The live changes in the shared state. The latest of each is remembered, and written again if Redis loses it. */
export class SharedChanges {
  /** By field. */
  private readonly latest = new Map<string, StoredChange>();

  constructor(private readonly state: SharedState) {}

  async publish(id: string, value: unknown, durationMs: number): Promise<void> {
    await this.state.write(WRITE_CHANGE, CHANGE + id, [], [toJson(value), durationMs]);
  }

  /** Takes in these fields as they are now. Gives the changes in force, by id. */
  update(fields: string[], isAfterOutage: boolean): Map<string, LiveChange> {
    const { latest } = this;
    const now = this.state.now();
    for (const field of new Set(isAfterOutage ? [...fields, ...latest.keys()] : fields))
      this.compare(field, now);

    const inForce = new Map<string, LiveChange>();
    for (const [field, { id, change, endsAt, expiresAt }] of latest) {
      if (endsAt > now) inForce.set(id, change);
      else if (expiresAt <= now) latest.delete(field);
    }
    return inForce;
  }

  private compare(field: string, now: number): void {
    const { state, latest } = this;
    const [known, text] = [latest.get(field), state.text(field)];
    if (text === known?.text) return;
    const entry = state.entry(field, changeSchema);
    if (known && known.expiresAt > now && (text === undefined || (entry && entry.at < known.at))) {
      state.write(REWRITE_CHANGE, field, [], [known.text]).catch(() => {});
    } else if (entry) {
      const { stamp, value, at, endsAt, expiresAt } = entry;
      const change = { stamp, value, durationMs: endsAt - at, remainingMs: () => endsAt - state.now() };
      latest.set(field, { id: field.slice(CHANGE.length), change, text: text!, at, endsAt, expiresAt });
    } else latest.delete(field);
  }
}
