import type { z } from 'zod';
import type { LiveChange } from '../../storage/change-store.js';
import type { Board } from './board.js';
import { POST_CHANGE, REPOST_CHANGE } from './board-scripts.js';
import { CHANGE, changeSchema, toJson } from './entries.js';

type Change = z.output<typeof changeSchema> & { readonly text: string };

/** The live changes on a board. The latest of each is remembered, and written again if Redis loses it. */
export class SharedChanges {
  /** By field. */
  private readonly latest = new Map<string, Change>();

  constructor(private readonly board: Board) {}

  async publish(id: string, value: unknown, durationMs: number): Promise<void> {
    await this.board.post(POST_CHANGE, CHANGE + id, [], [toJson(value), durationMs]);
  }

  /** Takes in the board as it is now. Gives the changes in force, by id. */
  read(): Map<string, LiveChange> {
    const { board, latest } = this;
    for (const [field, { expiresAt }] of latest) if (expiresAt <= board.now()) latest.delete(field);
    for (const field of new Set([...latest.keys(), ...board.entries.keys()])) {
      if (field.startsWith(CHANGE)) this.compare(field);
    }

    const changes = new Map<string, LiveChange>();
    for (const [field, { stamp, value, endsAt }] of latest) {
      const remainingMs = (): number => endsAt - board.now();
      if (remainingMs() > 0) changes.set(field.slice(CHANGE.length), { stamp, value, remainingMs });
    }
    return changes;
  }

  private compare(field: string): void {
    const { board, latest } = this;
    const [known, text] = [latest.get(field), board.entries.get(field)];
    if (text === known?.text) return;
    const stored = board.entry(field, changeSchema);
    if (known && (text === undefined || (stored && stored.at < known.at))) {
      board.post(REPOST_CHANGE, field, [], [known.text]).catch(() => {});
    } else if (stored) latest.set(field, { ...stored, text: text! });
    else latest.delete(field);
  }
}
