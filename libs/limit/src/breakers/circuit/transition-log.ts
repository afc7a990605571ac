import { describeError, hashKey, log, show } from '../../log.js';
import { summarize } from '../failures/failure-summary.js';
import type { CircuitOwner, Transition } from './circuit.js';

/** Keys that change alike within this time make one burst. */
const BURST_MS = 5000;
/** How many keys of a burst get a line of their own. Those of an operator's command have nothing to add to the first. */
const linesFor = ({ reason }: Transition): number => (/^(force|reset)/.test(reason) ? 1 : 10);

interface Burst {
  readonly transition: Transition;
  readonly endsAt: number;
  keys: number;
  /** The latest key that got no line. */
  unnamed?: string;
}

/** Logs a breaker's transitions. Thousands of keys can change at once, so the rest of a burst is summed up. */
export class TransitionLog {
  /** By their states and reason. */
  private readonly bursts = new Map<string, Burst>();

  constructor(private readonly breaker: CircuitOwner) {
    breaker.runtime.onStop(() => this.bursts.forEach((burst) => this.sumUp(burst)));
  }

  write(key: string | undefined, transition: Transition, lastFailure: unknown): void {
    if (key !== undefined && !this.joinBurst(key, transition)) return;
    const isExplained = transition.to === 'open' && lastFailure !== undefined;
    this.line(key, transition, isExplained ? `. Last failure: ${describeError(summarize(lastFailure))}` : '');
  }

  /** Gives whether the key gets a line. */
  private joinBurst(key: string, transition: Transition): boolean {
    const { clock } = this.breaker.runtime;
    const kind = `${transition.from} ${transition.to} ${transition.reason}`;
    const known = this.bursts.get(kind);
    const burst: Burst =
      known && clock.now() < known.endsAt ? known : { transition, endsAt: clock.now() + BURST_MS, keys: 0 };
    this.bursts.set(kind, burst);
    if (++burst.keys <= linesFor(transition)) return true;
    if (burst.unnamed === undefined) clock.setTimer(burst.endsAt, () => this.sumUp(burst));
    burst.unnamed = key;
    return false;
  }

  private sumUp(burst: Burst): void {
    const { transition, keys, unnamed } = burst;
    if (unnamed === undefined) return;
    burst.unnamed = undefined;
    const others = keys - linesFor(transition) - 1;
    this.line(unnamed, transition, others > 0 ? `, as did those of ${others} more keys` : '');
  }

  private line(key: string | undefined, { from, to, reason, scope }: Transition, ending: string): void {
    const circuit = show(this.breaker.name) + (key === undefined ? '' : ` for ${hashKey(key)}`);
    log[to === 'open' ? 'warn' : 'log'](
      `Circuit ${circuit} went from ${from} to ${to} (${reason}, ${scope})${ending}`,
    );
  }
}
