import { nextTick } from 'node:process';
import { setImmediate } from 'node:timers';
import { TUNING } from '../adaptive/tuning.js';
import type { Clock } from '../time/clock.js';
import type { RequestQueue, Waiter } from './request-queue.js';

/** Bounds the callbacks that one turn schedules. */
const MOST_STARTS_A_TURN = 256;

/** Node's scheduling, which a simulation replaces. */
export interface EventLoop {
  /** Calls back once this turn has read its sockets. Microtasks run between two such callbacks. */
  immediate(callback: () => void): void;
  /** Calls back once the pending microtasks, and those that they lead to, have run. */
  afterMicrotasks(callback: () => void): void;
}

const resolved = Promise.resolve();

export const NODE_LOOP: EventLoop = {
  immediate: (callback) => void setImmediate(callback),
  afterMicrotasks: (callback) => void resolved.then(() => nextTick(callback)),
};

export interface GateWaiter extends Waiter {
  pass(): void;
}

/**
 * When CPU is short, requests wait in the kernel, where nothing can measure, order or refuse them.
 * The gate starts handlers for a slice of each turn and then lets the loop read its sockets, so they wait here instead.
 */
export class EventLoopGate {
  /** Steps that are scheduled and have not run. Each may start one waiter. */
  private steps = 0;
  private stepsNextTurn = 1;
  private phase: 'idle' | 'reading' | 'starting' = 'idle';
  /** When the loop was last free to read. */
  private readingSince = 0;
  private sliceEndsAt = 0;
  private started = 0;
  private untimedPasses = 0;
  private hasAccepted = false;
  /** When the first of the turns in a row that have given way began. */
  private givingWaySince: number | undefined = undefined;

  constructor(
    private readonly clock: Clock,
    private readonly loop: EventLoop,
    readonly queue: RequestQueue<GateWaiter>,
    /** Called in each turn that may start handlers. */
    private readonly onSlice: () => void,
  ) {}

  /** libuv accepts one connection a turn, so turns must stay short while connections keep coming. */
  get isGivingWay(): boolean {
    return this.hasAccepted || this.givingWaySince !== undefined;
  }

  noteConnection(): void {
    this.hasAccepted = true;
    this.watchTurn();
  }

  /** Whether a request may start at once. If not, it must `wait`. */
  tryPass(): boolean {
    if (this.queue.size > 0 || this.isGivingWay) return false;
    this.watchTurn();
    return this.admitOne();
  }

  private admitOne(): boolean {
    if (
      this.untimedPasses >= TUNING.mostUntimedPasses ||
      this.clock.now() - this.readingSince >= TUNING.openMs
    )
      return false;
    if (++this.untimedPasses === TUNING.mostUntimedPasses) this.loop.afterMicrotasks(this.resumePasses);
    return true;
  }

  wait(waiter: GateWaiter): void {
    this.queue.add(waiter);
    this.watchTurn();
  }

  private watchTurn(): void {
    if (this.phase !== 'idle') return;
    this.phase = 'reading';
    this.readingSince = this.clock.now();
    this.steps = Math.max(1, Math.min(this.queue.size, this.stepsNextTurn));
    for (let i = 0; i < this.steps; i++) this.loop.immediate(this.step);
  }

  /** The rest of a burst goes on before the loop reads again, as it might then find the socket closed. */
  private readonly resumePasses = (): void => {
    this.untimedPasses = 0;
    while (this.queue.size > 0 && this.admitOne()) this.queue.take()?.pass();
  };

  /** A waiter's handler runs in the microtasks after its step, so the next step sees what it cost. */
  private readonly step = (): void => {
    const now = this.clock.now();
    if (this.phase === 'reading') this.beginSlice(now);
    const waiter = now < this.sliceEndsAt && this.queue.size > 0 ? this.queue.take() : undefined;
    if (waiter) {
      this.started++;
      waiter.pass();
    }
    if (--this.steps > 0) return;
    if (waiter) this.loop.afterMicrotasks(this.endTurn);
    else this.endTurn();
  };

  private beginSlice(now: number): void {
    const since = this.givingWaySince ?? this.readingSince;
    const givesWay = this.hasAccepted && now - since < TUNING.giveWayMs;
    const sliceMs = Math.min(Math.max(TUNING.shortestSliceMs, now - since), TUNING.longestSliceMs);
    this.phase = 'starting';
    this.started = 0;
    this.hasAccepted = false;
    this.givingWaySince = givesWay ? since : undefined;
    this.sliceEndsAt = givesWay ? now : now + sliceMs;
    if (!givesWay) this.onSlice();
  }

  private readonly endTurn = (): void => {
    if (!this.isGivingWay) this.stepsNextTurn = Math.min(2 * this.started + 1, MOST_STARTS_A_TURN);
    this.phase = 'idle';
    if (this.queue.size > 0 || this.isGivingWay) this.watchTurn();
  };
}
