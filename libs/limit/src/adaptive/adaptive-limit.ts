import { OrderedList } from '../ordered-list.js';
import type { Clock } from '../time/clock.js';
import { Steering } from './steering.js';
import { TUNING } from './tuning.js';
import { Traffic, Watch } from './watch.js';
import { type Answer, type Slot, Workload } from './workload.js';

export type { Slot, Workload };

/** How a call ended. A failure may be quick without having met the queue. A late answer had nobody waiting for it. */
export type Ending = 'answered' | 'failed' | 'late';

/**
 * A concurrency limit that finds itself. There is none until calls queue at their dependency. It then holds every
 * workload that has not shown itself to be outside that queue. It has no queue and no timer of its own.
 */
export class AdaptiveLimit {
  private phase: Watch | Steering;
  /** Not a `Set`, which would make a new table every few calls. */
  private readonly running = new OrderedList<Slot>();
  private readonly traffic = new Traffic();
  private readonly workloads: Workload[] = [];
  /** The workloads taken together. Under a limit, only those that it holds. */
  private readonly all = new Workload();

  constructor(private readonly clock: Clock) {
    this.phase = new Watch(this.all, this.traffic, clock.now());
  }

  /** The running calls of all workloads. */
  get inFlight(): number {
    return this.running.size;
  }

  /** `Infinity` while there is none. */
  get limit(): number {
    return this.steering?.limit ?? Infinity;
  }

  /** Whether a workload that the limit holds could start a call. */
  get hasRoom(): boolean {
    return this.steering?.hasRoom(this.clock.now()) ?? true;
  }

  /** Whether more calls are running than a lowered limit allows. */
  get isDraining(): boolean {
    return this.steering?.isDraining ?? false;
  }

  addWorkload(): Workload {
    const workload = new Workload(this.all);
    this.workloads.push(workload);
    return workload;
  }

  /** Whether its next call needs room. */
  mustQueue(workload: Workload): boolean {
    return this.holds(workload) && this.steering?.mayScout(workload, this.clock.now()) === false;
  }

  /** Whether so many of its calls are unanswered that no more may start, limit or not. */
  isSwamped(workload: Workload): boolean {
    return workload.running >= TUNING.mostRunning;
  }

  /** Starts a call if there is room for it. Each slot must be given to `leave`, once. */
  tryEnter(workload: Workload): Slot | undefined {
    if (this.isSwamped(workload)) return undefined;
    return !this.mustQueue(workload) || this.hasRoom ? this.enter(workload) : undefined;
  }

  /** Starts a call, with or without room. */
  enter(workload: Workload): Slot {
    const { phase } = this;
    const at = this.clock.now();
    const slot = { workload, at, concurrency: this.running.size, previous: undefined, next: undefined };
    if (phase.name === 'limiting' && this.holds(workload)) phase.add(slot);
    this.running.add(slot);
    if (workload.running++ === 0) workload.idleAt = at;
    this.traffic.count(at);
    return slot;
  }

  /** Ends a call. One with no `ending`, such as one that never ran, tells nothing of latency. */
  leave(slot: Slot, ending?: Ending): void {
    if (ending) this.learn(slot, ending);
    this.running.remove(slot);
    slot.workload.running--;
    if (this.phase.name === 'limiting') this.phase.remove(slot);
  }

  /** With little or no traffic, no answer comes to say that the limit is over, so it is lifted when it is asked for. */
  private get steering(): Steering | undefined {
    if (this.phase.name === 'watching') return undefined;
    const now = this.clock.now();
    if (!this.phase.isOver(now)) return this.phase;
    this.phase = new Watch(this.all, this.traffic, now);
  }

  private holds(workload: Workload): boolean {
    return this.phase.name === 'limiting' && !workload.isClearedSince(this.phase.since);
  }

  private learn(slot: Slot, ending: Ending): void {
    const at = this.clock.now();
    const latencyMs = at - slot.at;
    const speed = slot.workload.speedOf(latencyMs);
    if (speed === 'prompt' && ending !== 'answered') return;
    const answer = { slot, at, latencyMs, speed, isLate: ending === 'late' };
    const phase = this.steering ?? this.phase;
    if (phase.name === 'limiting') this.steer(phase, answer);
    else this.watch(phase, answer);
  }

  private watch(watch: Watch, answer: Answer): void {
    const suspicion = watch.answer(answer);
    if (!suspicion) return;
    const { slowSince, evidence } = watch;
    const slots = this.runningOf((workload) => !workload.isClearedSince(slowSince));
    if (slots.length < TUNING.fewestCalls) return;
    this.phase = new Steering(slowSince, slots, evidence.latencyMs, suspicion, answer.at, this.scaleUsual);
  }

  private steer(steering: Steering, answer: Answer): void {
    const { all } = this;
    const { workload } = answer.slot;
    const wasHeld = this.holds(workload);
    if (wasHeld) all.count(answer);
    // An answer that is prompt because the limit has emptied the queue clears nobody who was in it.
    if (answer.speed !== 'prompt' || !workload.isDelayed || all.isDelayed)
      workload.count(answer, steering.since);
    const isHeld = this.holds(workload);
    if (isHeld !== wasHeld) {
      const running = this.runningOf((each) => each === workload);
      steering.regroup(running, isHeld);
    }
    if (isHeld) steering.answer(answer);
  }

  private readonly scaleUsual = (factor: number): void => {
    const held = this.workloads.filter((each) => each.isKnown && this.holds(each));
    for (const each of [...held, this.all]) each.relearn(each.usualMs * factor);
  };

  private runningOf(isWanted: (workload: Workload) => boolean): Slot[] {
    const slots: Slot[] = [];
    for (let slot = this.running.first; slot; slot = slot.next) if (isWanted(slot.workload)) slots.push(slot);
    return slots;
  }
}
