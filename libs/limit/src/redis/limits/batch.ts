import { decide, decideAlone } from '../../storage/decide.js';
import { KeyMap } from '../../storage/key-map.js';
import { KeyState } from '../../storage/key-state.js';
import type { Operation } from '../../storage/operation.js';
import type { Outcome } from '../../storage/outcome.js';
import type { Rule } from '../../storage/rule.js';
import type { ScriptCall } from '../connection/script.js';
import { redisKey } from '../keys.js';
import { actionText, DECIDE, TAKE_ALONE } from './decide-script.js';
import { needsNote, readState } from './value-formats.js';

/** The operations of one step. Its outcomes are there once its batch has finished. */
export class Call {
  outcomes!: Outcome[];

  constructor(
    readonly operations: readonly Operation[],
    /** It only tells Redis what it has missed. If that fails, there is nothing to decide, and it gets no outcome. */
    readonly isCatchUp = false,
  ) {}
}

/** One key of a batch. */
export class Cell {
  readonly state = new KeyState();
  /** The latest step on this key. */
  step: Step | undefined = undefined;
  /** The latest outcome on this key, once the batch is replayed. */
  outcome!: Outcome;
  /** The permits of all its takes, and of those that were charged. */
  asked = 0;
  granted = 0;

  constructor(
    /** From 1, as Lua counts. */
    readonly place: number,
    /** The first on this key. */
    readonly operation: Operation,
  ) {}
}

/** Calls that do the same to the same keys, with no other call on those keys between them. */
interface Step {
  readonly cells: readonly Cell[];
  readonly calls: Call[];
}

/** What a batch says besides its steps. */
export interface Notes {
  /** The writer, the sequence number and the channel for freed slots. */
  readonly head: readonly unknown[];
  /** The numbers for each of `Batch.noted`. */
  readonly numbers: readonly (readonly number[])[];
}

const isAlike = (a: Operation, b: Operation): boolean =>
  a.rule === b.rule &&
  a.kind === b.kind &&
  a.amount === b.amount &&
  a.maxWaitMs === b.maxWaitMs &&
  a.origin === b.origin;

/** The place of an operation, from 1, in a list that holds only one of each kind. */
function placeIn(actions: Operation[], operation: Operation): number {
  for (let i = actions.length - 1; i >= 0; i--) if (isAlike(actions[i], operation)) return i + 1;
  return actions.push(operation);
}

/** Calls that travel as one run of the script. They share one promise, which is most of their cost in Node. */
export class Batch {
  /** In order of arrival. */
  readonly calls: Call[] = [];
  readonly cells: Cell[] = [];
  /** The cells that need a note. */
  readonly noted: Cell[] = [];
  finish!: () => void;
  readonly finished = new Promise<void>((resolve) => (this.finish = resolve));
  private readonly cellsByKey = new KeyMap<Cell>();
  private readonly keys: string[] = [];
  private readonly steps: Step[] = [];

  constructor(private readonly prefix: string) {}

  add(call: Call): void {
    const { operations } = call;
    this.calls.push(call);
    let step = this.cellsByKey.get(operations[0])?.step;
    if (step && repeats(step, operations)) step.calls.push(call);
    else
      this.steps.push(
        (step = { cells: operations.map((operation) => this.cellOf(operation)), calls: [call] }),
      );
    for (let i = 0; i < operations.length; i++) {
      step.cells[i].step = step;
      if (operations[i].kind === 'take') step.cells[i].asked += operations[i].amount;
    }
  }

  /** `now` is a guess at Redis's time or, if `isImposed`, takes its place. */
  toCall(now: number, isImposed: boolean, notes: Notes | undefined): ScriptCall {
    const { keys } = this;
    const start = `[${isImposed && now},`;
    const { operation } = this.cells[0];
    if (this.calls.length === 1 && keys.length === 1 && operation.kind === 'take' && !notes)
      return {
        script: TAKE_ALONE.get(operation.rule.algorithm)!,
        keys,
        args: [`${start}1${actionText(operation, now)}]`],
      };

    const actions: Operation[] = [];
    let steps = '';
    for (const { cells, calls } of this.steps) {
      steps += `,${calls.length},${cells.length}`;
      for (let i = 0; i < cells.length; i++)
        steps += `,${cells[i].place},${placeIn(actions, calls[0].operations[i])}`;
    }
    let json = `${start}${actions.length}`;
    for (const action of actions) json += actionText(action, now);
    const args = [`${json}${steps}]`];
    if (notes) {
      let listed = JSON.stringify(notes.head).slice(0, -1);
      this.noted.forEach(({ place, operation }, i) => {
        listed += `,[${place},${placeIn(actions, operation)}`;
        for (const number of notes.numbers[i]) listed += `,${number}`;
        listed += ']';
      });
      args.push(`${listed}]`);
    }
    // A calendar window takes a writer's latest batch as proof that it has had the earlier ones.
    const isOrdered = this.noted.some(({ operation }) => operation.rule.periods);
    return { script: DECIDE, keys, args, isSplittable: keys.length > 1, isOrdered };
  }

  /** Takes the steps that Redis took, to fill in each call. Gives the rules whose keys held something else. */
  replay(reply: Buffer): Rule[] {
    const bytes = new DataView(reply.buffer, reply.byteOffset, reply.length);
    const now = bytes.getFloat64(0, true);
    let offset = 8;
    for (const { operation, state } of this.cells) offset = readState(bytes, offset, operation.rule, state);
    for (const { cells, calls } of this.steps) {
      for (const call of calls) {
        const { operations } = call;
        call.outcomes =
          cells.length === 1
            ? [decideAlone(operations[0], cells[0].state, now)]
            : decide(
                operations,
                cells.map(({ state }) => state),
                now,
              );
        for (let i = 0; i < cells.length; i++) {
          const outcome = (cells[i].outcome = call.outcomes[i]);
          if (outcome.verdict === 'charged' && operations[i].kind === 'take')
            cells[i].granted += operations[i].amount;
        }
      }
    }
    const troubled = [];
    for (; offset < reply.length; offset += 8)
      troubled.push(this.cells[bytes.getFloat64(offset, true) - 1].operation.rule);
    return troubled;
  }

  private cellOf(operation: Operation): Cell {
    let cell = this.cellsByKey.get(operation);
    if (cell) return cell;
    cell = new Cell(this.keys.push(redisKey(this.prefix, operation)), operation);
    this.cells.push(cell);
    if (needsNote(operation.rule)) this.noted.push(cell);
    this.cellsByKey.set(operation, cell);
    return cell;
  }
}

function repeats(step: Step, operations: readonly Operation[]): boolean {
  const first = step.calls[0].operations;
  if (first.length !== operations.length) return false;
  for (let i = 0; i < first.length; i++) {
    const operation = operations[i];
    if (step.cells[i].step !== step || first[i].key !== operation.key || !isAlike(first[i], operation))
      return false;
  }
  return true;
}
