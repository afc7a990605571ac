import { TUNING } from '../adaptive/tuning.js';
import { type Listed, OrderedList } from '../ordered-list.js';
import { WEIGHTS } from './client-shares.js';

/** A waiter, and the time from which its wait counts. */
export interface Place<W> extends Listed<Place<W>> {
  readonly waiter: W;
  readonly weight: number;
}

/** The waiters of one rank, by their clients' weights and then by age. It knows whether it is keeping up. */
export class Line<W> {
  size = 0;
  private readonly lanes = Array.from({ length: WEIGHTS }, () => new OrderedList<Place<W>>());
  /** How many more must arrive than are served for the backlog to reach a new height. */
  private belowPeak = 0;
  private peakAt = -Infinity;
  private emptyAt = 0;
  private overloadedUntil = -Infinity;
  private departures = 0;
  /** About as many as were served in the last `keptMs`. */
  private served = 0;
  private servedAt = 0;

  get oldest(): Place<W> | undefined {
    let oldest: Place<W> | undefined;
    for (const { first } of this.lanes) if (first && (!oldest || first.at < oldest.at)) oldest = first;
    return oldest;
  }

  /** A burst that is draining is served in order. A backlog that grows cannot all be served, so the freshest are. */
  next(now: number): Place<W> | undefined {
    if (!this.isGrowing(now) && now >= this.overloadedUntil) return this.oldest;
    const lightest = this.lanes.find(isOccupied);
    return this.size > this.keptAt(now) ? lightest?.last : lightest?.first;
  }

  /** The waiter to refuse first. */
  get heaviest(): Place<W> | undefined {
    return this.lanes.findLast(isOccupied)?.first;
  }

  /** Whether it is overloaded, and has more waiters than it keeps then. */
  hasSurplus(now: number): boolean {
    return now < this.overloadedUntil && this.size > this.keptAt(now);
  }

  /** Whether one more of that weight would be surplus, with nobody heavier to refuse in its place. */
  isFullFor(weight: number, now: number): boolean {
    if (now >= this.overloadedUntil) return false;
    const ahead = this.lanes.reduce((sum, lane, each) => (each <= weight ? sum + lane.size : sum), 0);
    return ahead >= this.keptAt(now);
  }

  add(place: Place<W>, now: number): void {
    if (this.size++ === 0) {
      this.emptyAt = now;
      this.belowPeak = 0;
    }
    this.lanes[place.weight].add(place);
    if (this.belowPeak > 0) this.belowPeak--;
    else this.peakAt = now;
  }

  remove(place: Place<W>): void {
    this.lanes[place.weight].remove(place);
    this.size--;
  }

  noteServed(now: number): void {
    this.served = this.servedLately(now) + 1;
    this.servedAt = now;
    this.belowPeak++;
  }

  /** Some clients leave at any time, so one alone is no failure. */
  noteDeparture(now: number): void {
    if (++this.departures >= TUNING.tellingDepartures) this.noteFailure(now);
  }

  /** It is overloaded if it fails a waiter while its backlog grows, and stays so while it goes on refusing. */
  noteFailure(now: number): void {
    if (now < this.overloadedUntil || this.isGrowing(now)) this.overloadedUntil = now + TUNING.overloadMs;
  }

  private isGrowing(now: number): boolean {
    const isGrowing = now - this.peakAt < TUNING.growthMs && now - this.emptyAt > TUNING.growthMs;
    if (!isGrowing) this.departures = 0;
    return isGrowing;
  }

  private keptAt(now: number): number {
    return Math.max(TUNING.fewestKept, this.servedLately(now));
  }

  private servedLately(now: number): number {
    return this.served * Math.exp((this.servedAt - now) / TUNING.keptMs);
  }
}

const isOccupied = ({ size }: { size: number }): boolean => size > 0;
