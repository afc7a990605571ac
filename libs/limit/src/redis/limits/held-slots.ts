import { KeyMap } from '../../storage/key-map.js';
import type { KeyRef } from '../../storage/operation.js';
import type { Rule } from '../../storage/rule.js';
import { ownCopy } from '../../storage/stored-key.js';
import type { Clock } from '../../time/clock.js';
import type { Timer } from '../../time/timer-heap.js';
import type { Cell } from './batch.js';
import type { Note } from './note.js';

const RENEWALS_PER_LEASE = 3;
const DUST = 1e-9;

/** This process's slots of one key. */
class Holding implements KeyRef {
  held = 0;
  /** Since the last note. */
  released = 0;
  /** In takes that Redis has yet to answer. */
  asked = 0;
  unanswered = 0;
  /** Whether Redis may count other than `held`, even once it has heard of `released`. */
  isInDoubt = false;
  /** By then Redis has forgotten whatever it was told. */
  expiresAt = -Infinity;

  constructor(
    readonly rule: Rule,
    readonly key: string,
  ) {}
}

/**
 * Counts the slots that this process holds. Every batch on a key tells Redis that count, which renews the lease and
 * mends whatever an outage or a lost reply has left wrong.
 */
export class HeldSlots {
  private readonly byKey = new KeyMap<Holding>();
  private timer?: Timer;

  constructor(
    private readonly clock: Clock,
    /** Gets these keys into a batch. */
    private readonly send: (refs: KeyRef[]) => void,
  ) {}

  countOf(ref: KeyRef): number {
    return this.byKey.get(ref)?.held ?? 0;
  }

  /** For a slot that was taken without Redis. */
  grant(ref: KeyRef, amount: number): void {
    this.holdingOf(ref).held += amount;
  }

  release(ref: KeyRef, amount: number): void {
    const holding = this.byKey.get(ref);
    if (!holding) return;
    holding.held = holding.held - amount > DUST ? holding.held - amount : 0;
    holding.released += amount;
    this.dropIfDone(holding);
  }

  noteOn(cell: Cell): Note {
    const holding = this.holdingOf(cell.operation);
    const { held, released, asked } = holding;
    holding.released = 0;
    holding.isInDoubt &&= asked > 0;
    holding.asked += cell.asked;
    holding.unanswered++;
    holding.expiresAt = this.clock.now() + holding.rule.periodMs;
    return {
      numbers: [released, held, held + asked],
      finish: (fate) => {
        holding.asked = --holding.unanswered > 0 ? holding.asked - cell.asked : 0;
        if (fate === 'ran') holding.held += cell.granted;
        else holding.isInDoubt = true;
        this.dropIfDone(holding);
      },
    };
  }

  renew(): void {
    for (const holding of this.byKey.values()) this.dropIfDone(holding);
    this.send(this.byKey.values());
  }

  releaseAll(): void {
    for (const holding of this.byKey.values()) this.release(holding, holding.held + holding.asked);
    this.renew();
    this.clock.clearTimer(this.timer);
  }

  private holdingOf(ref: KeyRef): Holding {
    let holding = this.byKey.get(ref);
    if (holding) return holding;
    holding = new Holding(ref.rule, ownCopy(ref.key));
    this.byKey.set(holding, holding);
    this.renewWithin(ref.rule.periodMs);
    return holding;
  }

  private dropIfDone(holding: Holding): void {
    if (holding.held > 0 || holding.unanswered > 0) return;
    const isOwed = (holding.released > 0 || holding.isInDoubt) && this.clock.now() < holding.expiresAt;
    if (!isOwed) this.byKey.delete(holding);
  }

  private renewWithin(leaseMs: number): void {
    const dueAt = this.clock.now() + leaseMs / RENEWALS_PER_LEASE;
    if (this.timer && this.timer.dueAt <= dueAt) return;
    this.clock.clearTimer(this.timer);
    this.timer = this.clock.setTimer(dueAt, () => {
      this.timer = undefined;
      this.renew();
      const shortestMs = this.byKey
        .values()
        .reduce((least, { rule }) => Math.min(least, rule.periodMs), Infinity);
      if (shortestMs < Infinity) this.renewWithin(shortestMs);
    });
  }
}
