import { type Listed, OrderedList } from '../../ordered-list.js';
import type { Runtime } from '../../runtime.js';
import type { KeyMap } from '../../storage/key-map.js';
import { DUST } from '../../storage/key-state.js';
import { type KeyRef, type Operation, operationOn } from '../../storage/operation.js';
import { type Outcome, revised } from '../../storage/outcome.js';
import type { Rule } from '../../storage/rule.js';
import type { Timer } from '../../time/timer-heap.js';
import { leakyBucket } from '../algorithms/leaky-bucket.js';

/** Lateness up to this is a timer's ordinary jitter. */
const JITTER_MS = 20;
/** Each caller may leave this much early on its predecessor, so that jitter is caught up on. */
const LEAST_SLACK_MS = 2;
const RETRY_MS = 500;

/** Permits that the store has reserved for this process, to be used at `at` on the app's clock. */
interface Turn extends Listed<Turn> {
  readonly amount: number;
  readonly origin: Outcome;
  /** The store would not take it back, as somebody has reserved behind it. */
  isStuck?: boolean;
}

/** How a wait ends: with a turn, or with none for want of the storage. A caller that is denied leaves the queue. */
interface Endings {
  readonly resume: () => void;
  readonly deny: () => void;
}

interface Waiter extends Listed<Waiter>, Endings {
  readonly cost: number;
}

/**
 * The turns that this process has reserved on one key of a bucket, and the callers who wait for them. A turn is
 * nobody's own: the first caller gets the first, so one that is given up goes to a caller who still waits.
 */
export class TurnQueue implements KeyRef {
  rule: Rule;
  readonly key: string;
  private readonly turns = new OrderedList<Turn>();
  private readonly waiters = new OrderedList<Waiter>();
  /** Permits of turns that have come, for a first caller who needs more. */
  private credit = 0;
  /** What reserved the last turn that went into the credit. */
  private lastUsed: Outcome | undefined = undefined;
  /** The permits of the turns and the credit, less those that the callers need. */
  private surplus = 0;
  /** With a burst of one, nobody leaves before this: it spaces the calls as they really leave. */
  private freeAt = -Infinity;
  private unanswered = 0;
  private timer?: Timer;

  /** It is among `queues` until it has nothing left to do. */
  constructor(
    { rule, key }: KeyRef,
    private readonly runtime: Runtime,
    private readonly queues: KeyMap<TurnQueue>,
  ) {
    this.rule = rule;
    this.key = key;
    queues.set(this, this);
  }

  /** Whether a caller that the store admits at once would overtake or crowd another. */
  get isBusy(): boolean {
    return this.waiters.size > 0 || this.runtime.clock.now() < this.freeAt;
  }

  /** Takes in a turn whose caller does not want it. */
  donate(amount: number, at: number, origin: Outcome): void {
    this.turns.add({ amount, at, origin });
    this.changeSurplus(amount);
  }

  /** Takes in a turn and its caller. Gives the way to leave. */
  join(cost: number, at: number, origin: Outcome, endings: Endings): () => void {
    const waiter = { cost, at, ...endings };
    this.turns.add({ amount: cost, at, origin });
    this.waiters.add(waiter);
    this.changeSurplus(0);
    return () => {
      this.waiters.remove(waiter);
      this.changeSurplus(cost);
    };
  }

  stop(): void {
    this.runtime.clock.clearTimer(this.timer);
  }

  private get gapMs(): number {
    return this.rule.periodMs / this.rule.count;
  }

  private changeSurplus(amount: number): void {
    this.surplus += amount;
    this.handBackSurplus();
    this.schedule();
  }

  /**
   * Only the last turn can be handed back: a refund of any other would give two callers the same instant. With no
   * burst, a turn behind others is not split, as small turns are easily missed. Its surplus serves the next caller.
   */
  private handBackSurplus(): void {
    for (let turn = this.turns.last; turn && !turn.isStuck; turn = this.turns.last) {
      const maySplit = this.surplus > DUST && (this.rule.limit > 1 || !turn.previous);
      if (turn.amount <= this.surplus + DUST) this.handBack(turn, turn.amount);
      else if (maySplit) this.handBack(turn, this.surplus);
      else break;
    }
  }

  private handBack(turn: Turn, amount: number): void {
    const keep = (kept: Turn): void => {
      this.turns.add(kept);
      this.surplus += kept.amount;
    };
    this.turns.remove(turn);
    this.surplus -= turn.amount;
    // A turn that the store had refused has nothing to correct.
    if (turn.origin.verdict !== 'charged')
      return amount < turn.amount ? keep(this.rest(turn, amount)) : undefined;
    this.ask(operationOn(this, 'cancel', -amount, turn.origin), ({ verdict }) => {
      if (verdict !== 'charged') keep(Object.assign(turn, { isStuck: true }));
      else if (amount < turn.amount) keep(this.rest(turn, amount));
      else this.unstick();
    });
  }

  /** What is left of a turn without some of its permits. Where the caller pays first, it comes that much sooner. */
  private rest({ amount, at, origin }: Turn, less: number): Turn {
    const savedMs = less * this.gapMs;
    return {
      amount: amount - less,
      at: this.rule.algorithm === leakyBucket ? at : Math.max(at - savedMs, this.runtime.clock.now()),
      origin: revised(origin, { idleInMs: origin.idleInMs - savedMs }),
    };
  }

  private unstick(): void {
    if (this.turns.last) this.turns.last.isStuck = false;
  }

  private schedule(): void {
    const { clock, session } = this.runtime;
    const now = clock.now();
    const [waiter, turn] = [this.waiters.first, this.turns.first];
    const turnAt = turn?.at ?? (waiter ? Infinity : this.freeAt);
    let dueAt = waiter ? Math.max(this.covers(waiter) ? now : turnAt, this.freeAt) : turnAt;
    // Whoever reserved behind a stuck turn may leave too.
    if (this.turns.last?.isStuck && session.limits.isShared) dueAt = Math.min(dueAt, now + RETRY_MS);
    const keepsAlive = waiter !== undefined;
    if (this.timer && this.timer.dueAt <= dueAt && this.timer.keepAlive === keepsAlive) return;

    this.stop();
    this.timer = undefined;
    if (waiter || turn || dueAt > now) {
      if (dueAt < Infinity) this.timer = clock.setTimer(dueAt, () => this.advance(), keepsAlive);
    } else if (this.unanswered === 0 && this.queues.get(this) === this) this.queues.delete(this);
  }

  private covers({ cost }: Waiter): boolean {
    return this.credit + DUST >= cost;
  }

  private advance(): void {
    const now = this.runtime.clock.now();
    this.timer = undefined;
    for (let waiter = this.waiters.first; waiter && now >= this.freeAt; waiter = this.waiters.first) {
      if (this.covers(waiter)) this.letGo(waiter, now);
      else if (!this.useTurn(now)) break;
    }
    if (this.waiters.size === 0) this.dropUnused(now);
    this.unstick();
    this.changeSurplus(0);
  }

  private letGo(waiter: Waiter, now: number): void {
    const { gapMs } = this;
    this.waiters.remove(waiter);
    this.credit -= waiter.cost;
    const slackMs = Math.max(LEAST_SLACK_MS, JITTER_MS - gapMs);
    if (this.rule.limit <= 1) this.freeAt = now + Math.min(waiter.cost, 1) * gapMs - slackMs;
    waiter.resume();
  }

  /** Turns that were missed in a stall would let their callers leave all at once. They are reserved anew, but for the last. */
  private useTurn(now: number): boolean {
    const turn = this.turns.first;
    if (!turn || turn.at > now) return false;
    const graceMs = Math.max(JITTER_MS, (this.rule.limit - 1) * this.gapMs);
    const isMissed = now - turn.at > graceMs && turn.next !== undefined && turn.next.at <= now;
    this.turns.remove(turn);
    if (isMissed) this.reserveAgain(turn);
    else {
      this.credit += turn.amount;
      this.lastUsed = turn.origin;
    }
    return true;
  }

  private reserveAgain({ amount }: Turn): void {
    this.ask({ ...operationOn(this, 'take', amount), maxWaitMs: Number.MAX_SAFE_INTEGER }, (origin) => {
      if (origin.verdict === 'unavailable') return this.lose(amount);
      const isCharged = origin.verdict === 'charged';
      this.turns.add({ amount, origin, at: this.runtime.clock.now() + (isCharged ? origin.delayMs : 0) });
    });
  }

  /** Without a turn's permits, the last callers cannot go. */
  private lose(amount: number): void {
    this.surplus -= amount;
    let lacking = Math.min(amount, -this.surplus);
    for (let waiter = this.waiters.last; waiter && lacking > DUST; waiter = this.waiters.last) {
      lacking -= waiter.cost;
      waiter.deny();
    }
  }

  private dropUnused(now: number): void {
    if (this.credit > DUST) this.drop(this.credit, this.lastUsed!);
    this.credit = 0;
    for (let turn = this.turns.first; turn && turn.at <= now; turn = this.turns.first) {
      this.turns.remove(turn);
      this.drop(turn.amount, turn.origin);
    }
  }

  /** A bucket with a burst has room for permits that nobody used. */
  private drop(amount: number, origin: Outcome): void {
    this.surplus -= amount;
    if (this.rule.limit > 1 && origin.verdict === 'charged')
      this.ask(operationOn(this, 'settle', -amount, origin), () => {});
  }

  private ask(operation: Operation, onAnswer: (outcome: Outcome) => void): void {
    const pending = this.runtime.session.limits.run([operation], ([outcome]) => onAnswer(outcome));
    if (!pending) return;
    this.unanswered++;
    void pending.then(() => {
      this.unanswered--;
      this.changeSurplus(0);
    });
  }
}
