import { BulkheadFullException, CircuitOpenException } from '../../exceptions.js';
import { after, type MaybePromise } from '../../maybe-async.js';
import type { Timer } from '../../time/timer-heap.js';
import type { Call } from '../call/call.js';
import type { ReleaseSlots } from '../call/work.js';
import type { Permit } from '../circuit/permit.js';
import type { Outcome } from '../failures/verdict.js';
import { rankOf, type Slot } from './adaptive-capacity.js';

/** How long a probe without a timeout holds its lease, and the margin of one that has a timeout. */
const [UNTIMED_LEASE_MS, LEASE_MARGIN_MS] = [30_000, 1000];
/** No caller sees it: the attempt has ended with its own reason. */
const WITHDRAWN = new DOMException('The attempt has ended', 'AbortError');
const NOTHING_TO_RELEASE = (): void => {};

/** What keeps an attempt from passing a step, if anything: a refusal, or a wait, which may end in one. */
type Obstacle = MaybePromise<Error | void>;

/** Who is told whether an attempt may start. */
export interface Candidate {
  onAdmitted(): void;
  onRefused(error: unknown): void;
}

/** Takes one attempt through the circuit, the bulkhead and the pace, keeps what each gives, and hands it back. */
export class Tickets {
  hasWaited = false;
  slot: Slot | undefined = undefined;
  private permit: Permit | undefined = undefined;
  private releasePace: ReleaseSlots = undefined;
  private isReleased = false;
  private controller: AbortController | undefined = undefined;
  /** Of a probe, like `renewal`. */
  private leasedAt: number | undefined = undefined;
  private renewal: Timer | undefined = undefined;

  constructor(
    private readonly call: Call,
    private readonly candidate: Candidate,
  ) {}

  /** Aborts if the attempt ends while it waits. It is made when it is first read. */
  get signal(): AbortSignal {
    return (this.controller ??= new AbortController()).signal;
  }

  /** Whether the attempt decides the state of a half-open circuit. */
  get isProbe(): boolean {
    return this.permit?.isProbe === true;
  }

  /** Goes as far as it can. After a wait it starts from the top, as a circuit may have opened meanwhile. */
  collect(): void {
    if (this.isReleased || this.call.isGivenUp) return;
    let obstacle: Obstacle = undefined;
    try {
      if (this.call.breaker.enforces) obstacle = this.takePermit() ?? this.takeSlot();
      // The pace comes last, so that an attempt which another step refuses spends nothing.
      obstacle ??= this.takePace();
    } catch (error) {
      return this.candidate.onRefused(error);
    }
    if (obstacle)
      return obstacle instanceof Promise ? this.collectAfter(obstacle) : this.candidate.onRefused(obstacle);
    this.controller = undefined;
    this.candidate.onAdmitted();
  }

  /** A promise, unlike a callback, carries the caller's async context across the wait. */
  collectAfter(wait: Promise<Error | void>): void {
    this.hasWaited = true;
    const refuse = (error: unknown): void => this.candidate.onRefused(error);
    wait.then((refusal) => (refusal ? refuse(refusal) : this.collect()), refuse);
  }

  /** Tells the circuit how the attempt counts. A stream may run on. */
  record({ verdict: { counts }, result, at, durationMs = 0 }: Outcome): void {
    const { partition, breaker } = this.call;
    const { slowCall } = breaker.settings;
    const failure = counts === 'failure' ? result : undefined;
    if (this.permit)
      partition.circuit.record(this.permit, counts, slowCall > 0 && durationMs > slowCall, at, failure);
  }

  /** Ends any wait, and frees the attempt's slots. */
  release(): void {
    this.isReleased = true;
    this.controller?.abort(WITHDRAWN);
    this.call.clock.clearTimer(this.renewal);
    this.slot?.release();
    this.releasePace?.();
  }

  /** Only the fleet's circuit makes an attempt wait, and only for a probe. */
  private takePermit(): Obstacle {
    const { circuit } = this.call.partition;
    if (this.permit && circuit.honours(this.permit)) return this.renewLease();
    this.returnPermit();
    const permit = circuit.admit(this.leaseMs);
    return permit instanceof Promise ? permit.then(this.keepPermit.bind(this)) : this.keepPermit(permit);
  }

  private keepPermit(permit: Permit | undefined): Error | void {
    const { call } = this;
    const { circuit } = call.partition;
    if (!permit)
      return call.refuse(
        new CircuitOpenException(call.breaker.name, circuit.retryAfterMs(), circuit.lastFailure),
      );
    this.permit = permit;
    if (permit.isProbe) this.leasedAt = call.clock.now();
    if (!this.isReleased) return;
    this.returnPermit();
    return WITHDRAWN;
  }

  private returnPermit(): void {
    if (this.permit) this.call.partition.circuit.record(this.permit, 'ignored', false, 0);
    this.permit = undefined;
  }

  /** Only `'auto'` ranks its callers. */
  private takeSlot(): Obstacle {
    if (this.slot) return this.slot.restart?.();
    const { breaker, partition, request } = this.call;
    const rank = breaker.settings.maxConcurrent === 'auto' ? rankOf(request, breaker.name) : 0;
    this.slot = partition.bulkhead.tryEnter(rank);
    if (this.slot) return;
    return partition.bulkhead.makeRoom(rank) ? this.queueForSlot(rank) : this.refuseSlot();
  }

  private async queueForSlot(rank: number): Promise<Error | void> {
    const { breaker, partition } = this.call;
    this.call.trace('wait', { queued: partition.bulkhead.queued });
    await breaker.runtime.waits.hold(breaker.name, this.signal, (resume) =>
      partition.bulkhead.enqueue(rank, (slot) => {
        this.slot = slot;
        resume();
      }),
    );
    if (!this.slot) return this.refuseSlot();
  }

  private refuseSlot(): Error {
    return this.call.refuse(new BulkheadFullException(this.call.breaker.name));
  }

  /** Charges the attempt to the limits of its method's `@Pace` decorators. */
  private takePace(): Obstacle {
    const { work } = this.call;
    if (!work.pace || this.releasePace) return;
    const answer = work.pace(this);
    if (this.isProbe && answer instanceof Promise) this.keepLease();
    return after(answer, this.keepPace.bind(this));
  }

  private keepPace(release: ReleaseSlots): Error | void {
    this.call.clock.clearTimer(this.renewal);
    this.releasePace = release ?? NOTHING_TO_RELEASE;
    if (!this.isReleased) return;
    this.releasePace();
    return WITHDRAWN;
  }

  private get leaseMs(): number {
    const { timeoutMs } = this.call;
    return timeoutMs > 0 ? timeoutMs + LEASE_MARGIN_MS : UNTIMED_LEASE_MS;
  }

  /** What is left of a probe's lease must cover the whole timeout. */
  private renewLease(): void {
    const { clock, partition } = this.call;
    if (!this.isProbe || clock.now() - this.leasedAt! < LEASE_MARGIN_MS / 2) return;
    this.leasedAt = clock.now();
    partition.circuit.renew(this.permit!, this.leaseMs);
  }

  /**
   * For a probe that waits for its pace, or a long queue would outlast every probe. A wait for the bulkhead has no
   * bound, so there the lease runs out, and another replica may probe.
   */
  private keepLease(): void {
    this.renewal = this.call.clock.setTimer(this.leasedAt! + this.leaseMs / 2, () => {
      this.renewLease();
      this.keepLease();
    });
  }
}
