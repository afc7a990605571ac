import { STORE_ENTRIES } from './circuit-scripts.js';
import type { SharedState } from './shared-state.js';

/** Keeps one script from holding Redis for long. */
const MOST_ENTRIES = 200;

/** One replica's entry in a hash that belongs to one circuit. */
export interface ReplicaEntry {
  readonly key: string;
  readonly replica: string;
  /** It is stored only while the record in this field has this id. */
  readonly field: string;
  readonly recordId: string;
  /** `undefined` removes the entry. */
  readonly value: object | undefined;
  readonly lastsMs: number;
}

/** Stores the entries of one turn of the event loop with one script. */
export class EntryBatch {
  private entries: ReplicaEntry[] = [];
  private settle!: (stored: Promise<unknown>) => void;
  private stored!: Promise<unknown>;

  constructor(private readonly state: SharedState) {}

  add(entry: ReplicaEntry): Promise<unknown> {
    if (this.entries.length === MOST_ENTRIES) this.flush();
    if (this.entries.push(entry) === 1) {
      this.stored = new Promise((resolve) => (this.settle = resolve));
      process.nextTick(() => this.flush());
    }
    return this.stored;
  }

  flush(): void {
    const entries = this.entries.splice(0);
    if (entries.length === 0) return;
    const keys = entries.map(({ key }) => key);
    const args = entries.flatMap(({ replica, field, recordId, value, lastsMs }) => [
      replica,
      field,
      recordId,
      value ? unfinishedJson(value) : '',
      lastsMs,
    ]);
    this.settle(this.state.run(STORE_ENTRIES, keys, args));
  }
}

/** Left open, for the script to add its times. */
function unfinishedJson(value: object): string {
  const text = JSON.stringify(value).slice(0, -1);
  return text === '{' ? text : `${text},`;
}
