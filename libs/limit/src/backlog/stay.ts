import { LimitException } from '../exceptions.js';
import { storedKey } from '../storage/stored-key.js';
import { type Backlog, firstOf, idOf } from './backlog.js';
import { Lane, type Waiter } from './lane.js';
import type { Share } from './room.js';
import type { Passage, Step } from './step.js';

/** The wait after a refusal that names no time. */
const DEFAULT_DELAY_MS = 1000;
/** An override, a reset or a new plan may end a refusal early. */
const LONGEST_DELAY_MS = 60_000;
/** A lane may take half of the room, and all the lanes of one client three quarters. */
const [LANE_WEIGHT, CLIENT_WEIGHT] = [1, 3];

/** An event goes on to its handler, is left to its broker, or is dropped for one of two reasons. */
export type Ending = 'passed' | 'recalled' | 'full' | 'shutdown';

/** Takes an event through one more step, however long that takes. Rejects if it can never pass, or the step fails. */
export function passInOrder(backlog: Backlog, passage: Passage, step: Step): Promise<Ending> {
  backlog.isInUse = true;
  passage.add(step);
  return new Stay(backlog, passage, step.undo !== undefined).run();
}

/** An event's stay in one lane. */
class Stay implements Waiter {
  private readonly laneId: string;
  private readonly lane: Lane;
  private readonly place: number;
  /** The id of the line that it stands in. */
  private line: string | undefined;
  private isRecalled = false;
  private resume: (() => void) | undefined;
  private freeRoom: (() => void) | undefined;
  private stopWatching: (() => void) | undefined;

  constructor(
    private readonly backlog: Backlog,
    private readonly passage: Passage,
    /** Otherwise its handler starts as soon as it is admitted. */
    private readonly canUndo: boolean,
  ) {
    this.laneId = passage.keysByStep.map((keys) => keys.map(idOf).sort().join()).join(';');
    this.lane = backlog.lanes.get(this.laneId) ?? new Lane(passage.keysByStep.flat().at(-1)!.policy);
    backlog.lanes.set(this.laneId, this.lane);
    this.place = this.lane.join(this);
  }

  wake(): void {
    this.resume?.();
  }

  /** It awaits nothing that is known at once, so an event that nothing holds up is never seen in its lane. */
  async run(): Promise<Ending> {
    const { backlog, lane, place, passage } = this;
    let ending: Exclude<Ending, 'passed'> | undefined;
    try {
      while (!ending) {
        let delayMs: number | undefined;
        try {
          if (this.mayDecide()) {
            const deciding = passage.advance();
            if (deciding) await this.watchDuring(deciding);
            while (!lane.isFirst(place) && !lane.isStalledAt(place)) await this.woken();
            if (lane.isFirst(place) && !(this.isRecalled && this.canUndo)) return 'passed';
          }
        } catch (error) {
          if (!(error instanceof LimitException)) throw error;
          delayMs = this.noteRefusal(error);
        }
        if (lane.isStalledAt(place)) passage.rewind();
        ending = this.ending() ?? this.hold();
        if (!ending) await this.watchDuring(this.woken(delayMs));
        ending ??= this.ending();
      }
      passage.rewind();
      if (ending !== 'recalled') backlog.drops.add(passage.event, lane.policy, ending);
      return ending;
    } finally {
      this.leave();
    }
  }

  /** A newcomer goes behind the lanes that are waiting for one of its keys. */
  private mayDecide(): boolean {
    const { lane, place } = this;
    const { lines } = this.backlog;
    if (!lane.isFirst(place)) return this.canUndo && !lane.isStalledAt(place);
    if (this.line === undefined) {
      const contended = this.passage.keysAhead.find((key) => lines.has(idOf(key)));
      if (!contended) return true;
      lane.stallAt(place, contended.policy);
      this.standIn(idOf(contended));
    }
    return firstOf(lines.get(this.line!)) === this;
  }

  /** Gives how long to wait, unless the event is behind another. */
  private noteRefusal(refusal: LimitException): number | undefined {
    const { lane, place, passage, backlog } = this;
    const { policy } = refusal;
    const delayMs = refusal.retryAfterMs || DEFAULT_DELAY_MS;
    if (delayMs === Infinity) {
      passage.rewind();
      backlog.drops.add(passage.event, policy, 'never-passes');
      throw refusal;
    }
    lane.stallAt(place, policy);
    if (!lane.isFirst(place)) return undefined;
    passage.event.custody?.expect?.(policy, delayMs);
    this.standIn(idOf(passage.keysAhead.find((key) => key.policy === policy) ?? { kind: 'limit', policy }));
    return firstOf(backlog.lines.get(this.line!)) === this ? Math.min(delayMs, LONGEST_DELAY_MS) : undefined;
  }

  private standIn(id: string | undefined): void {
    const { lines } = this.backlog;
    if (id === this.line) return;
    if (this.line !== undefined) {
      const line = lines.get(this.line)!;
      const wasFirst = firstOf(line) === this;
      line.delete(this);
      if (line.size === 0) lines.delete(this.line);
      else if (wasFirst) firstOf(line)!.wake();
    }
    this.line = id;
    if (id !== undefined) lines.set(id, (lines.get(id) ?? new Set<Waiter>()).add(this));
  }

  private hold(): 'full' | undefined {
    const { backlog, passage } = this;
    backlog.held.add(this);
    passage.event.onHeld?.();
    if (passage.event.custody?.isKept()) return undefined;
    this.freeRoom ??= backlog.room.take(this.shares(), passage.event.bytes());
    return this.freeRoom ? undefined : 'full';
  }

  private shares(): Share[] {
    const clients = new Set(this.passage.keysByStep.flat().map(({ key = 'global' }) => key));
    clients.delete('global');
    const ofClients = [...clients].map((key): Share => [`client:${storedKey(key)}`, CLIENT_WEIGHT]);
    return [[this.laneId, LANE_WEIGHT], ...ofClients];
  }

  /** From an event's first wait on, its broker must be kept from giving it up. */
  private watchDuring(wait: Promise<void>): Promise<void> {
    const { custody } = this.passage.event;
    this.stopWatching ??= custody?.watch(() => {
      if (!custody.isKept()) return;
      this.isRecalled = true;
      this.wake();
    });
    return wait;
  }

  private async woken(withinMs?: number): Promise<void> {
    const { clock } = this.backlog;
    const timer =
      withinMs === undefined ? undefined : clock.setTimer(clock.now() + withinMs, () => this.wake(), true);
    await new Promise<void>((resolve) => (this.resume = resolve));
    clock.clearTimer(timer);
  }

  private ending(): 'recalled' | 'shutdown' | undefined {
    const { state } = this.backlog;
    if (this.isRecalled) return 'recalled';
    if (this.passage.event.custody?.isKept()) return state === 'stopped' ? 'recalled' : undefined;
    return state === 'open' ? undefined : 'shutdown';
  }

  private leave(): void {
    const { backlog, lane } = this;
    lane.leave(this.place, this.line === undefined);
    if (lane.size === 0) backlog.lanes.delete(this.laneId);
    this.standIn(undefined);
    backlog.held.delete(this);
    this.freeRoom?.();
    this.stopWatching?.();
  }
}
