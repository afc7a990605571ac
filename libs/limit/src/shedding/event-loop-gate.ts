import { nextTick } from 'node:process';
import { setImmediate } from 'node:timers';
import { TUNING } from '../adaptive/tuning.js';
import { type QueueOwner, RequestQueue, type Waiter } from './request-queue.js';

/** Node's scheduling, which a simulation replaces. */
export interface EventLoop {
  /** Calls back once this turn has read its sockets. */
  immediate(callback: () => void): void;
  /** Calls back once the pending microtasks, and those that they lead to, have run. */
  afterMicrotasks(callback: () => void): void;
}

const resolved = Promise.resolve();

const NODE_LOOP: EventLoop = {
  immediate: (callback) => void setImmediate(callback),
  afterMicrotasks: (callback) => void resolved.then(() => nextTick(callback)),
};

/**
 * When CPU is short, requests wait in the kernel, where nothing can measure, order or refuse them.
 * The gate starts handlers for a slice of each turn and then lets the loop read its sockets, so they wait here instead.
 */
export class EventLoopGate {
  /** libuv accepts one connection a turn, so turns must stay short while connections keep coming. */
  isGivingWay = false;
  readonly queue: RequestQueue;
  /** Where the present turn of the event loop is. With nobody to start, the gate does not follow it. */
  private phase: 'idle' | 'reading' | 'starting' = 'idle';
  private phaseAt = 0;
  private untimedPasses = 0;
  private hasAccepted = false;

  constructor(
    private readonly owner: QueueOwner,
    /** Called in each turn that may start handlers. */
    private readonly onSlice: () => void,
    private readonly loop = NODE_LOOP,
  ) {
    this.queue = new RequestQueue(owner, 'event-loop');
  }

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

  wait(waiter: Waiter): void {
    this.queue.add(waiter);
    this.watchTurn();
  }

  private get phaseMs(): number {
    return this.owner.runtime.clock.now() - this.phaseAt;
  }

  private admitOne(): boolean {
    const isOpen = this.phase === 'reading' && this.phaseMs < TUNING.sliceMs;
    if (!isOpen || this.untimedPasses >= TUNING.mostUntimedPasses) return false;
    if (++this.untimedPasses === TUNING.mostUntimedPasses) this.loop.afterMicrotasks(this.resumePasses);
    return true;
  }

  /** The rest of a burst goes on before the loop reads again, as it might then find the socket closed. */
  private readonly resumePasses = (): void => {
    this.untimedPasses = 0;
    while (this.queue.size > 0 && this.admitOne()) this.queue.take()?.resume('admitted');
  };

  private watchTurn(): void {
    if (this.phase !== 'idle') return;
    this.phase = 'reading';
    this.phaseAt = this.owner.runtime.clock.now();
    this.loop.immediate(this.endReading);
  }

  private readonly endReading = (): void => {
    this.isGivingWay = this.hasAccepted && this.phaseMs < TUNING.giveWayMs;
    this.hasAccepted = false;
    if (this.isGivingWay) return this.loop.immediate(this.endReading);

    this.phase = 'starting';
    this.phaseAt = this.owner.runtime.clock.now();
    this.onSlice();
    this.startNext();
  };

  /** A waiter's handler runs in the microtasks that follow, so the next step sees what it cost. */
  private readonly startNext = (): void => {
    const waiter = this.queue.size > 0 && this.phaseMs < TUNING.sliceMs && this.queue.take();
    if (waiter) {
      waiter.resume('admitted');
      return this.loop.afterMicrotasks(this.startNext);
    }
    this.phase = 'idle';
    if (this.queue.size > 0) this.watchTurn();
  };
}
