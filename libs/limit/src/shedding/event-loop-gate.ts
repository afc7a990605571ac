import { nextTick } from 'node:process';
import { setImmediate } from 'node:timers';
import { TUNING } from '../adaptive/tuning.js';
import type { Clock } from '../time/clock.js';
import type { RequestQueue, Waiter } from './request-queue.js';

/** Node's scheduling, which a simulation replaces. */
export interface EventLoop {
  /** Calls back once this turn has read its sockets. */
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

/** Where the present turn of the event loop is. With nobody to start, the gate does not follow it. */
type Phase =
  | { readonly name: 'idle' }
  | { readonly name: 'reading'; readonly since: number }
  | { readonly name: 'starting'; readonly until: number };

const IDLE: Phase = { name: 'idle' };

/**
 * When CPU is short, requests wait in the kernel, where nothing can measure, order or refuse them.
 * The gate starts handlers for a slice of each turn and then lets the loop read its sockets, so they wait here instead.
 */
export class EventLoopGate {
  /** libuv accepts one connection a turn, so turns must stay short while connections keep coming. */
  isGivingWay = false;
  private phase = IDLE;
  private untimedPasses = 0;
  private hasAccepted = false;

  constructor(
    private readonly clock: Clock,
    private readonly loop: EventLoop,
    readonly queue: RequestQueue<GateWaiter>,
    /** Called in each turn that may start handlers. */
    private readonly onSlice: () => void,
  ) {}

  noteConnection(): void {
    this.isGivingWay = this.hasAccepted = true;
    this.watchTurn();
  }

  /** Whether a request may start at once. If not, it must `wait`. */
  tryPass(): boolean {
    if (this.queue.size > 0 || this.isGivingWay) return false;
    this.watchTurn();
    return this.admitOne();
  }

  wait(waiter: GateWaiter): void {
    this.queue.add(waiter);
    this.watchTurn();
  }

  private admitOne(): boolean {
    const { phase } = this;
    const isOpen = phase.name === 'reading' && this.clock.now() - phase.since < TUNING.sliceMs;
    if (!isOpen || this.untimedPasses >= TUNING.mostUntimedPasses) return false;
    if (++this.untimedPasses === TUNING.mostUntimedPasses) this.loop.afterMicrotasks(this.resumePasses);
    return true;
  }

  /** The rest of a burst goes on before the loop reads again, as it might then find the socket closed. */
  private readonly resumePasses = (): void => {
    this.untimedPasses = 0;
    while (this.queue.size > 0 && this.admitOne()) this.queue.take()?.pass();
  };

  private watchTurn(): void {
    if (this.phase.name !== 'idle') return;
    this.phase = { name: 'reading', since: this.clock.now() };
    this.loop.immediate(this.endReading);
  }

  private readonly endReading = (): void => {
    const { phase, hasAccepted } = this;
    const now = this.clock.now();
    const readingMs = phase.name === 'reading' ? now - phase.since : 0;
    this.hasAccepted = false;
    this.isGivingWay = hasAccepted && readingMs < TUNING.giveWayMs;
    if (this.isGivingWay) return this.loop.immediate(this.endReading);

    this.phase = { name: 'starting', until: now + TUNING.sliceMs };
    this.onSlice();
    this.startNext();
  };

  /** A waiter's handler runs in the microtasks that follow, so the next step sees what it cost. */
  private readonly startNext = (): void => {
    const { phase, queue } = this;
    const waiter =
      queue.size > 0 && phase.name === 'starting' && this.clock.now() < phase.until && queue.take();
    if (waiter) {
      waiter.pass();
      return this.loop.afterMicrotasks(this.startNext);
    }
    this.phase = IDLE;
    if (queue.size > 0) this.watchTurn();
  };
}
