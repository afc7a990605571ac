import { type Observable, Subject } from 'rxjs';
import { Requests } from './context/requests.js';
import { streamOf } from './event-stream.js';
import type { Period } from './storage/key-state.js';

/** The states of a circuit. */
export type CircuitState = 'closed' | 'open' | 'half-open';

/** Why a circuit changed its state. */
export type TransitionReason =
  | 'failure-rate'
  | 'slow-call-rate'
  | 'consecutive-failures'
  | 'retry-after'
  | 'probing'
  | 'probe-failed'
  | 'probe-succeeded'
  | 'forced'
  | 'force-ended'
  | 'reset';

/** A circuit changed its state. */
export interface BreakerEvent {
  /** Epoch milliseconds. */
  at: number;
  name: string;
  /** Present for a keyed circuit. */
  key?: string;
  from: CircuitState;
  to: CircuitState;
  reason: TransitionReason;
  /** Whether this process decided alone, or the fleet did. */
  scope: 'instance' | 'fleet';
}

/** What can happen to a protected call. */
export type CallType =
  | 'success'
  | 'failure'
  | 'timeout'
  | 'ignored'
  | 'rejected'
  | 'retry'
  | 'hedge'
  | 'fallback'
  | 'merged'
  | 'stale';

/** An attempt ended or was refused, a retry, a hedge or a fallback began, or a call was merged or given a stale result. */
export interface CallEvent {
  /** Epoch milliseconds. */
  at: number;
  name: string;
  /** Present for a keyed circuit. */
  key?: string;
  type: CallType;
  /** How long the attempt ran; for a stream, until its first value. */
  durationMs?: number;
  /** For a retry, the error or the failed value that it follows. */
  error?: unknown;
  /** For a retry, the attempt that failed; for a hedge, the one that starts. The first is 1. */
  attempt?: number;
  /** For a retry, the milliseconds until it starts. */
  delayMs?: number;
}

/** A limit refused a call, or would have but for `dryRun`. */
export interface RefusalEvent {
  /** Epoch milliseconds. */
  at: number;
  name: string;
  key: string;
  retryAfterMs: number;
  dryRun: boolean;
}

/** A storage outage began or ended. */
export interface StorageEvent {
  /** Epoch milliseconds. */
  at: number;
  status: 'down' | 'up';
  error?: Error;
}

/** What one key of a calendar window used in one period, while the storage was unavailable. */
export interface UnsentUsage {
  /** The limit's. */
  name: string;
  /** As it is stored: a key of over 128 bytes, or one that begins with `#`, is `#` and its SHA-256. */
  key: string;
  /** Permits. Negative for a refund of what the storage had charged. */
  amount: number;
  period: Period;
  /** Whether a reply was lost, so that the storage may have some of it after all. */
  isInDoubt: boolean;
}

/** Usage that the storage will never get, for the app to keep elsewhere. */
export interface UnsentEvent {
  /** Epoch milliseconds. */
  at: number;
  usage: UnsentUsage[];
}

/** What the app is short of: time on the event loop, or room at a dependency whose latency has risen. */
export type SheddingReason = 'event-loop' | 'latency';

/** Load shedding began or ended. */
export interface SheddingEvent {
  /** Epoch milliseconds. */
  at: number;
  /** Whether requests are being refused from now on. */
  shedding: boolean;
  /** Present when it begins. */
  reason?: SheddingReason;
}

/** Why an event will never run: too many were held, the app closed, or it costs more than its limit ever allows. */
export type DropReason = 'full' | 'shutdown' | 'never-passes';

/** A microservice's event was turned away for good. */
export interface DropEvent {
  /** Epoch milliseconds. */
  at: number;
  /** The limit or breaker that turned it away. */
  name: string;
  /** `Class.method`. */
  handler: string;
  reason: DropReason;
  /** Its payload, for an app that would keep it elsewhere. */
  data: unknown;
}

/** @internal Something that befell one request or call. It is sent in that caller's async context, for its span. */
export interface TraceEvent {
  readonly type: 'refusal' | 'wait' | 'retry' | 'hedge' | 'fallback' | 'merged' | 'stale' | 'shed';
  /** The name of the limit, the breaker or the load group. */
  readonly policy: string;
  /** Never a key, which is personal data. */
  readonly attributes?: Readonly<Record<string, string | number | boolean | undefined>>;
}

/** What the limits and breakers of one app are doing. A subscriber's error is logged. The streams complete at shutdown. */
export abstract class LimitEvents {
  /** Each change of a circuit's state. */
  abstract readonly breakers$: Observable<BreakerEvent>;
  /** Each outcome, retry, hedge and fallback of a protected call. */
  abstract readonly calls$: Observable<CallEvent>;
  /** Each refusal by a limit. */
  abstract readonly refusals$: Observable<RefusalEvent>;
  /** Each event of a microservice that was turned away and will not run later. */
  abstract readonly drops$: Observable<DropEvent>;
  /** The start and the end of each storage outage. */
  abstract readonly storage$: Observable<StorageEvent>;
  /** Calendar windows' usage that the storage will never get, as when the app closes in an outage. */
  abstract readonly unsent$: Observable<UnsentEvent>;
  /** The start and the end of each spell of load shedding. */
  abstract readonly shedding$: Observable<SheddingEvent>;
}

/** @internal The sending side of `LimitEvents`. */
export class EventHub extends LimitEvents {
  readonly requests = new Requests();
  readonly breakers = new Subject<BreakerEvent>();
  readonly calls = new Subject<CallEvent>();
  readonly refusals = new Subject<RefusalEvent>();
  readonly drops = new Subject<DropEvent>();
  readonly storage = new Subject<StorageEvent>();
  readonly unsent = new Subject<UnsentEvent>();
  readonly shedding = new Subject<SheddingEvent>();
  readonly traces = new Subject<TraceEvent>();

  /** Work that the app must not close before, such as a subscriber's who stores what would be lost. It never rejects. */
  readonly unfinished = new Set<Promise<unknown>>();
  /** A change of state is no part of the request that happens to cause it, whose deadline may well have passed. */
  private readonly apart = { requests: this.requests };
  private readonly awaited = { onWork: (work: Promise<unknown>) => this.finishBeforeStop(work) };

  readonly calls$ = streamOf('calls$', this.calls);
  readonly refusals$ = streamOf('refusals$', this.refusals);
  readonly drops$ = streamOf('drops$', this.drops, this.awaited);
  readonly breakers$ = streamOf('breakers$', this.breakers, this.apart);
  readonly storage$ = streamOf('storage$', this.storage, this.apart);
  readonly unsent$ = streamOf('unsent$', this.unsent, { ...this.apart, ...this.awaited });
  readonly shedding$ = streamOf('shedding$', this.shedding, this.apart);

  finishBeforeStop(work: Promise<unknown>): void {
    this.unfinished.add(work);
    void work.then(() => this.unfinished.delete(work));
  }

  complete(): void {
    for (const member of Object.values(this)) if (member instanceof Subject) member.complete();
  }
}
