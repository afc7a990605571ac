import { decide, decideAlone } from '../decide.js';
import { KeyMap } from '../key-map.js';
import { KeyState } from '../key-state.js';
import type { Operation } from '../operation.js';
import type { Outcome } from '../outcome.js';
import type { BillNote, LateAmendments, SlotsNote } from './notes.js';

/** Only the keys of one partition, such as a hash slot, can share a batch. */
export type Partition = number | string;

/**
 * Operations that are decided together. It has outcomes if its batch ends as `decided`. Neither is an object literal:
 * V8 may see a whole batch of those survive a collection, and from then on make them in the old heap.
 */
export class Call {
  outcomes!: Outcome[];

  constructor(readonly operations: readonly Operation[]) {}
}

/** One key of a batch. */
export class Cell {
  /** The storage loads it, and `replay` works on it. */
  readonly state = new KeyState();
  /** Whether the key held something that is not ours. */
  wasForeign = false;
  /** The latest step on this key. */
  step: Step | undefined = undefined;
  /** The latest outcome on this key, once the batch is replayed. */
  outcome!: Outcome;
  /** The permits of all its takes, and of those that were charged. */
  asked = 0;
  granted = 0;
  /** Whether any of its operations charges or corrects. */
  mayCharge = false;
  amendments: LateAmendments | undefined = undefined;
  bill: BillNote | undefined = undefined;
  slots: SlotsNote | undefined = undefined;

  constructor(
    /** Among the batch's cells. */
    readonly index: number,
    /** The first on this key. */
    readonly operation: Operation,
  ) {}
}

/** Calls that do the same to the same keys, with no other call on those keys between them. */
interface Step {
  readonly cells: readonly Cell[];
  readonly calls: Call[];
}

/** How a batch ended. One that is `in-doubt` was sent, and may have run. */
export type Fate = 'decided' | 'split' | 'in-doubt' | 'unsent';

export const isAlike = (a: Operation, b: Operation): boolean =>
  a.rule === b.rule &&
  a.kind === b.kind &&
  a.amount === b.amount &&
  a.maxWaitMs === b.maxWaitMs &&
  a.origin === b.origin;

/** Calls that the storage decides at one instant. They share one promise, which is most of their cost in Node. */
export class Batch {
  size = 0;
  readonly cells: Cell[] = [];
  readonly steps: Step[] = [];
  /** Grows with each batch of its writer, and anew each time that one is sent. */
  sequence = 0;
  /** When it is given up, however often it is sent. */
  deadline = Infinity;
  /** The storage decided it no sooner, on the clock of the cache of refusals. */
  sentAt = 0;
  /** Each hears once whether this sending is known to have run. */
  readonly listeners: ((hasRun: boolean) => void)[] = [];
  finish!: (fate: Fate) => void;
  readonly finished = new Promise<Fate>((resolve) => (this.finish = resolve));
  private readonly cellsByKey = new KeyMap<Cell>();

  constructor(
    /** Tells this process's part of a stored value from the others'. */
    readonly writer: number,
    readonly partition: Partition,
  ) {}

  add(call: Call): void {
    const { operations } = call;
    this.size++;
    let step = this.cellsByKey.get(operations[0])?.step;
    if (step && repeats(step, operations)) step.calls.push(call);
    else this.steps.push((step = { cells: operations.map((each) => this.cellOf(each)), calls: [call] }));
    for (let i = 0; i < operations.length; i++) {
      const cell = step.cells[i];
      const { kind, amount, origin } = operations[i];
      cell.step = step;
      if (kind === 'take') cell.asked += amount;
      if (kind === 'take' || origin) cell.mayCharge = true;
    }
  }

  /** Decides the calls on the cells' states, which must be as the storage had them, with the notes applied. */
  replay(now: number, onEach?: (cell: Cell, operation: Operation) => void): void {
    for (const cell of this.cells) cell.granted = 0;
    for (const { cells, calls } of this.steps) {
      const states = cells.length > 1 && cells.map(({ state }) => state);
      for (const call of calls) {
        const { operations } = call;
        call.outcomes = states
          ? decide(operations, states, now)
          : [decideAlone(operations[0], cells[0].state, now)];
        for (let i = 0; i < cells.length; i++) {
          const { kind, amount } = operations[i];
          cells[i].outcome = call.outcomes[i];
          if (kind === 'take' && cells[i].outcome.verdict === 'charged') cells[i].granted += amount;
          onEach?.(cells[i], operations[i]);
        }
      }
    }
  }

  private cellOf(operation: Operation): Cell {
    let cell = this.cellsByKey.get(operation);
    if (cell) return cell;
    this.cells.push((cell = new Cell(this.cells.length, operation)));
    this.cellsByKey.set(operation, cell);
    return cell;
  }
}

function repeats(step: Step, operations: readonly Operation[]): boolean {
  const first = step.calls[0].operations;
  if (first.length !== operations.length) return false;
  for (let i = 0; i < first.length; i++) {
    const isSameKey = step.cells[i].step === step && first[i].key === operations[i].key;
    if (!isSameKey || !isAlike(first[i], operations[i])) return false;
  }
  return true;
}
