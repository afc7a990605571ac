import { Warnings } from '../../log.js';
import { KeyMap } from '../../storage/key-map.js';
import type { Period } from '../../storage/key-state.js';
import type { KeyRef, Operation } from '../../storage/operation.js';
import type { Outcome } from '../../storage/outcome.js';
import { ownRef } from '../../storage/stored-key.js';
import type { Note } from './note.js';

const MOST_KEYS = 100_000;
export const NOTHING_TO_ADD: Note = { numbers: [], finish() {} };

/** Usage of one period, which Redis adds unless it has run this process's batch of that sequence number or a later one. */
interface Part {
  /** Of the first batch that may have brought it to Redis. Until then it can still grow. */
  sequence: number | undefined;
  amount: number;
  readonly chargedAt: number;
  readonly period: Period;
}

interface Usage extends KeyRef {
  parts: Part[];
  /** In order, the batches that carried its parts and may have run, or may yet. */
  carriers: number[];
}

function addPart({ parts }: Usage, part: Part): void {
  const { startsAt, endsAt } = part.period;
  const twin = parts.findLast(
    ({ sequence, chargedAt }) => sequence === part.sequence && chargedAt >= startsAt && chargedAt < endsAt,
  );
  if (twin) twin.amount += part.amount;
  else parts.push(part);
}

/** Hands the parts of a batch that did not run to the next, or each rejected batch would leave one more part. */
function passOn(usage: Usage, sequence: number): void {
  const own = usage.parts.filter((part) => part.sequence === sequence);
  usage.parts = usage.parts.filter((part) => part.sequence !== sequence);
  usage.carriers = usage.carriers.filter((carrier) => carrier !== sequence);
  const next = usage.carriers.find((carrier) => carrier > sequence);
  for (const part of own) addPart(usage, Object.assign(part, { sequence: next }));
}

/** What calendar windows have admitted without Redis, until Redis has added it. */
export class UsageJournal {
  private readonly byKey = new KeyMap<Usage>();
  private readonly warnings = new Warnings();

  get size(): number {
    return this.byKey.size;
  }

  has(ref: KeyRef): boolean {
    return this.byKey.get(ref) !== undefined;
  }

  keys(): KeyRef[] {
    return this.byKey.values();
  }

  /** `doubt` is the sequence number of a batch that had this very operation, and may have run. */
  add(operation: Operation, outcome: Outcome, doubt: number | undefined): void {
    const { kind, rule, amount, origin } = operation;
    if (kind === 'reset') return this.byKey.delete(operation);
    if (outcome.verdict !== 'charged') return;
    const usage = this.byKey.get(operation) ?? this.begin(operation);
    const chargedAt = (origin ?? outcome).at;
    const period = (origin ?? outcome).period ?? rule.periods!.at(chargedAt);
    if (usage) addPart(usage, { sequence: doubt, amount, chargedAt, period });
  }

  /** Every batch on a key carries all its parts, so whichever batch runs has added them. */
  noteOn(ref: KeyRef, sequence: number): Note {
    const usage = this.size > 0 ? this.byKey.get(ref) : undefined;
    if (!usage) return NOTHING_TO_ADD;
    const carried = new Set(usage.parts);
    usage.carriers.push(sequence);
    return {
      numbers: usage.parts.flatMap((part) => [(part.sequence ??= sequence), part.amount, part.chargedAt]),
      finish: (fate) => {
        if (fate === 'did-not-run') passOn(usage, sequence);
        if (fate !== 'ran') return;
        usage.parts = usage.parts.filter((part) => !carried.has(part));
        if (usage.parts.length === 0 && this.byKey.get(usage) === usage) this.byKey.delete(usage);
      },
    };
  }

  /** For when the process is about to end. */
  warnOfLoss(): void {
    if (this.size === 0) return;
    const permits = this.byKey
      .values()
      .flatMap(({ parts }) => parts)
      .reduce((sum, { amount }) => sum + amount, 0);
    this.warnings.once(
      `The app closed while Redis was unavailable: up to ${permits} permits that calendar windows admitted, on ${this.size} keys, were never added to it`,
    );
  }

  private begin(ref: KeyRef): Usage | undefined {
    if (this.size >= MOST_KEYS) {
      this.warnings.once(
        `Over ${MOST_KEYS} keys of calendar windows were used while Redis was unavailable: the usage of the rest is lost`,
      );
      return undefined;
    }
    const usage = { ...ownRef(ref), parts: [], carriers: [] };
    this.byKey.set(usage, usage);
    return usage;
  }
}
