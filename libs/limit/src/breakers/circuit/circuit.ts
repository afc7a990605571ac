import type { BreakerSettings } from '../../config/breaker-schema.js';
import { MILLION } from '../../config/values.js';
import type { BreakerEvent, CircuitState, TransitionReason } from '../../events.js';
import type { Runtime } from '../../runtime.js';
import type { ProbeResult, Totals } from '../../storage/fleet.js';
import type { FleetStats } from '../breaker.js';
import { summarize } from '../failures/failure-summary.js';
import { retryAfterMs } from '../retry/retry-after.js';
import type { CountsAs, Force, Permit, PermitSource } from './permit.js';
import { RollingWindow } from './rolling-window.js';

export type Transition = Pick<BreakerEvent, 'from' | 'to' | 'reason' | 'scope'>;
export type Scope = BreakerEvent['scope'];

type Closed = { readonly state: 'closed'; readonly permit: Permit };
type Open = { readonly state: 'open'; readonly openForMs: number; readonly probeAt: number };
type HalfOpen = {
  readonly state: 'half-open';
  readonly openForMs: number;
  /** When the probing began. */
  readonly probeAt: number;
  /** The probes under way, and when each loses its slot. */
  readonly probes: Map<Permit, number>;
  passed: number;
};

const [CALLS, FAILURES, SLOW_CALLS, COUNTERS] = [0, 1, 2, 3];
/** Probes are mostly quick, so a caller who finds them taken may soon try again. */
export const HALF_OPEN_RETRY_MS = 1000;

/** The breaker that a circuit belongs to. */
export interface CircuitOwner {
  readonly name: string;
  readonly settings: BreakerSettings;
  readonly runtime: Runtime;
}

export const probeResult = (outcome: CountsAs, isSlow: boolean): ProbeResult =>
  outcome === 'ignored' ? outcome : outcome === 'failure' || isSlow ? 'failed' : 'passed';

/** One process's circuit. It sets no timer: the first call after the open time is what starts the probing. */
export class Circuit implements PermitSource {
  forced: Force | undefined = undefined;
  failuresInARow = 0;
  lastFailure: unknown = undefined;
  private phase: Closed | Open | HalfOpen = { state: 'closed', permit: { isProbe: false } };
  private readonly window = new RollingWindow(COUNTERS);
  private openListeners: Set<() => void> | undefined = undefined;

  constructor(
    readonly breaker: CircuitOwner,
    readonly key: string | undefined,
    /** Hears of each state that is entered, even the one that was held. */
    private readonly entered: (circuit: Circuit, transition: Transition) => void,
  ) {}

  get state(): CircuitState {
    return this.phase.state;
  }

  now(): number {
    return this.breaker.runtime.clock.now();
  }

  admit(leaseMs: number): Permit | undefined {
    const { phase } = this;
    if (phase.state === 'closed') return phase.permit;
    const now = this.now();
    if (phase.state === 'open') {
      if (this.forced || now < phase.probeAt) return undefined;
      this.halfOpen(phase.openForMs, 'instance');
      return this.admit(leaseMs);
    }
    for (const [probe, expiresAt] of phase.probes) if (expiresAt <= now) phase.probes.delete(probe);
    // At least one, in case an override lowered `probes` to what has already passed.
    const slots = Math.max(1, this.breaker.settings.probes - phase.passed);
    return phase.probes.size < slots ? this.addProbe(leaseMs) : undefined;
  }

  /** Gives a probe's permit if half-open, however many are under way. */
  addProbe(leaseMs: number): Permit | undefined {
    if (this.phase.state !== 'half-open') return undefined;
    const probe = { isProbe: true };
    this.phase.probes.set(probe, this.now() + leaseMs);
    return probe;
  }

  honours(permit: Permit): boolean {
    const { phase } = this;
    return phase.state === 'closed'
      ? phase.permit === permit
      : phase.state === 'half-open' && phase.probes.has(permit);
  }

  renew(permit: Permit, leaseMs: number): void {
    const { phase } = this;
    if (phase.state === 'half-open' && phase.probes.has(permit))
      phase.probes.set(permit, this.now() + leaseMs);
  }

  /** `scope` is that of the transition which a probe or a pause brings about. */
  record(
    permit: Permit,
    outcome: CountsAs,
    isSlow: boolean,
    now: number,
    failure?: unknown,
    scope: Scope = 'instance',
  ): void {
    const pauseMs = outcome === 'failure' ? this.pauseAskedBy(failure, now) : 0;
    if (pauseMs === 0 && !this.honours(permit)) return;
    if (outcome === 'failure') this.lastFailure = this.key === undefined ? failure : summarize(failure);
    if (pauseMs > 0) this.pause(pauseMs, isSlow, now, scope);
    else if (this.phase.state === 'half-open')
      this.recordProbe(this.phase, permit, probeResult(outcome, isSlow), scope);
    else if (outcome !== 'ignored') this.recordCall(outcome === 'failure', isSlow, now);
  }

  forgive(failures: number): void {
    const window = this.window.roll(this.now(), this.breaker.settings);
    const count = Math.min(failures, window.totals[FAILURES]);
    for (const counter of [CALLS, FAILURES]) window.takeBack(counter, count);
  }

  /** Milliseconds for which this failure opens the circuit by itself, or 0. */
  pauseAskedBy(failure: unknown, now: number): number {
    const { maxRetryAfter } = this.breaker.settings;
    if (maxRetryAfter === 0 || this.forced) return 0;
    const delayMs = retryAfterMs(failure, now);
    return delayMs === Infinity ? 0 : Math.min(delayMs, maxRetryAfter);
  }

  retryAfterMs(): number | undefined {
    const { phase } = this;
    if (phase.state === 'open') return Math.max(0, Math.ceil(phase.probeAt - this.now()));
    return phase.state === 'half-open' ? HALF_OPEN_RETRY_MS : undefined;
  }

  onOpen(listener: () => void): () => void {
    const listeners = (this.openListeners ??= new Set()).add(listener);
    return () => listeners.delete(listener);
  }

  /** Milliseconds for which it has waited for a probe to decide. */
  overdueMs(): number {
    return this.phase.state === 'closed' ? 0 : Math.max(0, this.now() - this.phase.probeAt);
  }

  totals(): Totals {
    const [calls, failures, slowCalls] = this.window.roll(this.now(), this.breaker.settings).totals;
    return { calls, failures, slowCalls };
  }

  fleetStats(): Promise<FleetStats> {
    return Promise.resolve({ ...this.totals(), replicas: 1 });
  }

  force(force: Force | undefined, scope: Scope = 'instance'): void {
    if (!force && !this.forced) return;
    this.forced = force;
    this.lastFailure = undefined;
    if (force?.state === 'open') this.open(0, force.endsAt - this.now(), 'forced', scope);
    else this.close(force ? 'forced' : 'force-ended', scope);
  }

  reset(scope: Scope = 'instance'): void {
    this.forced = undefined;
    this.close('reset', scope);
  }

  open(openForMs: number, probeInMs: number, reason: TransitionReason, scope: Scope): void {
    this.enter({ state: 'open', openForMs, probeAt: this.now() + probeInMs }, reason, scope);
    this.openListeners?.forEach((listener) => listener());
  }

  halfOpen(openForMs: number, scope: Scope): void {
    const probeAt = this.now();
    this.enter({ state: 'half-open', openForMs, probeAt, probes: new Map(), passed: 0 }, 'probing', scope);
  }

  close(reason: TransitionReason, scope: Scope): void {
    this.window.clear();
    this.failuresInARow = 0;
    this.lastFailure = undefined;
    this.enter({ state: 'closed', permit: { isProbe: false } }, reason, scope);
  }

  private enter(phase: Circuit['phase'], reason: TransitionReason, scope: Scope): void {
    const from = this.phase.state;
    this.phase = phase;
    this.entered(this, { from, to: phase.state, reason, scope });
  }

  /** A call that began before the circuit opened may bring a longer delay, but never shortens the wait. */
  private pause(pauseMs: number, isSlow: boolean, now: number, scope: Scope): void {
    const { phase } = this;
    if (phase.state === 'open' && phase.probeAt >= now + pauseMs) return;
    if (phase.state === 'closed') this.count(true, isSlow, now);
    this.open(phase.state === 'closed' ? 0 : phase.openForMs, pauseMs, 'retry-after', scope);
  }

  private recordProbe(phase: HalfOpen, permit: Permit, result: ProbeResult, scope: Scope): void {
    const { probes, openFor, maxOpenFor } = this.breaker.settings;
    const openForMs = Math.max(openFor, Math.min(2 * phase.openForMs, maxOpenFor));
    phase.probes.delete(permit);
    if (result === 'failed') this.open(openForMs, openForMs, 'probe-failed', scope);
    else if (result === 'passed' && ++phase.passed >= probes) this.close('probe-succeeded', scope);
  }

  private recordCall(isFailure: boolean, isSlow: boolean, now: number): void {
    const { totals } = this.count(isFailure, isSlow, now);
    if (totals[FAILURES] + totals[SLOW_CALLS] === 0) return;
    const reason = this.forced ? undefined : this.reasonToOpen(totals);
    const { openFor } = this.breaker.settings;
    if (reason) this.open(openFor, openFor, reason, 'instance');
  }

  private count(isFailure: boolean, isSlow: boolean, now: number): RollingWindow {
    const window = this.window.roll(now, this.breaker.settings);
    window.add(CALLS);
    if (isFailure) window.add(FAILURES);
    if (isSlow) window.add(SLOW_CALLS);
    this.failuresInARow = isFailure ? this.failuresInARow + 1 : 0;
    return window;
  }

  private reasonToOpen(totals: readonly number[]): TransitionReason | undefined {
    const { minimumCalls, failureRate, slowCallRate, consecutiveFailures } = this.breaker.settings;
    const calls = totals[CALLS];
    const isThin = calls < minimumCalls;
    if (!isThin && totals[FAILURES] * MILLION >= failureRate * calls) return 'failure-rate';
    if (!isThin && totals[SLOW_CALLS] * MILLION >= slowCallRate * calls) return 'slow-call-rate';
    const mostInARow = isThin ? Math.min(minimumCalls, consecutiveFailures) : consecutiveFailures;
    return this.failuresInARow >= mostInARow ? 'consecutive-failures' : undefined;
  }
}
